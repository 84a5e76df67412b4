"""The reasons not to write a rewrite unasked. They go by its structure, and never by its intent.

Each reason is in words that follow "The rewrite".
"""

import builtins
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from specchat.tasks.editing.losses import losses
from specchat.tasks.editing.rewrite import Rewrite
from specchat.tasks.syntax.definitions import definitions
from specchat.tasks.syntax.names import names_in
from specchat.tasks.syntax.parsing import language_of
from specchat.tasks.syntax.scopes import uses_in


def lost_text(rewrites: Sequence[Rewrite], instruction: str) -> Iterator[str]:
    if names := _lost_definitions(rewrites):
        yield f"drops the definition of {_few(names)}"
    found = [*losses(rewrites, instruction)]
    for rewrite in rewrites:
        own = [loss for loss in found if loss.rewrite is rewrite]
        remarks = [row for loss in own if loss.for_remark for row in loss.rows]
        if remarks:
            yield f"has a remark in the place of {_lines(remarks)} of {rewrite.name}"
        dropped = {row for loss in own for row in loss.rows} - _free_rows(rewrite) - {*remarks}
        if dropped:
            yield f"drops text from {_lines(sorted(dropped))} of {rewrite.name}"


def _lost_definitions(rewrites: Sequence[Rewrite]) -> list[str]:
    """A new definition may stand for an old one, under whatever name and in whichever file."""
    old = Counter(d.path for r in rewrites for d in definitions(r.name, r.old))
    new = Counter(d.path for r in rewrites for d in definitions(r.name, r.new))
    return [".".join(path) for path in old - new] if new.total() < old.total() else []


def broken_names(rewrites: Sequence[Rewrite]) -> Iterator[str]:
    modules = {Path(rewrite.name).stem for rewrite in rewrites}
    before = [names_in(rewrite.name, rewrite.old, modules) for rewrite in rewrites]
    after = [names_in(rewrite.name, rewrite.new, modules) for rewrite in rewrites]
    gone = set().union(*(n.declared for n in before)) - set().union(*(n.declared for n in after))
    for rewrite, old, new in zip(rewrites, before, after, strict=True):
        own = {*(old.declared - new.declared - {*old.imported}), *gone}
        missing = {name: row for name, row in new.used.items() if name in own}
        missing |= {name: row for name, row in new.imported.items() if name in gone}
        for name, row in (missing | _newly_unbound(rewrite)).items():
            yield f"leaves {name} with no definition, at its new line {row + 1} of {rewrite.name}"
        for name in _repeated(rewrite):
            yield f"defines {name} again, which {rewrite.name} has outside the edited lines"


def _free_rows(rewrite: Rewrite) -> set[int]:
    """Those that were asked about, but for a definition's head, and all of one that has gone."""
    rows, kept = set(rewrite.asked), {d.path for d in definitions(rewrite.name, rewrite.new)}
    for d in definitions(rewrite.name, rewrite.old):
        rows -= {*range(d.first - 1, d.head if d.path in kept else d.last)}
    return rows


def _newly_unbound(rewrite: Rewrite) -> dict[str, int]:
    """Python's scopes tell that exactly. A name that is new may come from `import *`."""
    if language_of(rewrite.name, rewrite.old) != "Python":
        return {}
    old, new = uses_in(rewrite.old), uses_in(rewrite.new)
    if old is None or new is None:
        return {}
    known = {*dir(builtins), "__file__", *(use.name for use in old if not use.home)}
    if any(use.name == "*" for use in new):
        known |= {use.name for use in new} - {use.name for use in old}
    return {u.name: u.row for u in reversed(new) if not u.home and u.name not in known}


def _repeated(rewrite: Rewrite) -> set[str]:
    """A model that is shown a part of a file may write its own version of what that part calls."""
    old, new = (definitions(rewrite.name, text) for text in (rewrite.old, rewrite.new))
    had, has = ([d.path for d in side] for side in (old, new))
    unseen = (d for d in old if d.head - 1 not in rewrite.shown)
    return {d.name for d in unseen if has.count(d.path) > had.count(d.path)}


def _lines(rows: Sequence[int]) -> str:
    runs = [
        [row + 1 for _, row in run] for _, run in groupby(enumerate(rows), lambda p: p[1] - p[0])
    ]
    places = [f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs]
    return f"line{'s' * (len(rows) > 1)} {_few(places)}"


def _few(items: Sequence[str]) -> str:
    return ", ".join(items[:6]) + " and others" * bool(items[6:])
