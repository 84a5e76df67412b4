"""The resident process: a pool of models, and a thread for each command. It ends with the last.

python -m specchat.service.resident.process SOCKET LISTENER IDENTITY
"""

import contextlib
import gc
import logging
import os
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

from specchat import machine
from specchat.errors import UserError
from specchat.service.pool import LoadedModel, ModelPool
from specchat.service.resident.address import BROKEN, receive_line, send_line
from specchat.service.resident.calls import serve_client
from specchat.settings.defaults import STREAMS


class Resident:
    def __init__(self, path: Path, listener: socket.socket, identity: str) -> None:
        self._path, self._listener, self._identity = path, listener, identity
        self._inode = path.stat().st_ino
        self._pool, self._connections, self._retired = (
            ModelPool(slots=STREAMS, shares_context=True),
            0,
            False,
        )

    def run(self) -> None:
        self._accept()  # The command that started it is waiting.
        threading.Thread(target=self._keep_accepting, daemon=True).start()
        self._pool.expire_until(self._is_done)

    def _is_done(self) -> bool:
        if done := not (self._connections or self._pool.models):
            self._retire()
        return done

    def _retire(self) -> None:
        """Give the address up. Those that are connected are served to their end."""
        if not self._retired:
            self._retired = True
            with contextlib.suppress(OSError):
                if self._path.stat().st_ino == self._inode:
                    self._path.unlink()

    def _keep_accepting(self) -> None:
        while True:
            self._accept()

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        with self._pool.changed:
            self._connections += 1
        threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        try:
            with connection, contextlib.suppress(*BROKEN):
                verb, argument = receive_line(connection)
                send_line(connection, answer := self._answer(verb, argument))
                if verb == "use" and answer:
                    serve_client(connection, self._pool)
        finally:
            self._pool.free(lambda _: self._retired)
            with self._pool.changed:
                self._connections -= 1
                self._pool.changed.notify_all()

    def _answer(self, verb: str, argument: str | None) -> Any:
        pool = self._pool
        if verb == "use":
            with pool.changed:
                if argument != self._identity:
                    self._retire()
            pool.free(lambda _: self._retired)
            return not self._retired
        if verb == "free":
            return pool.free(
                lambda model: argument in (None, *_names(model)), None if argument else 1
            )
        if verb == "forget":
            pool.free(lambda model: bool(model.scheduler.pair.changed_files()))
            for model in pool.models:
                with contextlib.suppress(UserError):  # It has just been closed.
                    model.scheduler.call(model.scheduler.forget)
            return True
        models = [_status(model) for model in pool.models]
        return {"pid": os.getpid(), "memory_bytes": machine.used_memory(), "models": models}


def _names(model: LoadedModel) -> tuple[str, str]:
    return model.scheduler.pair.name, model.scheduler.pair.weights.name


def _status(model: LoadedModel) -> dict[str, Any]:
    pair, left = model.scheduler.pair, model.kept_until - time.monotonic()
    return {
        "name": pair.name,
        "setup": pair.target.setup,
        "weights_bytes": pair.target.weight_bytes,
        "context": pair.context.capacity,
        "users": model.users,
        "expires_in_s": None if model.users or left == float("inf") else max(left, 0),
    }


def main() -> None:
    gc.set_threshold(50_000)
    logging.basicConfig(level=logging.ERROR, format="%(asctime)s %(message)s")
    path, listener, identity = sys.argv[1:]
    Resident(Path(path), socket.socket(fileno=int(listener)), identity).run()
    os._exit(0)  # Nothing is left to save, and a library's thread must not keep it alive.


if __name__ == "__main__":
    main()
