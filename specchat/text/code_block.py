"""Fenced blocks of code: putting a text in one, and taking the first out of an answer."""

import re

_OPENING = re.compile(r"([ \t]*)(`{3,}(?=[^`]*$)|~{3,}).*\n")


def fence_for(text: str) -> str:
    return "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])


def fenced(text: str) -> str:
    return f"{fence_for(text)}\n{text.removesuffix(chr(10))}\n{fence_for(text)}"


class FirstBlock:
    """A stop rule that ends the reply with that block. A reply that has none is shown whole."""

    def __init__(self) -> None:
        self._before = self._line = self._indent = self._fence = ""

    def feed(self, text: str) -> tuple[str, bool]:
        *lines, self._line = re.split("(?<=\n)", self._line + text)
        shown = ""
        for line in lines:
            if self._closes(line):
                return shown, True
            if self._fence:
                shown += line.removeprefix(self._indent)
            elif opening := _OPENING.fullmatch(line):
                self._indent, self._fence = opening.groups()
            else:
                self._before += line
        return shown, False

    def flush(self) -> str:
        line = self._line
        if not self._fence:
            return self._before + line
        return "" if self._closes(line) else line.removeprefix(self._indent)

    def _closes(self, line: str) -> bool:
        bare = line.strip()
        return bool(self._fence) and bare.startswith(self._fence) and not bare.strip(bare[0])


def first_block(reply: str) -> str:
    shown, ended = (rule := FirstBlock()).feed(reply)
    return shown if ended else shown + rule.flush()
