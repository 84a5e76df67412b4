"""What goes in front of a message: a text, a PDF's text or an image, from a file or a pipe."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from specchat.errors import UsageError, UserError
from specchat.storage.files import SIZE_LIMIT, Notice, lines_of, opened, text_within_limit
from specchat.storage.images import decoded_image, is_image
from specchat.text.code_block import fenced
from specchat.text.messages import Message

_BINARY_LIMIT = 32 << 20
_WITH_RANGE = re.compile(r"(.+):([0-9]{1,9})(?:[-:]([0-9]{1,9}))?", re.DOTALL)


@dataclass(frozen=True)
class Attachment:
    text: str = ""
    image: bytes = b""
    name: str = ""
    """Empty for a pipe."""

    @property
    def block(self) -> str:
        if self.name and not self.image:
            return f"{self.name}:\n{fenced(self.text)}"
        return self.text.rstrip("\n")


def user_message(attachments: Sequence[Attachment], text: str) -> Message:
    parts = (*(one.block for one in attachments), text)
    images = tuple(one.image for one in attachments if one.image)
    return Message("user", "\n\n".join(part for part in parts if part.strip()), images=images)


def read_attachment(
    path: Path, encoding: str | None = None, notice: Notice | None = None
) -> Attachment:
    """`FILE:A-B` stands for those lines, or for those pages of a PDF."""
    found = None if os.path.lexists(path) else _WITH_RANGE.fullmatch(str(path))
    span = (int(found[2]), int(found[3] or found[2])) if found else None
    with opened(Path(found[1]) if found else path) as file:
        whole = attachment_of(file, found[1] if found else str(path), encoding, notice, span)
    return replace(whole, name=path.name)


def attachment_of(
    stream: BinaryIO,
    name: str,
    encoding: str | None,
    notice: Notice | None,
    span: tuple[int, int] | None = None,
) -> Attachment:
    data = stream.read(_BINARY_LIMIT + 1)
    if not (is_image(data) or data.startswith(b"%PDF-")):
        text = text_within_limit(data, name, encoding, notice).text
        if span:
            lines = lines_of(text)
            text = "".join(lines[n] for n in _chosen(span, len(lines), name, "lines"))
        return Attachment(text)
    if len(data) > _BINARY_LIMIT:
        raise UserError(f"{name} is over the limit of {_BINARY_LIMIT >> 20} MiB. Make it smaller.")
    if is_image(data):
        decoded_image(data, name)  # Only here can an error name the file.
        return Attachment(image=data)
    return Attachment(_pdf_text(data, name, span))


def _pdf_text(data: bytes, name: str, span: tuple[int, int] | None) -> str:
    import pypdfium2

    pages, room = [], SIZE_LIMIT
    try:
        with contextlib.closing(pypdfium2.PdfDocument(data)) as document:
            for number in _chosen(span, len(document), name, "pages"):
                pages.append(document[number].get_textpage().get_text_bounded())
                if (room := room - len(pages[-1])) < 0:
                    raise UserError(f"{name} has too much text. Give some pages, as in {name}:1-9.")
    except pypdfium2.PdfiumError:
        raise UserError(f"{name} is damaged, or needs a password. Export it again.") from None
    if not (text := "\n\n".join(pages).replace("\r\n", "\n")).strip():
        raise UserError(f"{name} has no text, so it may be a scan. Send its pages as images.")
    return text


def _chosen(span: tuple[int, int] | None, count: int, name: str, unit: str) -> Sequence[int]:
    first, last = span or (1, count)
    if not 1 <= first <= min(last, count):
        raise UsageError(
            f"{name} has {unit} 1 to {count}, and not {first}-{last}. Choose from those."
        )
    return range(first - 1, min(last, count))
