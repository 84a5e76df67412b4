"""Where the resident process listens, and how a stale one is known."""

import contextlib
import hashlib
import json
import os
import re
import socket
import stat
import sys
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import platformdirs

from specchat.storage.home import cache_dir, config_dir

PACKAGE = Path(__file__).parents[2]
MODULE = "specchat.service.resident.process"
PATIENCE = 10
"""Seconds of silence, after which the process is taken to be hung."""
BROKEN = (OSError, EOFError)
"""What a lost or silent peer raises."""
_READ_BY_LIBRARIES = re.compile(
    r"(HF|OLLAMA|CUDA|HIP|VK|GGML|LLAMA|G?OMP|(PY)?TORCH|LD|SSL)_.*|.*_PROXY|SPECCHAT_KERNELS", re.I
)


def socket_path() -> Path:
    """One for each user and home. Not in the home itself, whose path may be too long for a socket.

    Calls are pickled, so each side must be sure that the other is the same user.
    """
    folder = Path(f"/tmp/specchat-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if (found.st_uid, found.st_mode & ~0o7000) != (os.getuid(), stat.S_IFDIR | 0o700):
        raise PermissionError(f"{folder} is not a folder of yours alone")
    return folder / _digest(cache_dir().absolute(), config_dir().absolute())


def log_path() -> Path:
    return cache_dir().absolute() / "resident.log"


def connect(path: Path) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(PATIENCE)
        connection.connect(str(path))
        connection.settimeout(None)
        on_failure.pop_all()
    return connection


def is_answered(connection: socket.socket | Connection) -> bool:
    """It counts short waits, so that a time for which this process is suspended is left out."""
    return any(wait([connection], PATIENCE / 10) for _ in range(10))


def ask(connection: socket.socket, verb: str, argument: str | None) -> Any:
    """A connection opens with a line of JSON each way, which any release can read."""
    send_line(connection, [verb, argument])
    if not is_answered(connection):
        raise TimeoutError
    return receive_line(connection)


def send_line(connection: socket.socket, value: object) -> None:
    connection.sendall(f"{json.dumps(value)}\n".encode())


def receive_line(connection: socket.socket) -> Any:
    with connection.makefile("rb") as file:
        if not (line := file.readline()).endswith(b"\n"):
            raise EOFError
    return json.loads(line)


def identity() -> str:
    """It differs after an upgrade, and wherever a command would run its models in another way."""
    code = [
        os.stat(os.path.join(folder, name)).st_mtime_ns
        for folder, _, names in os.walk(PACKAGE)
        for name in names
        if name.endswith((".py", ".so", ".toml"))
    ]
    packages = Path(platformdirs.__path__[0]).parent.stat().st_mtime_ns
    variables = [item for item in os.environ.items() if _READ_BY_LIBRARIES.fullmatch(item[0])]
    cores = os.sched_getaffinity(0) if sys.platform == "linux" else ()
    return _digest(PACKAGE, sys.prefix, sorted(code), packages, sorted(variables), cores)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
