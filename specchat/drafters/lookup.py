"""Guesses that the text will go on as it did the last time that it ended this way."""

import bisect
from collections import defaultdict
from collections.abc import Sequence

from specchat.decoding.contracts import Ask, Guess, Proposal
from specchat.decoding.tokens import Tokens, as_tokens, shared_prefix

_GRAMS = (8, 3, 2, 1)  # Indexed lengths, longest first. A match is then extended backwards.
_LONGEST = 64
_CANDIDATES = 6
_ANCHOR = 6  # A match this long marks the place that is being copied from.
_NEARBY = 48  # After a change, copying is expected to resume within this many tokens.
_CHANGED_AGAIN = 0.55
_STEADY = 0.965  # The chance that an edit leaves any one token alone.
_BREAK = -1  # Stands between the reference and the sequence.

# Match lengths that share a record, with the chance to assume of each at first.
_CLASSES = (0, 1, 2, 3, 4, 6, 8, 12, 20, 32, 64)
_PRIORS = (0.15, 0.17, 0.36, 0.52, 0.62, 0.72, 0.8, 0.87, 0.92, 0.95, 0.975)


def match_class(length: int) -> tuple[int, float]:
    """The length under which a match of `length` tokens is filed, and its prior."""
    rank = bisect.bisect_right(_CLASSES, length) - 1
    return _CLASSES[rank], _PRIORS[rank]


class LookupDrafter:
    name = "lookup"
    weight = 0.0

    def __init__(self) -> None:
        self._indexes: dict[int, _Index] = defaultdict(_Index)

    def backlog(self, ask: Ask) -> int:
        return 0

    def propose(self, asks: Sequence[Ask]) -> list[Proposal]:
        return [self._propose(ask) for ask in asks]

    def forget(self, slot: int) -> None:
        self._indexes.pop(slot, None)

    def _propose(self, ask: Ask) -> Proposal:
        index = self._indexes[ask.slot]
        index.update(ask.reference, ask.sources, ask.tokens, ask.sampler.origin)
        match = index.match(ask.path)
        if match is None:
            return Proposal()
        at, length, kind = match
        chain = []
        for offset, token in enumerate(index.text[at : at + min(ask.limit, 8 + 4 * length)]):
            if token == _BREAK:
                break
            if token in index.changes:  # As in a renaming: it will probably change again.
                chain.append(Guess(index.changes[token], self.name, "changed", _CHANGED_AGAIN))
                break
            matched, prior = match_class(length + offset)
            if kind == "resumed":
                prior += 0.3 * (1 - prior) if length + offset else 0
            elif kind == "contested":
                prior *= 0.7
            evidence = f"{matched} {kind}"
            if ask.reference:  # The reply is expected to be a copy.
                evidence = f"{evidence} expected"
                prior = max(prior, min(prior * (2 - prior), _STEADY))
            chain.append(Guess(token, self.name, evidence, prior))
            if kind == "contested" or length + offset + 1 >= _ANCHOR:
                kind = "alone"
        return Proposal(chain)


