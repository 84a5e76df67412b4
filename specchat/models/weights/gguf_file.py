"""Reads a GGUF file's header, to check and size a model before native code sees it.

`gguf.GGUFReader` builds an object for every token, which takes seconds; this skips them.
"""

import mmap
import re
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from specchat.errors import UserError
from specchat.models.weights.damage import damaged

_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_LENGTH = struct.Struct("<Q")
_PART = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Header:
    values: dict[str, Any]
    """An array of text is given by its length."""
    size: int
    """In bytes, of all parts."""
    tensors: frozenset[str] = frozenset()
    vocabulary: int = 0
    tensor_bytes: Mapping[str, int] = field(default_factory=dict)

    @property
    def architecture(self) -> str:
        return str(self.values.get("general.architecture"))

    def of_model(self, key: str, default: Any = 0) -> Any:
        return self.values.get(f"{self.architecture}.{key}", default)


def parts_of(name: str) -> list[str]:
    """Every part of a split model, given the name of any one."""
    match = _PART.fullmatch(name)
    if match is None:
        return [name]
    return [f"{match[1]}-{n:05}-of-{match[3]}.gguf" for n in range(1, int(match[3]) + 1)]


def first_part(path: Path) -> Path:
    return path.with_name(parts_of(path.name)[0])


def read_header(path: Path) -> Header:
    parts = [path.with_name(name) for name in parts_of(path.name)]
    for part in parts:
        if not part.exists():
            raise UserError(f"{part} is missing. Download every part of the model.")
    stats = {part: part.stat() for part in parts}
    read = [_read_part(part, stat.st_size, stat.st_mtime_ns) for part, stat in stats.items()]
    values, sizes = read[0][0], {name: size for _, own in read for name, size in own.items()}
    size = sum(stat.st_size for stat in stats.values())
    return Header(values, size, frozenset(sizes), values.get("tokenizer.ggml.tokens", 0), sizes)


def token_texts(path: Path, ids: range) -> list[str]:
    """Those of these tokens that the vocabulary has, as the file spells them."""
    return _reading(first_part(path), lambda cursor: cursor.tokens(ids))


@lru_cache(maxsize=16)
def _read_part(path: Path, *_state: int) -> tuple[dict[str, Any], dict[str, int]]:
    return _reading(path, _Cursor.header)


def _reading(path: Path, read: "Callable[[_Cursor], _Result]") -> _Result:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return read(_Cursor(data))
    except (ValueError, KeyError, OverflowError, struct.error):
        raise damaged(path, "GGUF") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self._data, self._at = data, 0

    def header(self) -> tuple[dict[str, Any], dict[str, int]]:
        """The values, and each tensor's bytes."""
        magic, _, tensors, count = self._unpack("4sIQQ")
        if magic != b"GGUF":
            raise ValueError("no GGUF magic")
        values = {self._string(): self._value(*self._unpack("I")) for _ in range(count)}
        starts = []
        for _ in range(tensors):
            name = self._string()
            offset = self._unpack(f"{self._unpack('I')[0]}QIQ")[-1]
            if self._at + offset > len(self._data):
                raise ValueError("a tensor lies past the end")
            starts.append((offset, name))
        ordered = [*sorted(starts), (len(self._data) - self._at, "")]
        return values, {name: end - start for (start, name), (end, _) in pairwise(ordered)}

    def tokens(self, ids: range) -> list[str]:
        for _ in range(self._unpack("4sIQQ")[-1]):
            if self._string() == "tokenizer.ggml.tokens":
                count = min(self._unpack("IIQ")[-1], ids.stop)
                return [self._string() for _ in range(count)][ids.start :]
            self._value(*self._unpack("I"))
        return []

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._unpack(_SCALARS[kind])[0]
        kind, count = self._unpack("IQ")
        if kind != _STRING:
            return self._unpack(f"{count}{_SCALARS[kind]}")
        at, data, length_at = self._at, self._data, _LENGTH.unpack_from
        for _ in range(count):
            at += 8 + length_at(data, at)[0]
        self._at = at
        return count

    def _string(self) -> str:
        return str(self._unpack(f"{self._unpack('Q')[0]}s")[0], errors="replace")

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from("<" + layout, self._data, self._at)
        self._at += struct.calcsize("<" + layout)
        return values
