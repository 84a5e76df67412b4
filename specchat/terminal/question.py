"""Asks the user for a yes or a no."""

import sys

from specchat.terminal.signals import in_foreground
from specchat.text.visible import one_line


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty() and in_foreground()


def confirmed(question: str) -> bool:
    """Anything but a yes is a no. Keys typed before the question do not answer it."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    print(f"{one_line(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = b""
    try:
        answer = sys.stdin.buffer.readline()
    finally:
        if not answer.endswith(b"\n"):
            print(file=sys.stderr)
    return answer.strip().lower() in (b"y", b"yes")
