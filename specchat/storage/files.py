"""Reads users' files and pipes, and writes their files back as they were saved."""

import difflib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from specchat.errors import UserError
from specchat.storage.atomic import replacing
from specchat.text.encoding import Decoded, decode_text

SIZE_LIMIT = 8 << 20


@dataclass(frozen=True)
class TextFile:
    path: Path
    data: bytes
    decoded: Decoded

    @property
    def text(self) -> str:
        return self.decoded.text

    def as_saved(self, text: str) -> str:
        """`text` with this file's line ends. A line that did not change keeps its own."""
        old, new, raw = lines_of(self.text), lines_of(text), lines_of(self.decoded.raw)
        newline = self.decoded.newline
        if self.text.replace("\n", newline) == self.decoded.raw:
            return text.replace("\n", newline)
        parts: list[str] = []
        for kind, a0, a1, b0, b1 in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
            parts += (
                raw[a0:a1] if kind == "equal" else (n.replace("\n", newline) for n in new[b0:b1])
            )
        return "".join(parts)

    def encoded(self, text: str) -> bytes:
        try:
            return self.decoded.mark + self.as_saved(text).encode(self.decoded.encoding)
        except UnicodeEncodeError as error:
            raise UserError(
                f"{self.path} is in {self.decoded.encoding}, which has no "
                f"{error.object[error.start]!r}, so it was not changed. Save it as UTF-8 first."
            ) from None

    def rewrite(self, text: str) -> "TextFile":
        """Replace the file atomically, unless it has changed since it was read."""
        data = self.encoded(text)
        if self.path.exists() and not os.access(self.path, os.W_OK):
            raise UserError(f"{self.path} is read-only. Make it writable first.")
        with replacing(self.path) as scratch:
            scratch.write_bytes(data)
            if (self.path.read_bytes() if self.path.exists() else b"") != self.data:
                raise UserError(f"{self.path} changed meanwhile, so it was left alone. Try again.")
        decoded = Decoded(self.as_saved(text), self.decoded.encoding, self.decoded.mark)
        return TextFile(self.path, data, decoded)


def read_file(path: Path) -> TextFile:
    try:
        with path.open("rb") as file:
            data = _read_limited(file, str(path))
    except FileNotFoundError:
        raise UserError(f"There is no file {path}. Check the path.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Name a readable file.") from None
    return TextFile(path, data, decode_text(data, str(path)))


def new_file(path: Path) -> TextFile:
    return TextFile(path, b"", Decoded("", "utf-8"))


def read_piped(stream: BinaryIO) -> str:
    return decode_text(_read_limited(stream, "The piped input"), "The piped input").text


def lines_of(text: str) -> list[str]:
    """Lines with their ends. Unlike `splitlines`, a form feed or U+2028 ends none."""
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)


def _read_limited(stream: BinaryIO, name: str) -> bytes:
    data = stream.read(SIZE_LIMIT + 1)
    if len(data) > SIZE_LIMIT:
        raise UserError(f"{name} is over the limit of {SIZE_LIMIT >> 20} MiB. Give a part of it.")
    return data
