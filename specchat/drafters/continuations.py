"""The ways in which a draft model may go on from text that ends inside one of its own tokens."""

import bisect
from dataclasses import dataclass

import numpy as np

from specchat.decoding.contracts import Feed
from specchat.decoding.tokens import Logits, Scores, Tokens, as_tokens, joined, shared_prefix
from specchat.text.tokenizer import Tokenizer

_MOST, _LEAST_SHARE = 12, 0.02  # Of the tokens that are weighed: how many, and against the best.
_HEALED = 3  # Tokens at the end that a longer one may replace.
_KEPT_ROWS = 16


@dataclass(frozen=True)
class Continuation:
    text: bytes
    chance: float
    token: int
    replaces: int = 0
    """How many tokens at the end give way to `token`, which begins with their text."""

    def after(self, sequence: Tokens) -> Tokens:
        return joined(sequence[: len(sequence) - self.replaces], [self.token])


class Continuations:
    """It keeps each slot's latest rows of logits, so that healing seldom needs a wider pass."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._pieces, self._ordered = tokenizer.pieces, sorted(tokenizer.ids)
        self._ordered_ids = np.array([tokenizer.ids[piece] for piece in self._ordered])
        self._read: dict[int, Tokens] = {}
        self._rows: dict[int, dict[int, Logits]] = {}  # By slot, and by the tokens before the row.

    def feed(self, sequence: Tokens, slot: int) -> Feed:
        """What must be scored for `after`."""
        shared = shared_prefix(self._read.get(slot, as_tokens()), sequence)
        kept = range(len(sequence) - _KEPT_ROWS, shared + 1)
        rows = self._rows[slot] = {n: r for n, r in self._rows.get(slot, {}).items() if n in kept}
        self._read[slot] = sequence
        has_previous = len(sequence) - 1 in rows or len(sequence) == 1
        return Feed(sequence, slot=slot, rows=1 if has_previous else 2)

    def forget(self, slot: int) -> None:
        self._read.pop(slot, None)
        self._rows.pop(slot, None)

    def after(self, feed: Feed, scores: Scores, heal: bool) -> list[Continuation]:
        """With `heal`, also the longer tokens that could have stood in place of the last few."""
        assert not isinstance(scores, list)
        sequence, rows, end = feed.tokens, self._rows[feed.slot], len(feed.tokens)
        rows.update(enumerate(scores.copy(), end + 1 - len(scores)))
        found, kept = [], 1.0
        for at in (at for at in range(end - _HEALED * heal, end) if at in rows):
            written = b"".join(self._pieces[token] for token in sequence[at:])
            first = bisect.bisect_right(self._ordered, written)
            last = bisect.bisect_left(self._ordered, written + b"\xff", first)
            if written and first < last:
                tokens = np.append(self._ordered_ids[first:last], sequence[at])
                chances = _shares(rows[at][tokens])
                for n in _likeliest(chances[:-1], _LEAST_SHARE * chances.max()):
                    token, chance = int(tokens[n]), kept * float(chances[n])
                    text = self._pieces[token][len(written) :]
                    found.append(Continuation(text, chance, token, end - at))
                kept *= max(float(chances[-1]), 1e-9)
        near = np.flatnonzero(rows[end] >= rows[end].max() + np.float32(np.log(_LEAST_SHARE)))
        chances = _shares(rows[end][near])
        return found + [
            Continuation(self._pieces[near[n]], kept * float(chances[n]), int(near[n]))
            for n in _likeliest(chances, 0)
        ]


def _shares(logits: Logits) -> Logits:
    weights = np.exp(logits - logits.max(initial=-np.inf))
    shares: Logits = weights / weights.sum()
    return shares


def _likeliest(chances: Logits, floor: float) -> list[int]:
    above = np.flatnonzero(chances > floor)
    best: list[int] = above[np.argsort(-chances[above])[:_MOST]].tolist()
    return best
