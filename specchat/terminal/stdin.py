"""Reads what the user gives: files, piped text, and answers to questions."""

import io
import os
import stat
import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO, TypeVar

from specchat.settings.options import Settings
from specchat.storage.attachments import Attachment, attachment_of, read_attachment
from specchat.storage.files import TextFile, read_file, read_piped
from specchat.terminal.output import say
from specchat.terminal.signals import in_foreground
from specchat.text.visible import one_line

_Read = TypeVar("_Read")
_PATIENCE = 2  # Seconds.
_WAITING = "Waiting for the piped input to end. If there is none, add < /dev/null to the command."


def piped_text(encoding: str | None = None) -> str | None:
    """None if stdin is a terminal."""
    return _piped(lambda stream: read_piped(stream, encoding, _doubt))


def piped_input(encoding: str | None) -> Attachment | None:
    """As `piped_text`, but it may be a PDF or an image too."""
    return _piped(lambda stream: attachment_of(stream, "The piped input", encoding, _doubt))


def attachments(paths: Iterable[Path] | None, settings: Settings) -> list[Attachment]:
    return [read_attachment(path, settings.encoding, _doubt) for path in paths or ()]


def _piped(read: Callable[[BinaryIO], _Read]) -> _Read | None:
    if sys.stdin and sys.stdin.isatty():
        return None
    reminder = threading.Timer(_PATIENCE, say, (_WAITING, ""))
    reminder.start()
    try:
        return read(sys.stdin.buffer if sys.stdin else io.BytesIO())
    finally:
        reminder.cancel()


def _doubt(text: str) -> None:
    say(text, "")


def read(path: Path, settings: Settings) -> TextFile:
    return read_file(path, settings.encoding, _doubt)


def input_was_meant() -> bool:
    """Whether stdin is a pipe or a file, as against a terminal, /dev/null or nothing."""
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty() and in_foreground()


def confirmed(question: str) -> bool:
    """Anything but a yes is a no."""
    return answer_to(f"{question} [y/N]") in ("y", "yes")


def answer_to(question: str) -> str | None:
    """In lower case, or None after Ctrl-D. Keys typed before the question do not answer it."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    print(f"{one_line(question)} ", end="", file=sys.stderr, flush=True)
    answer = b""
    try:
        answer = sys.stdin.buffer.readline()
    finally:
        if not answer.endswith(b"\n"):
            print(file=sys.stderr)
    return answer.decode(errors="replace").strip().lower() if answer else None
