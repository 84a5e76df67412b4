"""Keeps a copy of each file that specchat writes over, so that the write can be taken back.

A write leaves two files: NAME.copy with the earlier bytes, and NAME.json, which says whose they
are. Names sort by time.
"""

import contextlib
import hashlib
import json
import os
import shlex
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from specchat.errors import UserError
from specchat.storage.atomic import locked, overwrite, write_bytes
from specchat.storage.documents import read_record
from specchat.storage.home import data_dir

VERSION = 1
MOST_BYTES, MOST_WRITES = 100_000_000, 500


@dataclass(frozen=True)
class Write:
    path: Path
    created: bool
    """Whether there was no such file before."""
    before: str
    after: str
    """Digests of the file's bytes."""
    copy: Path


def folder() -> Path:
    return data_dir() / "undo"


@contextlib.contextmanager
def undoable(path: Path, before: bytes, after: bytes) -> Iterator[None]:
    """Store `before` first, so that it outlives a crash in the block, which writes `after`."""
    copy = folder() / f"{time.time_ns():020}.copy"
    record = {
        "version": VERSION,
        "path": os.path.realpath(path),
        "created": not path.exists(),
        "before": _digest(before),
        "after": _digest(after),
    }
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(folder() / "undo"))
            folder().chmod(0o700)
            write_bytes(copy, before)
            write_bytes(copy.with_suffix(".json"), json.dumps(record).encode())
        except UserError as error:
            raise UserError(f"{path} was not changed: no copy could be kept. {error}") from None
        try:
            yield
        except UserError:
            _forget(copy)
            raise
        _drop_oldest()


def undo(path: Path | None = None) -> tuple[Write, bool]:
    """Take back the latest write to `path`, or to any file. Again, it takes the one before.

    Also returns whether the file needed that, since it may be back already.
    """
    with locked(folder() / "undo"):
        wanted = path and Path(os.path.realpath(path))
        write = next((write for write in _writes() if wanted in (None, write.path)), None)
        if write is None:
            raise UserError(
                f"There is no write{f' to {path}' if path else ''} to take back. "
                "`undo` follows `edit` or `complete`."
            )
        now = _digest(write.path.read_bytes()) if write.path.is_file() else None
        if now == write.after:
            _restore(write)
        elif now != (None if write.created else write.before):
            other = next((w.path for w in _writes() if not path and w.path != write.path), None)
            onward = f" To go on with another file, run `specchat undo {shlex.quote(str(other))}`."
            raise UserError(
                f"{write.path} has {'changed' if now else 'gone'} since specchat wrote it, so it "
                f"was left alone.{onward if other else ''} Its earlier text is in {write.copy}."
            )
        _forget(write.copy)
    return write, now == write.after


def _restore(write: Write) -> None:
    data = write.copy.read_bytes()
    if _digest(data) != write.before:
        raise UserError(
            f"{write.copy} is damaged, so {write.path} was left alone. Delete the copy."
        )
    if write.created:
        write.path.unlink()
    else:
        overwrite(write.path, data)


def _writes() -> Iterator[Write]:
    """The latest first."""
    for copy in _copies():
        record = read_record(copy.with_suffix(".json"))
        with contextlib.suppress(KeyError, TypeError):  # A crash came before the write.
            yield Write(
                Path(record["path"]), record["created"], record["before"], record["after"], copy
            )


def _drop_oldest() -> None:
    size = 0
    for count, copy in enumerate(_copies(), 1):
        size += copy.stat().st_size
        if size > MOST_BYTES or count > MOST_WRITES:
            _forget(copy)


def _copies() -> list[Path]:
    return sorted(folder().glob("*.copy"), reverse=True)


def _forget(copy: Path) -> None:
    copy.with_suffix(".json").unlink(missing_ok=True)
    copy.unlink(missing_ok=True)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
