"""A region under the finished text that is drawn again and again.

Between draws the cursor waits at the region's top. A terminal that reflows on a resize keeps the
cursor with its line, so "erase from here down" is always right. `rich.live` counts lines up from
the bottom, and after a resize leaves copies in the scrollback.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from rich.console import Console
from rich.segment import Segment, Segments
from rich.text import Text

from specchat.terminal.output import console_for
from specchat.terminal.signals import around_suspension, in_foreground

_ERASE_DOWN, _SAVE, _RESTORE, _LINE_DOWN = "\x1b[J", "\x1b7", "\x1b8", "\x1bD"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"
_HIDE_CURSOR, _SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


class Live:
    def __init__(self, stream: TextIO, shared: bool = False) -> None:
        """`shared` leaves the cursor's own line alone, for a program further down the pipe."""
        self._stream, self.shared = stream, shared
        self._console = console_for(stream)
        self._drawn = False
        self._drawing = threading.Lock()

    @property
    def size(self) -> os.terminal_size:
        """Columns and rows, as they are now."""
        columns, rows = os.get_terminal_size(self._stream.fileno())
        return os.terminal_size((columns or 80, rows or 24))

    def styled(self, lines: Iterable[Text]) -> list[str]:
        return [as_ansi(self._console, line) for line in lines]

    def draw(self, rows: Sequence[str], finished: str = "") -> None:
        """Replace the region with `rows`, which fit the width, under any `finished` text."""
        with self._drawing:
            self._draw(rows[-max(self.size.lines - 2, 1) :], finished)

    def _draw(self, rows: Sequence[str], finished: str) -> None:
        frame = self._erasure + finished
        frame += _NO_WRAP * bool(rows)  # A resize may overtake this frame.
        if rows and self.shared:
            room = _LINE_DOWN * len(rows) + f"\x1b[{len(rows)}A"
            frame += room + _SAVE + "".join(f"\r\n{row}" for row in rows) + _RESTORE
        elif rows:
            frame += "\r\n".join(rows) + "\r" + (f"\x1b[{len(rows) - 1}A" if len(rows) > 1 else "")
        self._drawn = bool(rows)
        self._stream.write(frame + _WRAP * bool(rows))
        self._stream.flush()

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        modes = contextlib.ExitStack()

        # A signal may come in the middle of a write to the stream, so these two go round it.
        def enter() -> None:
            os.write(self._stream.fileno(), _HIDE_CURSOR.encode())
            modes.enter_context(_without_echo())

        def leave() -> None:
            erase, self._drawn = self._erasure, False
            modes.close()  # First, so that whoever sees the cursor can type.
            os.write(self._stream.fileno(), (erase + _WRAP + _SHOW_CURSOR).encode())

        with around_suspension(leave, enter, self._drawing.locked):
            try:
                enter()
                yield
            finally:
                with contextlib.suppress(OSError):  # The terminal has gone.
                    self._stream.flush()
                    leave()

    @property
    def _erasure(self) -> str:
        # Erasing from the top left corner makes some terminals copy the screen to the scrollback.
        erase = _ERASE_DOWN if self.shared else f"\r\x1b[K\x1b[C{_ERASE_DOWN}\r"
        return erase if self._drawn else ""


def as_ansi(console: Console, line: Text) -> str:
    if not line.spans and not line.style:
        return line.plain
    segments = Segment.apply_style(line.render(console), console.get_style(line.style or "none"))
    with console.capture() as capture:
        console.print(Segments(segments), end="", crop=False)
    return capture.get()


@contextlib.contextmanager
def _without_echo() -> Iterator[None]:
    """Keys typed during a reply would move the cursor. They still reach the next prompt.

    Nor may Ctrl-Z or Ctrl-C discard the part of a frame that the terminal has yet to read.
    """
    if sys.platform == "win32" or not (sys.stderr.isatty() and in_foreground()):
        yield
        return
    import termios

    before = termios.tcgetattr(sys.stderr)
    quiet = before[3] & ~termios.ECHO | termios.NOFLSH
    termios.tcsetattr(sys.stderr, termios.TCSANOW, [*before[:3], quiet, *before[4:]])
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):
            termios.tcsetattr(sys.stderr, termios.TCSANOW, before)
