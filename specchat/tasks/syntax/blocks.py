"""Decides where a completion of code should end."""

import re
from itertools import takewhile

from specchat.tasks.syntax.brackets import TRIPLE
from specchat.tasks.syntax.indents import CLOSER, HEAD_END, indent_of
from specchat.tasks.syntax.inline import InsideLine

_DEFINITION = re.compile(
    r"\s*(?:(?:async|pub|export|default|static|public|private|protected)\S*\s+)*"
    r"(?:def|class|fn|func|function|impl|struct|interface|sub)\b"
)
_COMMENT = re.compile(r"\s*(?:#|//|/\*|\*|--|@)")
_DECISIVE = 5  # Characters of a line after which its kind is known.
_ASIDES = re.compile(rf"(?s)({TRIPLE.pattern}).*?\1|/\*.*?\*/|(?<!\S)(?:#|//)[^\n]*")
"""Docstrings and comments."""
_LOOP = 120  # Characters.


class BlockEnd:
    """Ends a completion with the definition that it is in, or else with one top-level block.

    It also ends before a line that repeats the text after the cursor.
    """

    def __init__(self, prefix: str, suffix: str, fences_end: bool = True, name: str = "") -> None:
        self._line = prefix.rpartition("\n")[2]  # The line being written, with what the file had.
        self._shown = len(self._line)
        self._held = ""  # Line ends and blank lines, which are dropped if the block is over.
        rest_of_line, _, below = suffix.partition("\n")
        self._inside = InsideLine(prefix, suffix, name) if rest_of_line.strip() else None
        self._cursor = len(self._line)
        self._next_line = next((line.rstrip() for line in below.split("\n") if line.strip()), None)
        if self._inside and not self._line.strip():  # Lines may go in above this one.
            self._next_line = (self._line + rest_of_line).rstrip()
            self._ending = "\n" + self._line
        else:
            self._ending = "" if suffix else "\n"
        self._fences_end = fences_end
        self._depth = _definition_depth(prefix)
        self._top = 0
        self._in_string = len(TRIPLE.findall(prefix[: len(prefix) - len(self._line)])) % 2 == 1
        self._cleared = bool(self._line.strip())  # Whether this line is known to belong.
        self._has_code = False

    def feed(self, text: str) -> tuple[str, bool]:
        shown = ""
        for part in re.findall(r"[^\n]*\n|[^\n]+", text):
            self._line += part.removesuffix("\n")
            more, over = self._advance(complete=part.endswith("\n"))
            shown += more
            if over:
                return shown, True
        return shown, False

    def flush(self) -> str:
        if self._has_code and not self._line.strip():
            return self._ending
        return self._advance(complete=True)[0]

    def _advance(self, complete: bool) -> tuple[str, bool]:
        line = self._line
        if self._inside:
            if (inside := self._within_line(self._inside, complete)) is not None:
                return inside
            self._inside = None
        if not self._cleared and line.strip():
            if not complete and (self._may_repeat(line) or len(line.strip()) < _DECISIVE):
                return "", False
            if self._ends_before(line):
                return self._ending if self._has_code else "", True
            self._cleared = True
        shown = ""
        if self._cleared:
            shown, self._held, self._shown = self._held + line[self._shown :], "", len(line)
        if complete:
            if self._cleared and self._closes(line):
                return shown + self._ending, True
            self._has_code |= self._cleared and not _COMMENT.match(line)
            self._in_string ^= len(TRIPLE.findall(line)) % 2 == 1
            self._held, self._line, self._shown, self._cleared = self._held + "\n", "", 0, False
        return shown, False

    def _within_line(self, inside: InsideLine, complete: bool) -> tuple[str, bool] | None:
        """Fill in part of a line. None if the model has written a line of its own instead."""
        written, at_start = self._line[self._cursor :], not self._line[: self._cursor].strip()
        if not complete:
            kept = "" if at_start else inside.certain(written)
        else:
            kept = inside.fitted(written)
            if at_start and kept != inside.repeated(written):
                return None
        shown = kept[self._shown - self._cursor :]
        self._shown += len(shown)
        return shown, complete

    def _ends_before(self, line: str) -> bool:
        if self._leaves(line):
            return True
        if self._in_string:
            return False
        if self._depth is not None and indent_of(line) <= self._depth and not CLOSER.match(line):
            if self._has_code:
                return True
            self._depth, self._top = None, indent_of(line)  # It was whole already: write the next.
        after_gap = self._held.count("\n") > 1
        return self._depth is None and self._has_code and after_gap and indent_of(line) <= self._top

    def _may_repeat(self, start: str) -> bool:
        return self._next_line is not None and self._next_line.startswith(start.rstrip())

    def _leaves(self, line: str) -> bool:
        """Whether the model has come to the code below, or has ended a chat's block of code."""
        is_fence = self._fences_end and line.startswith("```") and not self._in_string
        return is_fence or line.rstrip() == self._next_line

    def _closes(self, line: str) -> bool:
        reopens = line.rstrip().endswith((":", "{"))
        outer = self._depth is not None and indent_of(line) <= self._depth
        return outer and bool(CLOSER.match(line)) and not reopens


