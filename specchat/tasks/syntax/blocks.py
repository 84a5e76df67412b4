"""Decides where a completion of code should end."""

import re

from specchat.tasks.syntax.inline import InsideLine

_DEFINITION = re.compile(
    r"\s*(?:(?:async|pub|export|default|static|public|private|protected)\S*\s+)*"
    r"(?:def|class|fn|func|function|impl|struct|interface|sub)\b"
)
CLOSER = re.compile(r"\s*(?:[)\]}]|(?:end|fi|done|esac)\b|</)")
_COMMENT = re.compile(r"\s*(?:#|//|/\*|\*|--|@)")
_DECISIVE = 5  # Characters of a line after which its kind is known.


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
        self._in_string = prefix[: len(prefix) - len(self._line)].count('"""') % 2 == 1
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
            repeats = self._next_line is not None and self._next_line.startswith(line.rstrip())
            if not complete and (repeats or len(line.strip()) < _DECISIVE):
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
            self._in_string ^= line.count('"""') % 2 == 1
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
        if line.rstrip() == self._next_line:
            return True
        if self._in_string:
            return False
        if self._fences_end and line.startswith("```"):  # A chat model is leaving the code.
            return True
        if self._depth is not None and indent_of(line) <= self._depth and not CLOSER.match(line):
            if self._has_code:
                return True
            self._depth, self._top = None, indent_of(line)  # It was whole already: write the next.
        after_gap = self._held.count("\n") > 1
        return self._depth is None and self._has_code and after_gap and indent_of(line) <= self._top

    def _closes(self, line: str) -> bool:
        reopens = line.rstrip().endswith((":", "{"))
        outer = self._depth is not None and indent_of(line) <= self._depth
        return outer and bool(CLOSER.match(line)) and not reopens


def _definition_depth(prefix: str) -> int | None:
    """The indentation of the innermost definition that the cursor is in."""
    inner = None
    for line in reversed(prefix.split("\n")):
        if line.strip() and (inner is None or indent_of(line) < inner):
            if _DEFINITION.match(line):
                return indent_of(line)
            inner = indent_of(line) + line.lstrip().startswith(")")  # The end of a long signature.
    return None


def indent_of(line: str) -> int:
    expanded = line.expandtabs(4)
    return len(expanded) - len(expanded.lstrip())
