"""specchat in a pseudo-terminal, read through a screen emulator."""

import os
import time

import pexpect
import pyte

from tests.support.command import SPECCHAT

_PATIENCE = 90


class Terminal:
    def __init__(self, *arguments, columns=80, rows=24, command=SPECCHAT, **environment):
        self.screen = pyte.HistoryScreen(columns, rows, history=10_000)
        self.screen.write_process_input = lambda answer: self.process.send(answer)
        self._stream = pyte.ByteStream(self.screen)
        self.raw = b""
        variables = {k: v for k, v in os.environ.items() if k not in ("NO_COLOR", "COLUMNS")}
        self.process = pexpect.spawn(
            command[0],
            [*command[1:], *map(str, arguments)],
            env={**variables, "TERM": "xterm-256color", **environment},
            dimensions=(rows, columns),
        )
        self.process.delaybeforesend = None

    @property
    def lines(self):
        """The scrollback, and then the screen."""
        above = (
            "".join(row[x].data for x in range(max(row, default=0) + 1))
            for row in self.screen.history.top
        )
        return [line.rstrip() for line in (*above, *self.screen.display)]

    @property
    def text(self):
        return "\n".join(self.lines).rstrip()

    def cell(self, text):
        """The first cell of the lowest place on the screen that shows `text`."""
        row = max(n for n, line in enumerate(self.screen.display) if text in line)
        return self.screen.buffer[row][self.screen.display[row].index(text)]

    def wait(self, wanted):
        """Read until the text contains `wanted`, or until `wanted(text)` holds."""
        holds = wanted if callable(wanted) else lambda text: wanted in text
        deadline = time.monotonic() + _PATIENCE
        while not holds(self.text):
            assert self._read() and time.monotonic() < deadline, f"no {wanted!r} in:\n{self.text}"
        return self.text

    def press(self, keys):
        self.process.send(keys)

    def prompt(self, after=0):
        """Wait for an empty prompt, later than the first `after` ones."""
        return self.wait(lambda text: text.endswith(">>>") and text.count(">>>") > after)

    def enter(self, line):
        """Send a line to a chat, and return what appeared before the next prompt."""
        before = self.prompt()
        self.press(line + "\r")
        return self.prompt(before.count(">>>"))[len(before) : -3].strip().partition("\n")[2]

    def resize(self, columns):
        self.screen.resize(self.screen.lines, columns)
        self.process.setwinsize(self.screen.lines, columns)

    def finish(self):
        """Read to the end, and return the exit code."""
        deadline = time.monotonic() + _PATIENCE
        while self._read():
            assert time.monotonic() < deadline, f"still running:\n{self.text}"
        self.process.close()
        return self.process.exitstatus

    def _read(self):
        try:
            data = self.process.read_nonblocking(4096, 0.05)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        self.raw += data
        self._stream.feed(data)
        return True
