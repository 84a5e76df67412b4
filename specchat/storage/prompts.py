"""The prompt cache's files. Whatever goes wrong with one, it is only missing.

A file is a line of JSON, the tokens as 32-bit numbers, the state's parts, and a checksum of all
that. Its name is the model's key, its owner and its tokens, each as a digest.
"""

import contextlib
import hashlib
import json
import mmap
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from specchat.errors import UserError
from specchat.storage.atomic import clear_leftovers, replacing
from specchat.storage.home import cache_dir

VERSION = 1
_LONGEST_HEADER = 4096
_CHECKSUM = 16  # Bytes.
_CHUNK = 1 << 20  # What has just been summed is still in the processor's cache for the writing.

Bytes: TypeAlias = NDArray[np.uint8]


@dataclass(frozen=True)
class Description:
    model: str
    start: int
    """Where the tokens start in their sequence. A draft model may have skipped some."""
    token_s: float
    """What reading each token took."""
    owner: str = ""
    """The conversation that it goes with."""


@dataclass(frozen=True, eq=False)
class Entry:
    path: Path
    about: Description
    tokens: NDArray[np.int32]
    parts: Sequence[int]
    size: int
    used: float

    def state(self) -> list[Bytes] | None:
        """None if the file has gone, or is damaged. A damaged one is deleted."""
        try:
            with self.path.open("rb") as file:
                data = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        except (OSError, ValueError):
            return None
        content, checksum = data[:-_CHECKSUM], data[-_CHECKSUM:].tobytes()
        if len(data) != self.size or xxhash.xxh3_128_digest(content.data) != checksum:
            _delete(self.path)
            return None
        with contextlib.suppress(OSError):
            os.utime(self.path)
        ends = accumulate(self.parts, initial=len(content) - sum(self.parts))
        return [content[start:end] for start, end in pairwise(ends)]


def folder() -> Path:
    return cache_dir() / "prompts"


def entries(key: str | None = None) -> Iterator[Entry]:
    """Those of one model, or all. A state is not checked until it is asked for."""
    for path in folder().glob(f"{'*' if key is None else _digest(key)}-*.state"):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            yield _read(path)


def write(
    key: str,
    about: Description,
    tokens: NDArray[np.int32],
    state: Sequence[Bytes],
    limit: float,
    outdated: Sequence[Entry] = (),
) -> Path | None:
    """Store an entry, if it fits. The `outdated` make room, and then those used least lately."""
    header = {"version": VERSION, "tokens": len(tokens), "parts": [len(part) for part in state]}
    line = json.dumps(header | {"about": asdict(about)}).encode() + b"\n"
    pieces = [np.frombuffer(line, np.uint8), tokens.view(np.uint8), *state]
    size = sum(map(len, pieces)) + _CHECKSUM
    names = (key, about.owner, f"{about.start} {tokens.tolist()}")
    path = folder() / f"{'-'.join(map(_digest, names))}.state"
    with contextlib.suppress(OSError, UserError):
        folder().mkdir(0o700, parents=True, exist_ok=True)
        folder().chmod(0o700)
        if size > min(limit, shutil.disk_usage(folder()).free / 2):
            return None
        for entry in outdated:
            _delete(entry.path)
        trim(limit - size)
        with replacing(path, durable=False) as scratch, scratch.open("wb") as file:
            scratch.chmod(0o600)
            checksum = xxhash.xxh3_128()
            for piece in pieces:
                for start in range(0, len(piece), _CHUNK):
                    checksum.update(chunk := piece[start : start + _CHUNK].data)
                    file.write(chunk)
            file.write(checksum.digest())
        trim(limit)  # Another process may have written meanwhile.
        return path
    return None


def trim(limit: float) -> int:
    """Delete the files used least lately, and killed writers' too. Returns the bytes freed."""
    clear_leftovers(folder())
    stats = {}
    for path in folder().glob("*.state"):
        with contextlib.suppress(OSError):
            stats[path] = path.stat()
    total = freed = 0
    for path in sorted(stats, key=lambda path: -stats[path].st_mtime_ns):
        if (total := total + stats[path].st_size) > limit or not limit:
            freed += stats[path].st_size * _delete(path)
    return freed


def delete_owned(owner: str) -> None:
    clear_leftovers(folder())
    for path in folder().glob(f"*-{_digest(owner)}-*.state"):
        _delete(path)


def _read(path: Path) -> Entry:
    with path.open("rb") as file:
        stat, header = os.fstat(file.fileno()), json.loads(file.readline(_LONGEST_HEADER))
        count, parts, about = int(header["tokens"]), [*map(int, header["parts"])], header["about"]
        expected = file.tell() + 4 * count + sum(parts) + _CHECKSUM
        if header["version"] != VERSION or stat.st_size != expected or min(count, *parts) < 0:
            raise ValueError("not a whole entry of this version")
        tokens = np.frombuffer(file.read(4 * count), np.int32)
    described = str(about["model"]), int(about["start"]), float(about["token_s"])
    about = Description(*described, str(about["owner"]))
    return Entry(path, about, tokens, parts, stat.st_size, stat.st_mtime)


def _delete(path: Path) -> bool:
    with contextlib.suppress(OSError):
        path.unlink()
        return True
    return False


def _digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:16]
