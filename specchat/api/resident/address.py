"""Where the resident process listens, and how a stale one is known."""

import hashlib
import os
import re
import socket
import stat
import sys
from pathlib import Path

import platformdirs

import specchat
from specchat.storage.home import cache_dir, config_dir

MODULE = "specchat.api.resident.process"
PATIENCE = 10
"""Seconds of silence, after which the process is taken to be hung. A busy one says so."""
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


def connect(path: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(PATIENCE)
        connection.connect(str(path))
    except OSError:
        connection.close()
        raise
    return connection


def identity() -> str:
    """It differs after an upgrade, and wherever a command would run its models in another way."""
    code = [
        os.stat(os.path.join(folder, name)).st_mtime_ns
        for folder, _, names in os.walk(specchat.__path__[0])
        for name in names
        if name.endswith((".py", ".so", ".toml"))
    ]
    packages = Path(platformdirs.__path__[0]).parent.stat().st_mtime_ns
    variables = [item for item in os.environ.items() if _READ_BY_LIBRARIES.fullmatch(item[0])]
    cores = os.sched_getaffinity(0) if sys.platform == "linux" else ()
    return _digest(specchat.__path__, sys.prefix, sorted(code), packages, sorted(variables), cores)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
