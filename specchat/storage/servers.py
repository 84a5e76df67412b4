"""Each running server leaves a record, by which `ps` and `launch` find it."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from specchat.storage.cache import read_checked, write_checked
from specchat.storage.home import cache_dir


@dataclass(frozen=True)
class Server:
    url: str
    model: str
    """Its default, as clients name it."""
    source: str
    """And as `-m` does."""
    context: int
    needs_key: bool = False
    pid: int = field(default_factory=os.getpid)
    started: float = field(default_factory=lambda: psutil.Process().create_time())
    """It tells the process from a later one with the same id."""


@contextlib.contextmanager
def announced(server: Server) -> Iterator[Server]:
    write_checked(path := _folder() / f"{server.pid}.json", asdict(server))
    try:
        yield server
    finally:
        path.unlink(missing_ok=True)


def running() -> list[Server]:
    """The oldest first. A killed server's record is passed over."""
    found = []
    for path in _folder().glob("*.json"):
        with contextlib.suppress(TypeError, psutil.Error):
            process = psutil.Process((server := Server(**read_checked(path))).pid)
            if process.create_time() == server.started and process.status() != "zombie":
                found.append(server)
    return sorted(found, key=lambda server: server.started)


def _folder() -> Path:
    return cache_dir() / "servers"
