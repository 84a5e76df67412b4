"""Opens the port, and runs the server until it is told to stop and has drained."""

import contextlib
import signal
import socket
import threading
from collections.abc import Iterator
from functools import partial

import uvicorn
from starlette.applications import Starlette

from specchat.errors import UsageError, cannot_listen
from specchat.server.guard import is_loopback
from specchat.server.models import ServedModel
from specchat.server.traffic import Traffic
from specchat.storage.servers import Server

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


def record(listener: socket.socket, llm: ServedModel, api_key: str | None) -> Server:
    host, port, *_ = listener.getsockname()
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    return Server(url, llm.public_name, llm.info.name, llm.info.capacity, bool(api_key))


def serve(listener: socket.socket, app: Starlette, traffic: Traffic) -> None:
    """SIGINT or SIGTERM lets the requests in hand finish. A second Ctrl-C does not wait.

    Losing a worker ends it too, with that error, so that whatever started it can do so again.
    """
    server = _server(app, _LONGEST_DRAIN)
    with contextlib.ExitStack() as stack:
        # uvicorn raises the signal again once it has drained, which would skip our own closing.
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, server.handle_exit))
        traffic.on_lost = partial(setattr, server, "should_exit", True)
        server.run([listener])
    if traffic.lost:
        raise traffic.lost


@contextlib.contextmanager
def in_background(listener: socket.socket, app: Starlette) -> Iterator[None]:
    server = _server(app, 1)
    (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def _server(app: Starlette, drain_s: int) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        timeout_graceful_shutdown=drain_s,
        timeout_keep_alive=75,  # Longer than load balancers keep theirs.
    )
    return uvicorn.Server(config)
