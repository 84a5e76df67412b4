"""Opens the port, and runs the server until it is told to stop and has drained."""

import contextlib
import signal
import socket
from collections.abc import Collection

import uvicorn

from specchat.errors import UsageError, cannot_listen
from specchat.server.app import make_app
from specchat.server.guard import is_loopback
from specchat.server.models import Models
from specchat.server.traffic import Traffic

_LONGEST_DRAIN = 300  # Seconds. A client that never reads must not keep the server up.


def open_port(host: str, port: int, api_key: str | None) -> socket.socket:
    if not (is_loopback(host) or api_key):
        raise UsageError(f"Other machines could reach {host or 'that address'}. Add --api-key.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, UnicodeError, TypeError) as error:
        raise cannot_listen(host, port, error) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def address(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(
    listener: socket.socket,
    models: Models,
    traffic: Traffic,
    api_key: str | None,
    origins: Collection[str],
) -> None:
    """SIGINT or SIGTERM lets the requests in hand finish. A second Ctrl-C does not wait.

    Losing a worker ends it too, with that error, so that whatever started it can do so again.
    """
    config = uvicorn.Config(
        make_app(models, traffic, api_key, origins),
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        timeout_graceful_shutdown=_LONGEST_DRAIN,
        timeout_keep_alive=75,  # Longer than load balancers keep theirs.
    )
    server = uvicorn.Server(config)

    def stop() -> None:
        server.should_exit = True

    with contextlib.ExitStack() as stack:
        # uvicorn raises the signal again once it has drained, which would skip our own closing.
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, server.handle_exit))
        traffic.on_lost = stop
        server.run([listener])
    if traffic.lost:
        raise traffic.lost
