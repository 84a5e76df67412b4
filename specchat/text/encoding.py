"""Turns bytes as people save them into clean text, and back."""

import codecs
from dataclasses import dataclass

from specchat.errors import UserError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_BINARY = frozenset(map(chr, range(32))) - set("\t\n\r\f\v\b\a\x1a\x1b")


@dataclass(frozen=True)
class Decoded:
    raw: str
    """With the line ends as they were."""
    encoding: str
    mark: bytes = b""

    @property
    def text(self) -> str:
        return self.raw.replace("\r\n", "\n").replace("\r", "\n")

    @property
    def newline(self) -> str:
        both = self.raw.count("\r\n")
        counts = {
            "\n": self.raw.count("\n") - both,
            "\r\n": both,
            "\r": self.raw.count("\r") - both,
        }
        return max(counts, key=counts.__getitem__)


def decode_text(data: bytes, name: str) -> Decoded:
    mark, marked = next(((m, e) for m, e in _MARKS if data.startswith(m)), (b"", None))
    for encoding in [marked] if marked else _likely_encodings(data):
        try:
            raw = data[len(mark) :].decode(encoding)
        except UnicodeDecodeError:
            continue
        if (
            "\0" not in raw
            and sum(char in _BINARY for char in raw[:4096]) <= min(len(raw), 4096) // 50
        ):
            return Decoded(raw, encoding, mark)
    raise UserError(f"{name} is binary, or text in an unknown encoding. Save it as UTF-8 text.")


def _likely_encodings(data: bytes) -> list[str]:
    """Unmarked UTF-16 gives itself away by zeros on one side of each pair of bytes."""
    even, odd = data[0::2].count(0), data[1::2].count(0)
    if max(even, odd) > len(data) // 8 and min(even, odd) <= max(even, odd) // 10:
        return ["utf-16-le" if odd > even else "utf-16-be"]
    return ["utf-8", "cp1252"]
