"""Turns bytes as people save them into clean text, and back."""

import codecs
import re
from dataclasses import dataclass

from specchat.errors import UserError

_CANDIDATES = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be", "cp1252", "cp1251", "cp932", "gb18030"),
)
_STRAY = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class Decoded:
    raw: str
    """With the line ends as they were, and a surrogate for each byte that is not text."""
    encoding: str
    mark: bytes = b""
    doubt: str | None = None
    """What the user should be told, if the text may have been misread."""

    @property
    def text(self) -> str:
        return _STRAY.sub("\ufffd", self.raw.replace("\r\n", "\n").replace("\r", "\n"))

    @property
    def newline(self) -> str:
        both = self.raw.count("\r\n")
        counts = {
            "\n": self.raw.count("\n") - both,
            "\r\n": both,
            "\r": self.raw.count("\r") - both,
        }
        return max(counts, key=counts.__getitem__)


def decode_text(data: bytes, name: str, encoding: str | None = None) -> Decoded:
    """With no `encoding`, chardet picks one."""
    named, kind = (encoding, "") if encoding else _detected(data)
    codec = _for_writing_back(named or "utf-8", data)
    try:
        raw = data.decode(codec, "surrogateescape" if named else "strict")
    except UnicodeError:
        raw = None
    if raw is None or "\0" in raw:
        if kind.startswith("image/"):
            raise UserError(f"{name} is an image. Give text, or to a chat a PNG, JPEG or WebP.")
        raise UserError(
            f"{name} is binary, or text in {'another' if encoding else 'an unknown'} encoding. "
            "Save it as UTF-8 text, or name its encoding with --encoding."
        )
    doubt = None
    if stray := _STRAY.search(raw):
        line = raw.count("\n", 0, stray.start()) + 1
        doubt = (
            f"{name} was read as {codec}, and has bytes that are not, first on line {line}. "
            "They read as \ufffd. For another encoding, use --encoding."
        )
    elif not (encoding or codec.startswith("utf")):
        doubt = (
            f"{name} is not valid UTF-8, and was read as {codec}, which is a guess. "
            "To settle it, use --encoding NAME, such as utf-8 or gbk."
        )
    mark = "\ufeff".encode(codec) if raw.startswith("\ufeff") else b""
    return Decoded(raw.removeprefix("\ufeff"), codec, mark, doubt)


def _detected(data: bytes) -> tuple[str | None, str]:
    """Its encoding and its MIME type."""
    import chardet

    found = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=_CANDIDATES, compat_names=False
    )
    return found["encoding"], found["mime_type"] or ""


def _for_writing_back(encoding: str, data: bytes) -> str:
    """The codec that adds no mark of its own, keeps the byte order, and can hold new text."""
    name = codecs.lookup(encoding).name
    if name in ("utf-16", "utf-32"):
        return name + ("-be" if data.startswith((b"\xfe", b"\0")) else "-le")
    return "utf-8" if name in ("ascii", "utf-8-sig") else name
