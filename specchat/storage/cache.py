"""Files that specchat can make again. One that is damaged or out of date counts as missing."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from specchat.storage.atomic import build_once
from specchat.storage.documents import read_record, write_record
from specchat.storage.home import cache_dir

_SAMPLED = 1 << 16  # Bytes at each end of a large file. Reading all would delay every start.


def read_checked(path: Path) -> dict[str, Any]:
    """What `write_checked` stored, or nothing if any value has changed since."""
    record = read_record(path)
    content: dict[str, Any] = record.get("content", {})
    return content if record.get("digest") == _digest(json.dumps(content).encode()) else {}


def write_checked(path: Path, content: dict[str, Any]) -> None:
    write_record(path, {"digest": _digest(json.dumps(content).encode()), "content": content})


def is_first_time(advice: str, model: Path | None = None) -> bool:
    """True once for each piece of advice, or each about a model, so that no one is told again."""
    name = _digest(ascii((advice, model and model.resolve())).encode())[:16]
    if read_checked(path := cache_dir() / "advised" / f"{name}.json"):
        return False
    write_checked(path, {"advice": advice})
    return True


def build_cached(path: Path, recipe: str, build: Callable[[Path], None]) -> Path:
    """Have `build` write `path`, unless it is current. `recipe` stands for how it is made."""

    def build_and_stamp(scratch: Path) -> None:
        build(scratch)
        write_record(_stamp_path(path), _stamp(scratch, recipe))

    return build_once(path, build_and_stamp, lambda path: is_current(path, recipe))


def is_current(path: Path, recipe: str) -> bool:
    return path.is_file() and read_record(_stamp_path(path)) == _stamp(path, recipe)


def delete_cached(path: Path) -> None:
    path.unlink()
    _stamp_path(path).unlink(missing_ok=True)


def file_identity(path: Path) -> str:
    """Changes when the file does, without a reading of it."""
    stat = path.stat()
    return ascii((str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


def _stamp(path: Path, recipe: str) -> dict[str, Any]:
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(_SAMPLED)
        file.seek(max(size - _SAMPLED, 0))
        return {"recipe": recipe, "size": size, "ends": _digest(start + file.read())}


def _stamp_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.json")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
