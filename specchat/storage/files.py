"""Reads users' files and pipes, and writes their files back as they were saved."""

import contextlib
import difflib
import errno
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, TypeAlias

from specchat.errors import UsageError, UserError, fix_for
from specchat.storage.undo import write_undoably
from specchat.text.encoding import Decoded, decode_text

SIZE_LIMIT = 8 << 20

Notice: TypeAlias = Callable[[str], None]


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
        encoding, saved = self.decoded.encoding, self.as_saved(text)
        try:
            if encoding.startswith("utf"):
                return self.decoded.mark + saved.encode(encoding, "surrogateescape")
            # Some code pages spell a character in two ways, so an old line keeps its own bytes.
            old = zip(lines_of(self.decoded.raw), self.data.splitlines(True), strict=False)
            own = {line: data for line, data in old if data.decode(encoding, "ignore") == line}
            return self.decoded.mark + b"".join(
                own.get(line) or line.encode(encoding, "surrogateescape")
                for line in lines_of(saved)
            )
        except UnicodeEncodeError as error:
            raise UserError(
                f"{self.path} is in {encoding}, which has no "
                f"{error.object[error.start]!r}, so it was not changed. Save it as UTF-8 first."
            ) from None

    def rewrite(self, text: str) -> "TextFile":
        """Replace the file, unless it has changed since it was read. `undo` takes that back."""
        rewrite_all([(self, text)])
        data = self.encoded(text)
        return TextFile(self.path, data, replace(self.decoded, raw=self.as_saved(text)))

    def patch(self, text: str) -> bytes:
        """A patch of the file's own bytes, which `git apply` takes in the current folder."""
        name = os.fsencode(Path(os.path.relpath(self.path.resolve())).as_posix())
        if re.search(rb'[\x00-\x1f"\\]', name):
            quoted = re.sub(rb'[\x00-\x1f"\\]', lambda match: b"\\%03o" % match[0][0], name)
            before, after = (b'"%s/%s"' % (side, quoted) for side in (b"a", b"b"))
        else:
            before, after = (b"%s/%s%s" % (s, name, b"\t" * (b" " in name)) for s in (b"a", b"b"))
        old, new = (re.findall(rb"[^\n]*\n|[^\n]+", d) for d in (self.data, self.encoded(text)))
        before = before if self.path.exists() else b"/dev/null"
        return b"".join(
            line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
            for line in difflib.diff_bytes(difflib.unified_diff, old, new, before, after)
        )


def rewrite_all(changes: Iterable[tuple[TextFile, str]]) -> None:
    """Give each file its new text, or none of them. One `undo` takes it all back."""
    writes = [(file.path, file.data, file.encoded(text)) for file, text in changes]
    write_undoably(
        [(path, old, new) for path, old, new in writes if old != new or not path.exists()]
    )


def files_to_edit(
    given: Iterable[str | os.PathLike[str] | TextFile], encoding: str | None, notice: Notice
) -> dict[str, TextFile]:
    """By their names, and each once. One that does not exist is empty."""
    files: dict[str, TextFile] = {}
    for file in given:
        if not isinstance(file, TextFile):
            exists = os.path.lexists(path := Path(file))
            file = read_file(path, encoding, notice) if exists else new_file(path, encoding)
        files.setdefault(os.path.realpath(file.path), file)
    if not files:
        raise UsageError("There is no file to edit. Name one.")
    return {str(file.path): file for file in files.values()}


def no_file() -> UsageError:
    return UsageError("A string is taken as the text itself. To name a file, pass a Path.")


def read_file(path: Path, encoding: str | None = None, notice: Notice | None = None) -> TextFile:
    """`notice` is told if the text may have been misread."""
    with opened(path) as file:
        data = file.read(SIZE_LIMIT + 1)
    return TextFile(path, data, text_within_limit(data, str(path), encoding, notice))


@contextlib.contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except FileNotFoundError:
        raise UserError(f"There is no file {path}. Check the path.") from None
    except OSError as error:
        fix = fix_for(error) if error.errno == errno.ENAMETOOLONG else "Name a readable file."
        raise UserError(f"Cannot read {path}: {error.strerror}. {fix}") from None


def new_file(path: Path, encoding: str | None = None) -> TextFile:
    return TextFile(path, b"", decode_text(b"", str(path), encoding or "utf-8"))


def read_piped(stream: BinaryIO, encoding: str | None = None, notice: Notice | None = None) -> str:
    return text_within_limit(stream.read(SIZE_LIMIT + 1), "The piped input", encoding, notice).text


def lines_of(text: str) -> list[str]:
    """Lines with their ends. Unlike `splitlines`, a form feed or U+2028 ends none."""
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)


def text_within_limit(
    data: bytes, name: str, encoding: str | None, notice: Notice | None
) -> Decoded:
    if len(data) > SIZE_LIMIT:
        raise UserError(f"{name} is over the limit of {SIZE_LIMIT >> 20} MiB. Give a part of it.")
    decoded = decode_text(data, name, encoding)
    if notice and decoded.doubt:
        notice(decoded.doubt)
    return decoded
