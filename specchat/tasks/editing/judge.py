"""Holds back the hunks of a model's rewrite that its instruction did not ask for.

Nothing is repaired: each hunk is the model's text or the original's.
"""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from os.path import commonprefix

from specchat.tasks.editing.alignment import Change, Run, changed_runs, parts_of, tokens
from specchat.tasks.editing.instruction import Intent, Kind, stems
from specchat.tasks.editing.removal import Removal
from specchat.tasks.editing.rewrite import Hunk, Rewrite
from specchat.tasks.syntax.definitions import definitions
from specchat.tasks.syntax.lines import Line, source_lines

DROPS = "drops lines, with nothing in their place"
SHRINKS = "puts little in the place of much"
CUTS = "cuts a line short"
JOINS = "joins lines"
UNASKED = "is not what was asked for"
LAYOUT = "is only one of layout"
_FEW_WORDS = 8  # A shorter text has too little in it to tell a fragment by.
_GUARDING = {
    "if",
    "unless",
    "?",
    "else",
    "or",
    "raise",
    "throw",
    "return",
    "import",
    "include",
    "exit",
}
_HINTING = {":", ">", "import"}
_PLACEHOLDER = re.compile(r"\s*(?:pass|\.\.\.)")

Verdict = tuple[Change, str | None]


def judge(name: str, old: str, new: str, instruction: str, rows: slice = slice(0, None)) -> Rewrite:
    """The texts differ only within `rows`, whose end counts back from theirs."""
    before, after = source_lines(name, old), source_lines(name, new)
    defined = definitions(name, old)
    intent = Intent.of(instruction, defined)
    heads = {d.first - 1 for d in defined}, {d.first - 1 for d in definitions(name, new)}
    runs = [*changed_runs(before[rows], after[rows], rows.start)]
    verdicts = _Judge(intent, before[rows], after[rows], runs, *heads).verdicts()
    hunks = [hunk for each in zip(runs, verdicts, strict=True) for hunk in _hunks(*each, after)]

    harm = None if Kind.REMOVAL in intent.kinds else _fragment(before[rows], after[rows], *heads)
    if harm:  # It is shown for what it is.
        return Rewrite(name, old, [replace(hunk, doubt=None) for hunk in hunks], harm)
    rewrite = Rewrite(name, old, hunks)
    # Half of a change could turn code into a comment, or a docstring into code.
    known = {(line.text, line.code) for line in (*before, *after)}
    mixed = source_lines(name, rewrite.new_text) if rewrite.held_back else ()
    if any((line.text, line.code) not in known for line in mixed):
        return replace(rewrite, harm="mixes changes that were asked for with others")
    return rewrite


