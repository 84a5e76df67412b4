"""Writes that either happen whole or not at all."""

import contextlib
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from specchat.errors import UserError, fix_for

_SCRATCH = f".*.{'[0-9a-f]' * 8}.partial"


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` if the block ends well.

    An existing file keeps its mode, owner and extended attributes, and a symbolic link stays a
    link. Unless the file is `durable`, a power cut may leave it damaged.
    """
    path = Path(os.path.realpath(path))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        clear_leftovers(path.parent)
        with scratch_beside(path) as scratch:
            if path.exists():
                old = path.stat()
                with contextlib.suppress(AttributeError, PermissionError):
                    os.chown(scratch, old.st_uid, old.st_gid)
                shutil.copystat(path, scratch)
            yield scratch
            if durable:
                with scratch.open("rb+") as written:
                    os.fsync(written.fileno())
            scratch.replace(path)
    except OSError as error:
        raise write_error(path, error) from error


def overwrite(path: Path, data: bytes, expected: bytes | None = None) -> None:
    """Write a user's file, unless it no longer holds `expected`.

    A file with several hard links is written in place, since a new file would part them.
    """
    check_writable(path, expected)
    if path.exists() and path.stat().st_nlink > 1:
        _write_in_place(path, data)
        return
    with replacing(path) as scratch:
        scratch.write_bytes(data)
        check_writable(path, expected)


def check_writable(path: Path, expected: bytes | None = None) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise UserError(f"{path} is read-only. Make it writable first.")
    if expected not in (None, path.read_bytes() if path.exists() else b""):
        raise UserError(f"{path} changed meanwhile, so it was left alone. Try again.")


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def build_once(
    path: Path, build: Callable[[Path], None], is_built: Callable[[Path], bool] = Path.exists
) -> Path:
    """Have `build` write `path` unless it is built. Of racing processes, one builds."""
    if is_built(path):
        return path
    with locked(path):
        if not is_built(path):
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
    return UserError(f"Cannot write {path}: {error.strerror or error}. {fix_for(error)}")


def _write_in_place(path: Path, data: bytes) -> None:
    """The file grows first, so that a full disk is met before any of its text is lost."""
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(data[size:])
    except OSError as error:
        os.truncate(path, size)
        raise write_error(path, error) from error
    with path.open("rb+") as file:
        file.write(data)
        file.truncate()
        os.fsync(file.fileno())


@contextlib.contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A new file beside `path`. It is locked, so that no one takes it for a leftover."""
    while True:
        scratch = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial")
        with contextlib.ExitStack() as stack:
            stack.callback(scratch.unlink, missing_ok=True)
            file = stack.enter_context(scratch.open("xb"))
            if sys.platform == "win32":  # It could not be renamed while it is open.
                file.close()
            elif _lock(file) is False or not scratch.exists():  # A clearer came first.
                continue
            yield scratch
            return


def clear_leftovers(folder: Path) -> None:
    """Delete the scratch files of writers that were killed. Their locks died with them."""
    for scratch in folder.glob(_SCRATCH):
        with contextlib.suppress(OSError), scratch.open("rb+") as file:
            if _lock(file):
                scratch.unlink()


def _lock(file: BinaryIO) -> bool | None:
    """False if another holds the lock, and None where there are no locks."""
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except (ImportError, OSError):
        return None
    return True
