"""Writes that either happen whole or not at all."""

import contextlib
import glob
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path

from specchat.errors import UserError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` if the block ends well.

    An existing file keeps its mode and owner, and a symbolic link stays a link.
    """
    path = Path(os.path.realpath(path))
    scratch = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch()
        if path.exists():
            old = path.stat()
            with contextlib.suppress(AttributeError, PermissionError):
                os.chown(scratch, old.st_uid, old.st_gid)
            scratch.chmod(old.st_mode)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        raise write_error(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def build_once(path: Path, build: Callable[[Path], None]) -> Path:
    """Have `build` write `path` unless it exists. Of racing processes, one builds."""
    if path.exists():
        return path
    with locked(path):
        # Whoever left these was killed: a live builder would hold the lock.
        for leftover in path.parent.glob(f".{glob.escape(path.name[:100])}.*.partial*"):
            leftover.unlink()
        if not path.exists():
            with replacing(path) as scratch:
                build(scratch)
    return path


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other specchat processes away from `path`. The lock dies with its process."""
    from filelock import FileLock  # Slow to import, and a warm start takes no lock.

    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise write_error(path, error) from error
    try:
        yield
    finally:
        lock.release()


def write_error(path: Path, error: OSError) -> UserError:
    return UserError(
        f"Cannot write {path}: {error.strerror or error}. "
        "Check the free space and the permissions there."
    )
