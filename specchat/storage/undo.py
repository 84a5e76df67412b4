"""Keeps a copy of each file that specchat writes over, so that the write can be taken back.

A write leaves NAME.json, which lists its files, and NAME.0.copy, NAME.1.copy and so on, with their
earlier bytes. Names sort by time. Version 1 had one file to a record, and its copy is NAME.copy.
"""

import contextlib
import hashlib
import json
import os
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from specchat.errors import UserError
from specchat.storage.atomic import check_writable, locked, overwrite, write_bytes
from specchat.storage.documents import check_version
from specchat.storage.home import data_dir

VERSION = 2
MOST_BYTES, MOST_WRITES = 100_000_000, 500


@dataclass(frozen=True)
class Written:
    """One file of a write."""

    path: Path
    created: bool
    """Whether there was no such file before."""
    before: str
    after: str
    """Digests of the file's bytes."""
    copy: Path

    @property
    def now(self) -> str | None:
        return _digest(self.path.read_bytes()) if self.path.is_file() else None


def folder() -> Path:
    return data_dir() / "undo"


def write_undoably(writes: Sequence[tuple[Path, bytes, bytes]]) -> None:
    """Take each path from its first bytes to its second, or leave them all as they were.

    The copies are stored first, so that they outlive a crash between two files.
    """
    for path, before, _ in writes:
        check_writable(path, before)
    if not writes:
        return
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(folder() / "undo"))
            record = _store(writes)
        except UserError as error:
            raise UserError(f"Nothing was changed, since no copy could be kept. {error}") from None
        done = 0
        try:
            for path, before, after in writes:
                overwrite(path, after, expected=before)
                done += 1
        except (UserError, KeyboardInterrupt):
            _restore([file for file in _files(record)[: done + 1] if file.now == file.after])
            _forget(record)
            raise
        _drop_oldest()


def undo(path: Path | None = None) -> list[tuple[Written, bool]]:
    """Take back the latest write, or the latest to `path`, with all of its files.

    Returns each of those, and whether it needed that, since it may be back already.
    """
    with locked(folder() / "undo"):
        wanted = path and Path(os.path.realpath(path))
        for record, files in (writes := _writes()):  # noqa: B007 - The loop finds the record.
            if wanted in (None, *(file.path for file in files)):
                break
        else:
            raise UserError(
                f"There is no write{f' to {path}' if path else ''} to take back. "
                "`undo` follows `edit` or `complete`."
            )
        for file in files:
            if file.now not in (file.after, None if file.created else file.before):
                raise _changed(file, files, iter(()) if path else writes)
        found = [(file, file.now == file.after) for file in files]
        _restore([file for file, needed in found if needed])
        _forget(record)
    return found


def _changed(
    file: Written, files: Sequence[Written], older: Iterator[tuple[Path, list[Written]]]
) -> UserError:
    own = {each.path for each in files}
    other = next((f.path for _, rest in older for f in rest if f.path not in own), None)
    onward = f" To go on with another file, run `specchat undo {shlex.quote(str(other))}`."
    copies = ", and ".join(f"{each.path.name} is in {each.copy}" for each in files)
    return UserError(
        f"{file.path} has {'changed' if file.now else 'gone'} since specchat wrote it, so nothing "
        f"was taken back.{onward if other else ''} The earlier text of {copies}."
    )


def _store(writes: Sequence[tuple[Path, bytes, bytes]]) -> Path:
    folder().chmod(0o700)
    record, files = folder() / f"{time.time_ns():020}.json", []
    for number, (path, before, after) in enumerate(writes):
        write_bytes(record.with_suffix(f".{number}.copy"), before)
        digests = {"before": _digest(before), "after": _digest(after)}
        files.append({"path": os.path.realpath(path), "created": not path.exists(), **digests})
    write_bytes(record, json.dumps({"version": VERSION, "files": files}).encode())
    return record


def _restore(files: Sequence[Written]) -> None:
    earlier = [file.copy.read_bytes() if file.copy.exists() else None for file in files]
    for file, data in zip(files, earlier, strict=True):
        if data is None or _digest(data) != file.before:
            record = file.copy.with_name(f"{_name(file.copy)}.json")
            raise UserError(f"{file.copy} is damaged, so nothing was taken back. Delete {record}.")
        check_writable(file.path)
    for file, data in zip(files, earlier, strict=True):
        if file.created:
            file.path.unlink()
        else:
            overwrite(file.path, data or b"")


def _writes() -> Iterator[tuple[Path, list[Written]]]:
    """The latest first."""
    for record in sorted(folder().glob("*.json"), reverse=True):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # It is damaged.
            yield record, _files(record)


def _files(record: Path) -> list[Written]:
    content = json.loads(record.read_bytes())
    if content["version"] == 1:
        listed = {".copy": content}
    else:
        check_version(content["version"], record, VERSION)
        listed = {f".{number}.copy": file for number, file in enumerate(content["files"])}
    return [
        Written(Path(f["path"]), f["created"], f["before"], f["after"], record.with_suffix(suffix))
        for suffix, f in listed.items()
    ]


def _drop_oldest() -> None:
    """The latest write is kept, whatever its size."""
    sizes: dict[str, int] = {}
    for copy in sorted(folder().glob("*.copy"), reverse=True):
        sizes[_name(copy)] = sizes.get(_name(copy), 0) + copy.stat().st_size
    total = 0
    for count, (name, size) in enumerate(sizes.items()):
        if count and (total + size > MOST_BYTES or count >= MOST_WRITES):
            _forget(folder() / f"{name}.json")
        total += size


def _forget(record: Path) -> None:
    record.unlink(missing_ok=True)
    for copy in folder().glob(f"{_name(record)}*.copy"):
        copy.unlink()


def _name(path: Path) -> str:
    return path.name.partition(".")[0]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
