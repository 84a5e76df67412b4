"""The stop rule of llama.cpp's own routes."""

import time


class LineLimits:
    """Ends before a line that is indented too little, or at a line's end once time is up."""

    def __init__(self, least_indent: int, seconds: float) -> None:
        self._least_indent, self._seconds = least_indent, seconds
        self._started: float | None = None
        self._indent: str | None = None  # Held while a new line is still blank.

    def feed(self, text: str) -> tuple[str, bool]:
        self._started = self._started or time.monotonic()
        shown = ""
        for char in text:
            if self._indent is not None and char in " \t":
                self._indent += char
                continue
            if self._indent is not None and char != "\n" and len(self._indent) < self._least_indent:
                return shown, True
            shown += self.flush() + char
            if char == "\n":
                if 0 < self._seconds < time.monotonic() - self._started:
                    return shown, True
                self._indent = ""
        return shown, False

    def flush(self) -> str:
        held, self._indent = self._indent or "", None
        return held
