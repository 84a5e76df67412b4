"""The resident process: a thread for each command, and a holder of models. It ends with the last.

python -m specchat.api.resident.process SOCKET LISTENER IDENTITY
"""

import contextlib
import gc
import json
import os
import socket
import sys
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from specchat.api.resident.session import Session
from specchat.api.resident.wire import BROKEN, Wire
from specchat.runtime import machine
from specchat.runtime.holder import Held, Holder


class Resident:
    def __init__(self, path: Path, listener: socket.socket, identity: str) -> None:
        self._path, self._listener, self._identity = path, listener, identity
        self._inode = path.stat().st_ino
        self._holder, self._connections, self._retired = Holder(), 0, False

    def run(self) -> None:
        self._accept()  # The command that started it is waiting.
        threading.Thread(target=self._keep_accepting, daemon=True).start()
        self._holder.expire_until(self._is_done)

    def _is_done(self) -> bool:
        if done := not (self._connections or self._holder.held):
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
        with self._holder.changed:
            self._connections += 1
        threading.Thread(target=self._serve, args=(Wire(connection),), daemon=True).start()

    def _serve(self, wire: Wire) -> None:
        try:
            with closing(wire), contextlib.suppress(*BROKEN):
                verb, argument = json.loads(wire.receive_line())
                answer = self._answer(verb, argument)
                wire.send_line(json.dumps(answer))
                if verb == "use" and answer:
                    Session(wire, self._holder).run()
        finally:
            self._holder.free(lambda _: self._retired)
            with self._holder.changed:
                self._connections -= 1
                self._holder.changed.notify_all()

    def _answer(self, verb: str, argument: str | None) -> Any:
        holder = self._holder
        if verb == "use":
            with holder.changed:
                if argument != self._identity:
                    self._retire()
            holder.free(lambda _: self._retired)
            return not self._retired
        if verb == "free":
            return holder.free(
                lambda held: argument in (None, *_names(held)), None if argument else 1
            )
        if verb == "forget":
            holder.free(lambda held: held.is_stale)
            for held in holder.held:
                held.scheduler.forget()
            return True
        models = [_status(held) for held in holder.held]
        return {"pid": os.getpid(), "memory_bytes": machine.used_memory(), "models": models}


def _names(held: Held) -> tuple[str, str]:
    return held.scheduler.pair.name, held.scheduler.name


def _status(held: Held) -> dict[str, Any]:
    pair, left = held.scheduler.pair, held.kept_until - time.monotonic()
    return {
        "name": pair.name,
        "setup": pair.target.setup,
        "weights_bytes": pair.target.weight_bytes,
        "context": pair.context.capacity,
        "users": held.users,
        "expires_in_s": None if held.users or left == float("inf") else max(left, 0),
    }


def main() -> None:
    gc.set_threshold(50_000)
    path, listener, identity = sys.argv[1:]
    Resident(Path(path), socket.socket(fileno=int(listener)), identity).run()
    os._exit(0)  # Nothing is left to save, and a library's thread must not keep it alive.


if __name__ == "__main__":
    main()