class _Judge:
    def __init__(
        self,
        intent: Intent,
        old: Sequence[Line],
        new: Sequence[Line],
        runs: Sequence[Run],
        old_heads: set[int],
        new_heads: set[int],
    ) -> None:
        """The heads are the lines on which definitions start."""
        self._intent, self._runs, self._heads = intent, runs, (old_heads, new_heads)
        self._parts = [[*parts_of(run)] for run in runs]
        self._removal = Removal(intent, old, self._parts)
        self._last_code = max((line.number for line in new if line.code), default=len(new))
        dropped = (part.old for parts in self._parts for part in parts if not part.new)
        self._dropped = {_squeezed([line]) for lines in dropped for line in lines}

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
        if _squeezed(run.old, code=True) == _squeezed(run.new, code=True) and (
            _squeezed(run.old) == _squeezed(run.new)
        ):
            return [(run, None if intent.about_layout and intent.is_open else LAYOUT)]
        doubts = [self._part(part, run) for part in parts]
        real = [p for p, doubt in zip(parts, doubts, strict=True) if not doubt and p.has_code]
        for at, part in [*enumerate(parts)] * 2:  # One statement may draw another after it.
            if doubts[at] == DROPS and self._has_replacement(part, real):
                doubts[at], real = None, [*real, part]
        # The code of a run stands or falls together, but for lines that were only dropped.
        tied = [doubt == LAYOUT or part.has_code for part, doubt in zip(parts, doubts, strict=True)]
        may_indent = real and (intent.is_open or intent.kinds & {Kind.GUARD, Kind.REMOVAL})
        excused = {LAYOUT if may_indent else None, None if LAYOUT in doubts else DROPS, None}
        if not intent.is_open:
            spoilt = [part for part, doubt in zip(parts, doubts, strict=True) if doubt]
            for at, part in enumerate(parts):
                tied[at] &= bool(doubts[at]) or not _is_guard_apart_from(spoilt, part)
        fault = next((d for d, t in zip(doubts, tied, strict=True) if t and d not in excused), None)
        return [
            (part, (fault or (None if doubt == LAYOUT else doubt)) if is_tied else doubt)
            for part, doubt, is_tied in zip(parts, doubts, tied, strict=True)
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
            if part.old and len(_squeezed(part.new)) > len(_squeezed(part.old)):
                return JOINS
            if not lost:
                return LAYOUT
            # "Make it 1" may shorten 10.
            changed = stems(" ".join({*tokens(part.new)} - {*tokens(run.old)} or lost))
            return None if intent.is_open and changed and changed <= intent.words else CUTS
        if any(self._is_of_kind(part, kind) for kind in intent.kinds):
            return None
        if not intent.is_open:
            return UNASKED
        old, new = self._heads
        fewer = sum(n.number in old for n in part.old) > sum(n.number in new for n in part.new)
        shrinks = fewer or len(part.new) < len(part.old) / 2
        return SHRINKS if shrinks and not intent.may_shrink else None

    def _is_of_kind(self, part: Change, kind: Kind) -> bool:
        old, new = tokens(part.old), tokens(part.new)
        gained = Counter(new) - Counter(old)
        same_code = [n.code for n in part.old if n.code] == [n.code for n in part.new if n.code]
        rest = iter(new)
        only_adds = all(token in rest for token in old)
        only_adds |= all(_PLACEHOLDER.fullmatch(line.code) for line in part.old)
        if kind is Kind.TYPOS:
            steps = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
            words = (("".join(old[a:i]), "".join(new[b:j])) for _, a, i, b, j in steps)
            return all(difflib.SequenceMatcher(None, *pair).ratio() > 0.5 for pair in words)
        if kind in (Kind.COMMENTS, Kind.NEW_COMMENTS):
            dangles = not part.old and part.new[0].number > self._last_code
            return same_code and (kind is Kind.COMMENTS or (only_adds and not dangles))
        moves = any(_squeezed([line]) in self._dropped for line in part.new if len(line.code) > 8)
        if kind is Kind.GUARD and not part.old and new in (["}"], ["end"], ["fi"]):
            return True
        signs = {Kind.GUARD: _GUARDING, Kind.TYPE_HINTS: _HINTING}.get(kind, set())
        is_import = bool(part.new) and "import" in new
        fits = kind is Kind.GUARD or bool(part.old) or is_import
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
        if self._intent.may_shrink:
            return bool(names & (gained | lost))
        return len(names & gained) > len(names) / 2


def _is_guard_apart_from(others: Sequence[Change], part: Change) -> bool:
    """Whether `part` adds a whole `if` statement, which needs no name that the others bring in."""
    if part.old or tokens(part.new)[:1] != ["if"] or part.new[0].end != part.new[-1].number + 1:
        return False
    brought = {name for other in others for name in _names(other.new) - _names(other.old)}
    known = {name for other in others for name in _names(other.old)}
    return len(part.new) > 1 and not (brought - known) & _names(part.new)


def _hunks(run: Run, verdicts: Sequence[Verdict], new: Sequence[Line]) -> Iterator[Hunk]:
    """Neighbours with one verdict make one hunk. Blank lines go with what follows them."""
    groups = [(doubt, [*group]) for doubt, group in groupby(verdicts, lambda verdict: verdict[1])]
    a, b = run.old_rows.start, run.new_rows.start
    for count, (doubt, group) in enumerate(groups, 1):
        i = max([a, *(line.number + 1 for part, _ in group for line in part.old)])
        j = max([b, *(line.number + 1 for part, _ in group for line in part.new)])
        if count == len(groups):
            i, j = run.old_rows.stop, run.new_rows.stop
        yield Hunk(a, i, [line.text for line in new[b:j]], doubt)
        a, b = i, j


def _fragment(
    old: Sequence[Line], new: Sequence[Line], old_heads: set[int], new_heads: set[int]
) -> str | None:
    """Why `new` looks like a fragment or a remark in the place of `old`, if it does.

    A translation keeps few words, and a deletion much less text. Neither does both.
    """
    before, after = ([word for word in tokens(side) if word[0].isalnum()] for side in (old, new))
    if len(before) >= _FEW_WORDS and len(_squeezed(new)) < len(_squeezed(old)) / 2:
        kept = (Counter(pairwise(before)) & Counter(pairwise(after))).total() / (len(before) - 1)
        if kept < 0.25:
            return f"drops most of the text, and keeps only {kept:.0%} of it"
    # A docstring can be longer than the function that it has replaced.
    had = sum(line.number in old_heads for line in old)
    if had and not any(line.number in new_heads for line in new):
        return f"drops {'every' if had > 1 else 'the'} definition"
    return None


def _brings_nothing(old: Sequence[Line], new: Sequence[Line]) -> bool:
    """Whether `new` is made of nothing but the beginnings of lines of `old`, in their order."""
    text, ends = _squeezed(new), {0}
    for line in (_squeezed([line]) for line in old):
        shared = {at: commonprefix([line, text[at : at + len(line)]]) for at in ends}  # noqa: RUF071
        ends = {at + count for at in ends for count in range(len(shared[at]) + 1)}
    return len(text) in ends


def _squeezed(lines: Iterable[Line], code: bool = False) -> str:
    return "".join("".join((line.code if code else line.text).split()) for line in lines)


def _spelled(lines: Iterable[Line]) -> Counter[str]:
    return Counter(_squeezed([line]) for line in lines)


def _names(lines: Iterable[Line]) -> set[str]:
    return {name for line in lines for name in re.findall(r"[^\W\d]\w*", line.code)}
