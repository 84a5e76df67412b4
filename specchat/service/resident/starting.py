"""Connects to the resident process, and starts one if there is none."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

from specchat.service.resident.address import (
    MODULE,
    PATIENCE,
    ask,
    connect,
    identity,
    log_path,
    socket_path,
)

_ATTEMPTS = 4  # A stale process may step down, and its successor be about to end.


def admitted() -> socket.socket:
    path, own = socket_path(), identity()
    for _ in range(_ATTEMPTS):
        with contextlib.ExitStack() as on_failure, contextlib.suppress(ConnectionError, EOFError):
            connection = on_failure.enter_context(_connected(path, own))
            if ask(connection, "use", own):
                on_failure.pop_all()
                return connection
    raise ConnectionError("it ends as soon as it starts")


def _connected(path: Path, own: str) -> socket.socket:
    """Whoever finds no listener makes one, under a lock, and hands it to a new process."""
    with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
        return connect(path)
    from filelock import FileLock  # Slow to import, and a warm start takes no lock.

    with contextlib.ExitStack() as stack:
        stack.enter_context(
            FileLock(path.parent / "lock", PATIENCE)
        )  # Its holder may be suspended.
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            return connect(path)
        path.unlink(missing_ok=True)
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(path))
        listener.listen(128)
        connection = connect(path)
        folders = {
            name: os.path.abspath(os.path.expanduser(value))
            for name, value in os.environ.items()
            if value and name.endswith(("_HOME", "_CACHE", "_MODELS"))
        }
        modules = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path[1:]))}
        log_path().parent.mkdir(parents=True, exist_ok=True)
        starter = subprocess.Popen(
            [sys.executable, "-m", MODULE, str(path), str(listener.fileno()), own],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stack.enter_context(log_path().open("ab")),
            pass_fds=[listener.fileno()],
            start_new_session=True,
            cwd=path.parent,
            env={**os.environ, **folders, **modules},
        )
    threading.Thread(target=starter.wait, daemon=True).start()  # Or it would stay as a zombie.
    return connection
