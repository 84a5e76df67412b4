"""One command's calls, as the resident process answers them: each on a thread of its own."""

import contextlib
import logging
import os
import select
import socket
import threading
from collections.abc import Callable, Generator, Iterator
from multiprocessing.connection import Connection

from specchat.errors import UserError, explained
from specchat.service.local import LocalService
from specchat.service.pool import ModelPool
from specchat.service.resident.address import BROKEN, log_path

_log = logging.getLogger(__name__)
_calling = threading.local()


def serve_client(main: socket.socket, pool: ModelPool) -> None:
    """Until the command goes away. Its calls end first, so that none outlives what it keeps."""
    service = LocalService(pool, _ToCaller())
    calls: dict[threading.Thread, socket.socket] = {}
    try:
        while passed := socket.recv_fds(main, 1, 1)[1]:
            calls = {thread: own for thread, own in calls.items() if thread.is_alive()}
            own = socket.socket(fileno=passed[0])
            calls[thread := threading.Thread(target=_serve_call, args=[own, service])] = own
            thread.start()
    finally:
        for thread, own in calls.items():
            with contextlib.suppress(OSError):
                own.shutdown(socket.SHUT_RDWR)
            thread.join()
        service.close()


def _serve_call(own: socket.socket, service: LocalService) -> None:
    gone = (*BROKEN, KeyboardInterrupt)
    with own, Connection(os.dup(own.fileno())) as connection, contextlib.suppress(*gone):
        _calling.connection = connection
        connection.send(None)
        with contextlib.closing(_answers(service, *connection.recv())) as answers:
            for answer in answers:
                connection.send(answer)
                if not connection.recv():
                    break


def _answers(
    service: LocalService, method: str, *arguments: object
) -> Generator[tuple[str, object], None, None]:
    try:
        result = getattr(service, method)(*arguments)
        for value in result if isinstance(result, Generator) else [result]:
            yield "value", value
        yield "end", None
    except UserError as error:
        yield "error", error
    except Exception as error:  # Its class may be one that the command cannot import.
        _log.exception("A call failed")
        yield "error", UserError(f"{explained(error)} The traceback is in {log_path()}.")


class _ToCaller:
    """Tells the command whose call is being answered on this thread."""

    def notice(self, text: str) -> None:
        self._tell("notice", text)

    @contextlib.contextmanager
    def progress(self, label: str) -> Iterator[Callable[[float], None]]:
        connection = vars(_calling).get("connection")

        def report(share: float) -> None:
            try:  # A command that is suspended must not hold up the download for others.
                if connection and select.select([], [connection], [], 0)[1]:
                    connection.send(("share", share))
            except OSError:  # The command has gone, so its download stops as at Ctrl-C.
                raise KeyboardInterrupt from None

        self._tell("begin", label)
        try:
            yield report
        finally:
            self._tell("done", None)

    def _tell(self, kind: str, value: object) -> None:
        with contextlib.suppress(OSError, AttributeError):
            _calling.connection.send((kind, value))
