"""A proposed change to a text, as hunks that can each be taken or left."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from specchat.tasks.syntax.parsing import syntax_broken


@dataclass(frozen=True)
class Hunk:
    start: int
    end: int
    """The old lines that it replaces, as a slice."""
    lines: Sequence[str]
    doubt: str | None = None
    """Why it is held back, in words that follow "a change that"."""


@dataclass(frozen=True)
class Rewrite:
    name: str
    old: str
    hunks: Sequence[Hunk]
    harm: str | None = None
    """Why none of it should be written, in words that follow "The rewrite"."""

    def with_hunks(self, taken: Iterable[Hunk]) -> str:
        rows = self.old.split("\n")
        for hunk in reversed([*taken]):
            rows[hunk.start : hunk.end] = hunk.lines
        return "\n".join(rows)

    def whole(self) -> "Rewrite":
        """The same, with no hunk held back."""
        return replace(self, hunks=[replace(hunk, doubt=None) for hunk in self.hunks])

    @cached_property
    def new_text(self) -> str:
        """With the original's lines in the place of each hunk that is held back."""
        return self.with_hunks(hunk for hunk in self.hunks if not hunk.doubt)

    @cached_property
    def syntax_broken(self) -> str | None:
        return syntax_broken(self.name, self.old, self.new_text)

    @property
    def held_back(self) -> list[str]:
        """A sentence for each reason."""
        places = defaultdict(list)
        for hunk in self.hunks:
            if hunk.doubt:
                first, last = hunk.start + 1, hunk.end
                places[hunk.doubt].append(f"{first} to {last}" if last > first else str(first))
        return [
            f"Kept the original at line{'s' * (not ''.join(at).isdigit() or len(at) > 1)} "
            f"{', '.join(at)}: the model's change {doubt}."
            for doubt, at in places.items()
        ]
