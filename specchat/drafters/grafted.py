"""Guesses from a tuned draft, whose vocabulary is a part of the target's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from specchat.decoding.contracts import Ask, Context, Feed, Proposal
from specchat.decoding.tokens import Logits, Ranking, Tokens, joined
from specchat.drafters.model import ModelDrafter
from specchat.text.tokenizer import Tokenizer

_MOST_PIECES = 4  # Of a token that the draft lacks, it reads the last few.
_NONE, _UNKNOWN = -1, -2


class Graft:
    """The draft's token number n stands for the target's `tokens[n]`."""

    def __init__(self, tokens: Tokens, target: Tokenizer) -> None:
        self.tokens, self._target = tokens, target
        self.own = np.full(len(target.pieces), _NONE, np.int32)
        """For each token of the target's: the draft's number for it, or -1."""
        self.own[tokens] = np.arange(len(tokens))
        self._pieces = np.full((len(target.pieces), _MOST_PIECES), _NONE, np.int32)
        self._pieces[:, 0] = np.where(self.own == _NONE, _UNKNOWN, self.own)

    def read(self, tokens: Tokens) -> tuple[Tokens, Tokens]:
        """The draft's tokens for these, and how many stand for each."""
        for token in {*tokens[self._pieces[tokens, 0] == _UNKNOWN].tolist()}:
            pieces = self._split(self._target.pieces[token])[-_MOST_PIECES:] or [0]
            self._pieces[token, : len(pieces)] = pieces
        rows = self._pieces[tokens]
        return rows[rows >= 0], (rows >= 0).sum(axis=1)

    def _split(self, text: bytes) -> list[int]:
        for size in range(len(text), 0, -1):
            if (token := self._target.ids.get(text[:size])) is not None and self.own[token] >= 0:
                return [int(self.own[token]), *self._split(text[size:])]
        return self._split(text[1:]) if text else []


class GraftedDrafter(ModelDrafter):
    def __init__(self, name: str, context: Context, weight: float, graft: Graft) -> None:
        super().__init__(name, context, weight, len(graft.own))
        self._graft, self._logits = graft, np.full(len(graft.own), -np.inf, np.float32)

    def translate(self, tokens: Tokens, path: Sequence[int], slot: int) -> Tokens:
        return self._graft.read(joined(tokens, path))[0]

    def _feed(self, ask: Ask, sharing: int) -> Feed:
        """The noise goes by the target's ids, so the draft's device cannot draw."""
        return replace(super()._feed(ask, sharing), sampler=None)

    def _proposal(self, ask: Ask, logits: Logits | Ranking) -> Proposal:
        self._logits[self._graft.tokens] = logits[: len(self._graft.tokens)]
        return super()._proposal(ask, self._logits)