class _Index:
    """Where each n-gram of the text ends. Adding or removing a token takes constant time."""

    def __init__(self) -> None:
        self.text: list[int] = []
        self.changes: dict[int, int] = {}
        """Tokens at which this reply left a copy of its reference, and what it wrote instead."""
        self._copying: int | None = None  # Where the next token is expected to come from.
        self._ends: dict[tuple[int, ...], list[int]] = {}
        self._reference: Sequence[int] = ()
        self._sources: Sequence[int] = ()
        self._offset = 0  # Where the sequence starts in `text`.
        self._tokens: Tokens = as_tokens()
        self._origin = -1
        self._place: tuple[int, int] | None = None  # The last long match, and the length then.

    def update(
        self, reference: Sequence[int], sources: Sequence[int], tokens: Tokens, origin: int
    ) -> None:
        if (reference, sources) != (self._reference, self._sources):
            self._truncate(0)
            for text in filter(None, (reference, sources)):
                self._extend([*text, _BREAK])
            self._offset, self._tokens = len(self.text), as_tokens()
        self._reference, self._sources = reference, sources
        keep = shared_prefix(self._tokens, tokens)
        if keep < len(self._tokens) or origin != self._origin or not keep:
            self._place = (0, self._offset + origin) if reference else None
            self.changes, self._copying = {}, None
        self._truncate(self._offset + keep)
        self._extend(new := tokens[keep:].tolist())
        self._note_changes(new)
        self._tokens, self._origin = tokens.copy(), origin

    def match(self, path: Sequence[int]) -> tuple[int, int, str] | None:
        """Where to copy from after `path`, how many tokens match there, and how sure that is."""
        ending = [*self.text[-_LONGEST:], *path][-_LONGEST:]
        ranked = sorted(
            ((self._matched(ending, at), at) for at in self._candidates(ending)),
            key=self._merit,
            reverse=True,
        )
        if not ranked:
            return self._substitution(len(path))
        length, at = ranked[0]
        resumed = self._is_nearby(at) and length < _ANCHOR
        if length >= _ANCHOR and not path:
            self._place = (at, len(self.text))
            self._copying = at if self._reference else None
        if any(n >= length and self.text[other] != self.text[at] for n, other in ranked[1:]):
            return at, length, "contested"
        return at, length, "resumed" if resumed and self._is_fresh() else "alone"

    def _note_changes(self, tokens: Sequence[int]) -> None:
        for token in tokens:
            self.changes.pop(token, None)
            if self._copying is not None:
                expected = self.text[self._copying]
                self._copying = self._copying + 1 if token == expected else None
                if token != expected:
                    self.changes[expected] = token

    def _candidates(self, ending: list[int]) -> set[int]:
        """The latest ends of the longest n-gram that was seen before, and those near the place."""
        found: set[int] = set()
        for size in _GRAMS:
            ends = self._ends.get(tuple(ending[-size:]), [])
            if not found:
                found.update(ends[-_CANDIDATES:])
            if self._place:
                first = bisect.bisect_left(ends, self._place[0])
                found.update(at for at in ends[first : first + 2] if self._is_nearby(at))
        return {at for at in found if self.text[at] != _BREAK}

    def _substitution(self, ahead: int) -> tuple[int, int, str] | None:
        """With no match at all, suppose that the last tokens replaced as many in the original."""
        if self._place is None or not self._is_fresh():
            return None
        at = self._place[0] + len(self.text) - self._place[1] + ahead
        return (at, 0, "resumed") if at < len(self.text) else None

    def _merit(self, candidate: tuple[int, int]) -> tuple[float, int]:
        length, at = candidate
        if self._is_fresh() and self._is_nearby(at):
            return length + 2.5, -at
        return length, at

    def _is_nearby(self, at: int) -> bool:
        if self._place is None:
            return False
        place, then = self._place
        return place <= at <= place + len(self.text) - then + _NEARBY

    def _is_fresh(self) -> bool:
        return self._place is not None and len(self.text) - self._place[1] < _LONGEST + _NEARBY

    def _matched(self, ending: list[int], at: int) -> int:
        length, most = 0, min(len(ending), at)
        while length < most and self.text[at - 1 - length] == ending[-1 - length]:
            length += 1
        return length

    def _extend(self, tokens: Sequence[int]) -> None:
        for token in tokens:
            for gram in self._final_grams():
                self._ends.setdefault(gram, []).append(len(self.text))
            self.text.append(token)

    def _truncate(self, length: int) -> None:
        while len(self.text) > length:
            self.text.pop()
            for gram in self._final_grams():
                self._ends[gram].pop()
                if not self._ends[gram]:
                    del self._ends[gram]

    def _final_grams(self) -> list[tuple[int, ...]]:
        return [tuple(self.text[-size:]) for size in _GRAMS if size <= len(self.text)]
