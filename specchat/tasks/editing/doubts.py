"""Decides, for each part of a model's change, whether the instruction asked for it."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os.path import commonprefix

from specchat.tasks.editing.alignment import Change, Run, is_subsequence, parts_of, squeezed, tokens
from specchat.tasks.editing.instruction import Intent, Kind, stems
from specchat.tasks.editing.removal import Removal
from specchat.tasks.syntax.lines import Line

DROPS = "drops lines, with nothing in their place"
SHRINKS = "puts little in the place of much"
DISPLACES = "puts other code in the place of a statement"
CUTS = "cuts a line short"
JOINS = "joins lines"
REPEATS = "defines again what the file has elsewhere"
UNASKED = "is not what was asked for"
LAYOUT = "is only one of layout"
_GUARDING = {
    *("if", "unless", "?", "else", "elif", "or"),
    *("raise", "throw", "return", "exit", "import", "include"),
}
_HINTING = {":", ">", "import"}
_PLACEHOLDER = re.compile(r"\s*(?:pass|\.\.\.)")

Verdict = tuple[Change, str | None]


@dataclass(frozen=True)
class Outline:
    """What the parser knows of the whole file, as sets of line numbers."""

    old_heads: set[int]
    new_heads: set[int]
    """Where definitions start."""
    repeats: set[int]
    """The new heads of definitions that the file has outside the rewritten lines."""
    aside: set[int]
    """The old lines of definitions that the instruction is not about."""


class Doubts:
    def __init__(
        self,
        intent: Intent,
        old: Sequence[Line],
        new: Sequence[Line],
        runs: Sequence[Run],
        outline: Outline,
    ) -> None:
        self._intent, self._runs, self._outline = intent, runs, outline
        self._parts = [[*parts_of(run)] for run in runs]
        self._removal = Removal(intent, old, self._parts)
        self._last_code = max((line.number for line in new if line.code), default=len(new))
        dropped = (part.old for parts in self._parts for part in parts if not part.new)
        self._dropped = {squeezed([line]) for lines in dropped for line in lines}

    def verdicts(self) -> list[list[Verdict]]:
        """For each run, its parts with their doubts."""
        found = [self._run(*each) for each in zip(self._runs, self._parts, strict=True)]
        added = Counter[str]()
        for part, doubt in (verdict for run in found for verdict in run):
            added += Counter() if doubt else _spelled(part.new) - _spelled(part.old)
        for run in found:
            for at, (part, doubt) in enumerate(run):
                is_drop = part.old and not part.new
                if doubt and is_drop and _spelled(part.old) <= added:  # It has only moved.
                    run[at], added = (part, None), added - _spelled(part.old)
        return found

    def _run(self, run: Run, parts: Sequence[Change]) -> list[Verdict]:
        intent = self._intent
        if all(squeezed(run.old, code) == squeezed(run.new, code) for code in (False, True)):
            return [(run, None if intent.about_layout and intent.is_open else LAYOUT)]
        doubts = [self._part(part, run) for part in parts]
        real = [p for p, doubt in zip(parts, doubts, strict=True) if not doubt and p.has_code]
        for at, part in [*enumerate(parts)] * 2:  # One statement may draw another after it.
            if doubts[at] == DROPS and self._has_replacement(part, real):
                doubts[at], real = None, [*real, part]
        found = [*zip(parts, doubts, strict=True)]

        # The code of a run stands or falls together, but for plain drops and separate guards.
        moved = [part for part, doubt in found if doubt == LAYOUT]
        spoilt = [part for part, doubt in found if doubt]
        excused: set[str | None] = {None} if moved else {None, DROPS}
        if intent.about_layout or all(_follows(part, real, intent.is_open) for part in moved):
            excused.add(LAYOUT)

        def is_tied(part: Change, doubt: str | None) -> bool:
            is_apart = not (intent.is_open or moved or doubt) and _stands_alone(part, spoilt)
            return doubt == LAYOUT or (part.has_code and not is_apart)

        fault = next((d for part, d in found if is_tied(part, d) and d not in excused), None)
        return [
            (part, (fault or (None if d == LAYOUT else d)) if is_tied(part, d) else d)
            for part, d in found
        ]

    def _part(self, part: Change, run: Run) -> str | None:
        intent = self._intent
        if [line.text for line in part.old] == [line.text for line in part.new]:
            return LAYOUT
        if self._removal.covers(part):
            return None
        if not part.new:
            return DROPS
        if _brings_nothing(run.old, part.new):
            source = tokens(part.old if part.has_code else run.old)
            lost = (Counter(tokens(run.old)) - Counter(tokens(run.new))).keys() & source
            if part.old and len(squeezed(part.new)) > len(squeezed(part.old)):
                return JOINS
            if not lost:
                return LAYOUT
            # "Make it 1" may shorten 10.
            changed = stems(" ".join({*tokens(part.new)} - {*tokens(run.old)} or lost))
            return None if intent.is_open and changed and changed <= intent.words else CUTS
        rows = [line.number for line in part.old] or [run.old_rows.start - 1, run.old_rows.start]
        if self._outline.aside.issuperset(rows):
            return UNASKED
        if any(line.number in self._outline.repeats for line in part.new):
            return REPEATS
        if any(self._is_of_kind(part, kind) for kind in intent.kinds):
            return None
        if not intent.is_open:
            return UNASKED
        return self._replacement(part) if part.old else None

    def _replacement(self, part: Change) -> str | None:
        """For an instruction of no known kind: whether new lines can stand for the old ones."""
        intent, old, new = self._intent, self._outline.old_heads, self._outline.new_heads
        was_head, is_head = (side[-1].end > side[-1].number + 1 for side in (part.old, part.new))
        names = _names(part.old)
        is_other = len(names & _names(part.new)) < len(names) / 2
        is_empty = all(_PLACEHOLDER.fullmatch(line.code) for line in part.old)
        if is_other and not is_empty and (intent.only_adds or (is_head and not was_head)):
            return DISPLACES
        fewer = sum(n.number in old for n in part.old) > sum(n.number in new for n in part.new)
        shrinks = fewer or len(part.new) <= len(part.old) / 2
        has_block = any(line.end > line.number + 1 for line in part.old)
        may_shrink = intent.shortens or (intent.recasts and has_block and not fewer)
        return SHRINKS if shrinks and not may_shrink else None

    def _is_of_kind(self, part: Change, kind: Kind) -> bool:
        old, new = tokens(part.old), tokens(part.new)
        gained = Counter(new) - Counter(old)
        same_code = [n.code for n in part.old if n.code] == [n.code for n in part.new if n.code]
        only_adds = is_subsequence(old, new)
        only_adds |= all(_PLACEHOLDER.fullmatch(line.code) for line in part.old)
        if kind is Kind.TYPOS:
            steps = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
            words = (("".join(old[a:i]), "".join(new[b:j])) for _, a, i, b, j in steps)
            return all(difflib.SequenceMatcher(None, *pair).ratio() > 0.5 for pair in words)
        if kind in (Kind.COMMENTS, Kind.NEW_COMMENTS):
            dangles = not part.old and part.new[0].number > self._last_code
            return same_code and (kind is Kind.COMMENTS or (only_adds and not dangles))
        moves = any(squeezed([line]) in self._dropped for line in part.new if len(line.code) > 8)
        if kind is Kind.GUARD and not part.old and new in (["}"], ["end"], ["fi"]):
            return True
        signs = {Kind.GUARD: _GUARDING, Kind.TYPE_HINTS: _HINTING}.get(kind, set())
        is_import = bool(part.new) and "import" in new
        fits = bool(part.old) or is_import or (kind is Kind.GUARD and bool(signs & {*new[:2]}))
        return only_adds and fits and not (same_code or moves) and bool(signs & gained.keys())

    def _has_replacement(self, dropped: Change, changes: Sequence[Change]) -> bool:
        """Whether the changes beside a dropped statement have taken over its work."""
        new = [line for change in changes for line in change.new]
        if not (new and self._intent.is_open and dropped.has_code):
            return False
        if dropped.old[0].indent < min(line.indent for line in new):
            return False
        names = _names(dropped.old)
        gained = _names(new) - _names(line for change in changes for line in change.old)
        lost = _names(line for change in changes for line in change.old) - _names(new)
        if len(names & gained) > len(names) / 2:
            return True
        is_block = len(dropped.old) > 1
        if self._intent.shortens or (self._intent.recasts and is_block):
            return bool(names & (gained | lost))
        return self._intent.recasts and bool(names & lost) and names <= lost | gained


def _follows(layout: Change, changes: Sequence[Change], may_wrap: bool) -> bool:
    """Whether the changes call for a new layout: they add or remove a block around the line."""
    if not (layout.old and layout.new) or squeezed(layout.old) != squeezed(layout.new):
        return may_wrap and bool(changes)  # It is a piece of a statement that was wrapped anew.
    blocks = (change for change in changes if tokens(change.old)[:1] != tokens(change.new)[:1])
    return layout.old[0].text == layout.new[0].text or any(
        head.number < line.number < head.end
        for block in blocks
        for heads, line in ((block.old, layout.old[0]), (block.new, layout.new[0]))
        for head in heads
    )


def _stands_alone(part: Change, others: Sequence[Change]) -> bool:
    """Whether `part` adds a whole `if` statement, which needs no name that the others bring in."""
    if part.old or tokens(part.new)[:1] != ["if"] or part.new[0].end != part.new[-1].number + 1:
        return False
    brought = {name for other in others for name in _names(other.new) - _names(other.old)}
    known = {name for other in others for name in _names(other.old)}
    return len(part.new) > 1 and not (brought - known) & _names(part.new)


def _brings_nothing(old: Sequence[Line], new: Sequence[Line]) -> bool:
    """Whether `new` is made of nothing but the beginnings of lines of `old`, in their order."""
    text, ends = squeezed(new), {0}
    for line in (squeezed([line]) for line in old):
        shared = {at: commonprefix([line, text[at : at + len(line)]]) for at in ends}  # noqa: RUF071
        ends = {at + count for at in ends for count in range(len(shared[at]) + 1)}
    return len(text) in ends


def _spelled(lines: Iterable[Line]) -> Counter[str]:
    return Counter(squeezed([line]) for line in lines)


def _names(lines: Iterable[Line]) -> set[str]:
    return {name for line in lines for name in re.findall(r"[^\W\d]\w*", line.code)}
