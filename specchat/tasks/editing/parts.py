"""Picks the parts of a file that an edit's model is given. What it is not given, it cannot lose."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from specchat.errors import UsageError, UserError
from specchat.tasks.syntax.definitions import Definition, definitions
from specchat.tasks.syntax.indents import margin_of
from specchat.tasks.syntax.parsing import is_comment_row, parse, rows_of

_SMALL_GAP = 6  # Lines. Parts that are no further apart make one, since a model does better so.


@dataclass(frozen=True)
class Part:
    """Lines of one file. The model sees them without their margin."""

    name: str
    rows: range
    body: str
    margin: str

    @classmethod
    def of(cls, name: str, text: str, rows: range) -> "Part":
        """Without the blank lines at either end."""
        lines = text.split("\n")
        filled = [row for row in rows if lines[row].strip()]
        rows = range(filled[0], filled[-1] + 1) if filled else range(0)
        indents = [margin_of(lines[row]) for row in filled]
        margin = os.path.commonprefix(indents)  # noqa: RUF071 - These are not paths.
        body = (
            line.removeprefix(margin) if line.strip() else line
            for line in lines[rows.start : rows.stop]
        )
        return cls(name, rows, "\n".join(body), margin)

    def indented(self, body: str) -> list[str]:
        return [self.margin + row if row.strip() else row for row in body.split("\n") if body]


def every_row(text: str) -> range:
    return range(text.count("\n") + 1)


def chosen_rows(text: str, lines: str) -> range:
    """`lines` is `A:B`, counted from 1 with both ends included. Either may be left out."""
    rows = text.removesuffix("\n").split("\n")
    match = re.fullmatch(r"(\d{0,9}):(\d{0,9})|(\d{1,9})", lines)
    first = int(match[1] or match[3] or 1) if match else 0
    last = int(match[2] or match[3] or len(rows)) if match else 0
    if not 0 < first <= last <= len(rows):
        raise UsageError(
            f"--lines must be A:B, between 1 and {len(rows)} in this file, not {lines!r}."
        )
    if text.strip() and not "".join(rows[first - 1 : last]).strip():
        raise UserError("There is no text to edit there. Name --lines that have some.")
    return range(first - 1, last)


def named_rows(name: str, text: str, instruction: str) -> list[range]:
    """Those of the definitions whose names stand in the instruction, in whatever language.

    A class and one of its methods stand for that method.
    """
    named = [d for d in definitions(name, text) if _stands_in(instruction, d.name)]
    inner = [d for d in named if any(d.path[: len(e.path)] == e.path != d.path for e in named)]
    taken = {word for d in inner for word in d.path}
    return [_rows(d) for d in named if d in inner or d.name not in taken]


def rows_that_use(name: str, text: str, words: Collection[str]) -> list[range]:
    """The innermost definition, or else the statement, round each use of these words in code."""
    root, found = parse(name, text), []
    defined = [*map(_rows, definitions(name, text))]
    for row, line in enumerate(text.split("\n")):
        if any(_stands_in(line, word) for word in words) and not is_comment_row(name, text, row):
            around = [*defined, *(rows_of(node) for node in (root.children if root else ()))]
            found.append(min((r for r in around if row in r), key=len, default=every_row(text)))
    return found


def parts_of(
    name: str, text: str, wanted: Iterable[range], taken: Sequence[Part] = ()
) -> list[Part]:
    """The `wanted` rows as few parts, but for those that are `taken` already."""
    closed = {row for part in taken if part.name == name for row in part.rows}
    runs: list[range] = []
    for row in sorted({row for rows in wanted for row in rows} - closed):
        gap = range(runs[-1].stop, row) if runs else range(0)
        if runs and len(gap) <= _SMALL_GAP and closed.isdisjoint(gap):
            runs[-1] = range(runs[-1].start, row + 1)
        else:
            runs.append(range(row, row + 1))
    parts = [Part.of(name, text, rows) for rows in runs]
    return [part for part in parts if part.body or not text.strip()][: None if text.strip() else 1]


def _rows(definition: Definition) -> range:
    return range(definition.first - 1, definition.last)


def _stands_in(text: str, name: str) -> bool:
    """Some languages put no spaces round a name."""
    return name in text and bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.ASCII))
