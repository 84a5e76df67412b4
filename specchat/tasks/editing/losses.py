"""Finds the lines that a rewrite loses: those that no new line has taken over."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from specchat.tasks.editing.rewrite import Rewrite, hunks_between
from specchat.tasks.syntax.parsing import is_comment_row, parse

Tokens = list[str]


@dataclass(frozen=True)
class Loss:
    rewrite: Rewrite
    rows: list[int]
    for_remark: bool
    """Whether a new comment stands in their place."""


def losses(rewrites: Sequence[Rewrite], instruction: str) -> Iterator[Loss]:
    """A line that has only moved, even to another file, or has a new indent, is not lost."""
    given = set(re.findall(r"\w+", instruction, re.ASCII))
    changes = [(rewrite, *hunk) for rewrite in rewrites for hunk in _changed_lines(rewrite)]
    added = Counter(line for _, _, new in changes for line in new.values())
    moved = added & Counter(line for _, old, _ in changes for line in old.values())
    left, arrived = moved.copy(), moved.copy()
    changes = [(r, _without(old, left), _without(new, arrived)) for r, old, new in changes]
    only_comments = {line.is_comment for _, _, new in changes for line in new.values()} == {True}
    for rewrite, old, new in changes:
        code, comments = (_orphans(old, new.values(), kind, given) for kind in (False, True))
        if parse(rewrite.name, rewrite.old):  # The parser looks after the brackets.
            code = [row for row in code if old[row].text.strip("()[]{};, ")]
        most = 2 * len(code) >= sum(not line.is_comment for line in old.values())
        has_remark = only_comments or (most and any(line.is_comment for line in new.values()))
        if code or comments:
            yield Loss(rewrite, sorted(code + comments), bool(code) and has_remark)


@dataclass(frozen=True)
class _Line:
    text: str
    is_comment: bool


def _changed_lines(rewrite: Rewrite) -> Iterator[tuple[dict[int, _Line], dict[int, _Line]]]:
    """Each hunk's old and new lines, but for blank ones."""
    name = rewrite.name

    def lines(text: str, rows: list[str], numbers: range) -> dict[int, _Line]:
        return {
            n: _Line(rows[n], rows[n] == "..." or is_comment_row(name, text, n))
            for n in numbers
            if rows[n]
        }

    old, new = ([row.strip() for row in text.split("\n")] for text in (rewrite.old, rewrite.new))
    for hunk in hunks_between(old, new):
        yield lines(rewrite.old, old, hunk.old), lines(rewrite.new, new, hunk.new)


def _without(lines: dict[int, _Line], moved: Counter[_Line]) -> dict[int, _Line]:
    kept = {}
    for row, line in lines.items():
        moved[line] -= 1
        if moved[line] < 0:
            kept[row] = line
    return kept


def _orphans(
    before: dict[int, _Line], after: Iterable[_Line], comments: bool, given: Collection[str]
) -> list[int]:
    """Of a hunk's code, or of its comments, the old rows that have no successor.

    A line has one if a third of its words stand in the new lines, where each word serves once.
    New lines that are no fewer, and of some size, may also replace them outright.
    """
    old = {row: _tokens(line) for row, line in before.items() if line.is_comment == comments}
    new = [_tokens(line) for line in after if line.is_comment == comments]
    if len(new) >= len(old) and _stands_in(chain(*old.values()), chain(*new)):
        return []
    fresh = [line for line in new if not _is_remnant(line, chain(*old.values()), given)]
    spare, orphans = _words(fresh), []
    for row in sorted(old, key=lambda row: len(old[row])):
        own = _words([old[row]])
        if 3 * (own & spare).total() >= own.total():
            spare -= own
        else:
            orphans.append(row)
    is_ample = 2 * _size(spare) >= _size(_words(old[row] for row in orphans))
    return [] if len(fresh) >= len(old) and is_ample else orphans


def _is_remnant(line: Tokens, old: Iterator[str], given: Collection[str]) -> bool:
    """Whether it is only old text, cut or joined. A word of the instruction is no cut word."""
    return all(
        any(whole == token or (whole.startswith(token) and token not in given) for whole in old)
        for token in line
    )


def _stands_in(part: Iterable[str], whole: Iterator[str]) -> bool:
    return all(token in whole for token in part)


def _tokens(line: _Line) -> Tokens:
    return re.findall(r"\w+|\S", line.text)


def _words(lines: Iterable[Tokens]) -> Counter[str]:
    """A line with no word counts its marks."""
    return Counter(t for line in lines for t in [*filter(re.compile(r"\w").match, line)] or line)


def _size(words: Counter[str]) -> int:
    return len("".join(words.elements()).encode(errors="replace"))
