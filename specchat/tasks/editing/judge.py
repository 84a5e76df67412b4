"""Holds back the hunks of a model's rewrite that its instruction did not ask for.

Nothing is repaired: each hunk is the model's text or the original's.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from specchat.tasks.editing.alignment import Run, changed_runs, squeezed, tokens
from specchat.tasks.editing.doubts import Doubts, Outline, Verdict
from specchat.tasks.editing.instruction import Intent, Kind, unconcerned
from specchat.tasks.editing.rewrite import Hunk, Rewrite
from specchat.tasks.syntax.definitions import definitions
from specchat.tasks.syntax.lines import Line, source_lines

_FEW_WORDS = 8  # A shorter text has too little in it to tell a fragment by.


def judge(name: str, old: str, new: str, instruction: str, rows: slice) -> Rewrite:
    """The texts differ only within `rows`, whose end counts back from theirs."""
    before, after = source_lines(name, old), source_lines(name, new)
    defined = definitions(name, old)
    intent = Intent.of(instruction, defined)
    now = definitions(name, new)
    heads = {d.first - 1 for d in defined}, {d.first - 1 for d in now}
    # A model that is shown a part of a file may write its own version of what that part calls.
    shown = range(len(before))[rows]
    unseen = {(d.name, before[d.first - 1].indent) for d in defined if d.first - 1 not in shown}
    unseen -= {(d.name, before[d.first - 1].indent) for d in defined if d.first - 1 in shown}
    repeats = {d.first - 1 for d in now if (d.name, after[d.first - 1].indent) in unseen}
    outline = Outline(*heads, repeats, unconcerned(instruction, defined, old.split("\n")))
    runs = [*changed_runs(before[rows], after[rows], rows.start)]
    verdicts = Doubts(intent, before[rows], after[rows], runs, outline).verdicts()
    hunks = [hunk for each in zip(runs, verdicts, strict=True) for hunk in _hunks(*each, after)]

    harm = None if Kind.REMOVAL in intent.kinds else _fragment(before[rows], after[rows], *heads)
    if harm:  # It is shown for what it is.
        return Rewrite(name, old, hunks, harm).whole()
    rewrite = Rewrite(name, old, hunks)
    # Half of a change could turn code into a comment, or a docstring into code.
    known = {(line.text, line.code) for line in (*before, *after)}
    mixed = source_lines(name, rewrite.new_text) if rewrite.held_back else ()
    if any((line.text, line.code) not in known for line in mixed):
        return replace(rewrite, harm="mixes changes that were asked for with others")
    return rewrite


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
    if len(before) >= _FEW_WORDS and len(squeezed(new)) < len(squeezed(old)) / 2:
        kept = (Counter(pairwise(before)) & Counter(pairwise(after))).total() / (len(before) - 1)
        if kept < 0.25:
            return f"drops most of the text, and keeps only {kept:.0%} of it"
    # A docstring can be longer than the function that it has replaced.
    had = sum(line.number in old_heads for line in old)
    if had and not any(line.number in new_heads for line in new):
        return f"drops {'every' if had > 1 else 'the'} definition"
    return None
