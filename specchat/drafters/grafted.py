"""Guesses from a tuned draft, which reads in its own tokens and writes in the target's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from specchat.decoding.contracts import Ask, DraftContext, Feed, Proposal
from specchat.decoding.tokens import Logits, Ranking, Tokens, joined
from specchat.drafters.model import ModelDrafter


@dataclass(frozen=True)
class Graft:
    written: Tokens
    """For each row of the draft's head: the target's token that it stands for."""
    pieces: Tokens
    """For each token of the target's: a row of the draft's tokens for its text, and then -1s."""

    def read(self, tokens: Tokens) -> tuple[Tokens, Tokens]:
        """The draft's tokens for these, and how many stand for each."""
        rows = self.pieces[tokens]
        return rows[rows >= 0], (rows >= 0).sum(axis=1)


class GraftedDrafter(ModelDrafter):
    def __init__(self, name: str, context: DraftContext, weight: float, graft: Graft) -> None:
        super().__init__(name, context, weight, len(graft.pieces))
        self._graft, self._logits = graft, np.full(len(graft.pieces), -np.inf, np.float32)

    def translate(self, tokens: Tokens, path: Sequence[int], slot: int) -> Tokens:
        return self._graft.read(joined(tokens, path))[0]

    def _feed(self, ask: Ask, sharing: int) -> Feed:
        """The noise goes by the target's ids, so the draft's device cannot draw."""
        return replace(super()._feed(ask, sharing), sampler=None)

    def _proposal(self, ask: Ask, logits: Logits | Ranking) -> Proposal:
        self._logits[self._graft.written] = logits[: len(self._graft.written)]
        return super()._proposal(ask, self._logits)
