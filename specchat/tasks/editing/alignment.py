"""Lines up a rewrite with its original: runs of changed lines, and the parts of each run."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from specchat.tasks.syntax.blocks import CLOSER
from specchat.tasks.syntax.lines import Line

_ALIKE = 0.5  # The share of their tokens by which two lines are versions of one.


@dataclass(frozen=True)
class Change:
    """Old lines, and what stands in their place. Neither has blank lines."""

    old: Sequence[Line]
    new: Sequence[Line]

    @property
    def has_code(self) -> bool:
        return any(line.code for line in (*self.old, *self.new))


@dataclass(frozen=True)
class Run(Change):
    """All that lies between two unchanged lines. The ranges take in blank lines that changed."""

    old_rows: range
    new_rows: range


def tokens(lines: Iterable[Line]) -> list[str]:
    return [token for line in lines for token in re.findall(r"\w+|\S", line.text)]


def is_subsequence(part: Iterable[str], whole: Iterable[str]) -> bool:
    rest = iter(whole)
    return all(token in rest for token in part)


def squeezed(lines: Iterable[Line], code: bool = False) -> str:
    """Their text, or only their code, with no white space."""
    return "".join("".join((line.code if code else line.text).split()) for line in lines)


def changed_runs(old: Sequence[Line], new: Sequence[Line], first: int = 0) -> Iterator[Run]:
    """Both start at line `first` of their files."""
    before, after = ([line for line in side if line.text.strip()] for side in (old, new))
    a = b = row_a = row_b = 0
    for i, j in [*_unchanged(before, after), (len(before), len(after))]:
        end_a = before[i].number - first if i < len(before) else len(old)
        end_b = after[j].number - first if j < len(after) else len(new)
        rows, others = range(row_a, end_a), range(row_b, end_b)
        for at, rest in ((-1, slice(-1)), (0, slice(1, None))):
            while rows and others and old[rows[at]].text == new[others[at]].text:
                if old[rows[at]].text.strip():
                    break
                rows, others = rows[rest], others[rest]
        if rows or others:
            shifted = (range(r.start + first, r.stop + first) for r in (rows, others))
            yield Run(before[a:i], after[b:j], *shifted)
        a, b, row_a, row_b = i + 1, j + 1, end_a + 1, end_b + 1


def _unchanged(old: Sequence[Line], new: Sequence[Line]) -> list[tuple[int, int]]:
    """The places of each line that both have. A line that has become a comment is another."""
    keys = [[(line.text, line.code) for line in side] for side in (old, new)]
    blocks = difflib.SequenceMatcher(None, keys[0], keys[1], autojunk=False).get_matching_blocks()
    pairs = [(a + n, b + n) for a, b, size in blocks for n in range(size)]
    return [(a, b) for b, a in _slid([(b, a) for a, b in _slid(pairs, old)], new)]


def _slid(pairs: list[tuple[int, int]], lines: Sequence[Line]) -> list[tuple[int, int]]:
    """Moves each gap in `lines`, the first of each pair, so that it holds whole statements.

    A diff can cut a definition in two if it starts or ends as its neighbour does.
    """
    for at in range(1, len(pairs)):
        (a, b), (i, j) = pairs[at - 1 : at + 1]
        is_gap = i > a + 1 and j == b + 1
        if is_gap and lines[a + 1].text == lines[i].text and CLOSER.match(lines[i].text):
            pairs[at] = (a + 1, j)
    for at in range(len(pairs) - 1, 0, -1):
        (a, b), (i, j) = pairs[at - 1 : at + 1]
        is_gap, last = i > a + 1 and j == b + 1, lines[i - 1]
        if is_gap and lines[a].text == last.text and (last.end > lines[i].number or not last.code):
            pairs[at - 1] = (i - 1, b)
    return pairs


def parts_of(change: Change) -> Iterator[Change]:
    """Each line that has a new version, with that; and the lines between those, in groups."""
    old, new = change.old, change.new
    spelled, respelled = ([tokens([line]) for line in side] for side in (old, new))
    likeness = {
        (i, j): difflib.SequenceMatcher(None, spelled[i], respelled[j], autojunk=False).ratio()
        for i in range(len(old))
        for j in range(len(new))
        if {*spelled[i]} & {*respelled[j]} and _may_pair(old[i], new[j])
    }
    pairs: list[tuple[int, int]] = []
    for (i, j), share in sorted(likeness.items(), key=lambda item: -item[1]):
        if share >= _ALIKE and all((i - a) * (j - b) > 0 for a, b in pairs):
            pairs.append((i, j))
    a = b = 0
    for i, j in [*sorted(pairs), (len(old), len(new))]:
        parts = [*_unpaired(old[a:i], new[b:j]), Change(old[i : i + 1], new[j : j + 1])]
        yield from (part for part in parts if part.old or part.new)
        a, b = i + 1, j + 1


def _may_pair(old: Line, new: Line) -> bool:
    """Code is no version of a comment, nor a one-line comprehension of the head of a loop."""
    is_head, was_head = (line.end > line.number + 1 for line in (new, old))
    starts_alike = tokens([old])[0] == tokens([new])[0]
    return bool(old.code) == bool(new.code) and (is_head == was_head or starts_alike)


def _unpaired(old: Sequence[Line], new: Sequence[Line]) -> Iterator[Change]:
    """The comments that come first, and then the code: what is added, replaced or dropped."""
    a, b = (len([*takewhile(lambda line: not line.code, side)]) for side in (old, new))
    if not a and b == len(new) and tokens(new)[:1] not in (["'"], ['"']):
        yield from _drops(old)  # A comment is about the line below it, unlike a docstring.
        old = ()
    yield from [Change(old[:a], new[:b])] if b else _drops(old[:a])
    old, new = old[a:], new[b:]
    if not old:
        yield from (Change((), statement) for statement in _statements(new))
    elif new:  # New lines cannot stand for old ones that lie outside their block.
        least = min(line.indent for line in (old[0], *new))
        count = len([*takewhile(lambda line: line.indent >= least, old)])
        yield Change(old[:count], new)
        old = old[count:]
    yield from _drops(old)


def _drops(lines: Sequence[Line]) -> Iterator[Change]:
    return (Change(statement, ()) for statement in _statements(lines))


def _statements(lines: Sequence[Line]) -> Iterator[Sequence[Line]]:
    """Comments that stand together count as one."""
    while lines:
        head = lines[0]
        own = (line.number < head.end or not (head.code or line.code) for line in lines)
        count = len([*takewhile(bool, own)])
        yield lines[:count]
        lines = lines[count:]
