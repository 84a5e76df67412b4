"""A proposed change to one file, as hunks that a person can take or leave."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property


@dataclass(frozen=True)
class Hunk:
    old: range
    new: range
    """Rows, counted from 0."""


@dataclass(frozen=True)
class Rewrite:
    name: str
    old: str
    new: str
    shown: frozenset[int] = frozenset()
    """The old rows that the model was given."""
    asked: frozenset[int] = frozenset()
    """Those of them that it may delete: the insides of `--lines`, or of a named definition."""

    @cached_property
    def hunks(self) -> list[Hunk]:
        return hunks_between(self.old.split("\n"), self.new.split("\n"))

    def with_hunks(self, taken: Iterable[Hunk]) -> "Rewrite":
        rows, new = self.old.split("\n"), self.new.split("\n")
        for hunk in reversed([*taken]):
            rows[hunk.old.start : hunk.old.stop] = new[hunk.new.start : hunk.new.stop]
        return replace(self, new="\n".join(rows))


def hunks_between(old: Sequence[str], new: Sequence[str]) -> list[Hunk]:
    steps = difflib.SequenceMatcher(None, old, new).get_opcodes()
    return [Hunk(range(a, i), range(b, j)) for kind, a, i, b, j in steps if kind != "equal"]