class StatementEnd(BlockEnd):
    """Where code follows: ends a completion with one statement, or with a body that was empty.

    The statement's first line sets a floor, and only deeper lines or their closers follow it.
    If the code below is deeper already, that line is all.
    """

    def __init__(self, prefix: str, suffix: str, fences_end: bool = True, name: str = "") -> None:
        super().__init__(prefix, suffix, fences_end, name)
        lines = (self._line + suffix).split("\n")[bool(self._line.strip()) :]
        lines = [line for line in lines if line.strip()]
        lines = [line for line in lines if not _COMMENT.match(line)] or lines
        self._below, self._typed = next(iter(lines), ""), self._line
        inner = takewhile(lambda line: indent_of(line) > (self._depth or 0), lines)
        self._later = {line.strip() for line in inner if re.search(r"\w", line)}
        """The rest of the definition. A body that comes to one of its lines has run on."""
        self._after_head = bool(HEAD_END.search(_ASIDES.sub("", prefix).rstrip()[-8:]))
        self._floor: int | None = None
        self._in_prose = self._in_string or bool(_COMMENT.match(self._line))

    def _ends_before(self, line: str) -> bool:
        if self._floor is None or self._in_string:
            return self._leaves(line)
        if indent_of(line) > self._floor:
            is_outermost = indent_of(line) == self._floor + 1
            return self._leaves(line) or (is_outermost and line.strip() in self._later)
        # A closer stays unless the code below has it.
        depth, below = indent_of(line), indent_of(self._below)
        is_missing = depth > below or (depth == below and not CLOSER.match(self._below))
        return not (CLOSER.match(line) and is_missing) and line.strip() != "{"

    def _may_repeat(self, start: str) -> bool:
        is_body = self._floor is not None and indent_of(start) == self._floor + 1
        later = is_body and any(line.startswith(start.strip()) for line in self._later)
        return later or super()._may_repeat(start)

    def _closes(self, line: str) -> bool:
        if self._floor is not None:
            outer = indent_of(line) <= self._floor and not self._in_string
            return outer and bool(CLOSER.match(line)) and not HEAD_END.search(line)
        is_new = bool(self._has_code or not self._typed.strip())  # The cursor's line had no start.
        if line == self._typed or (_COMMENT.match(line) and not self._in_prose):
            return False
        own, below = indent_of(line), indent_of(self._below)
        self._floor = own - (is_new and self._after_head and below < own)
        return below > own or self._below.strip() == "{" or self._in_prose


class LoopEnd:
    """Ends a completion that has begun to write one thing over and over."""

    def __init__(self) -> None:
        self._text = ""

    def feed(self, text: str) -> tuple[str, bool]:
        self._text += text
        return text, is_looping(self._text)

    def flush(self) -> str:
        return ""


def is_looping(text: str) -> bool:
    """Whether it ends with one thing three times or more, and for longer than a line."""
    spans = ((period, max(3 * period, _LOOP)) for period in range(1, len(text) // 3 + 1))
    return any(n <= len(text) and text[-n:-period] == text[period - n :] for period, n in spans)


def _definition_depth(prefix: str) -> int | None:
    """The indentation of the innermost definition that the cursor is in."""
    inner = None
    for line in reversed(prefix.split("\n")):
        if line.strip() and (inner is None or indent_of(line) < inner):
            if _DEFINITION.match(line):
                return indent_of(line)
            inner = indent_of(line) + line.lstrip().startswith(")")  # The end of a long signature.
    return None
