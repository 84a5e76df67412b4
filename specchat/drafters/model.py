"""Guesses from a smaller model with the target's vocabulary, or from the target's first layers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from specchat.decoding.contracts import Ask, Context, Feed, Guess, Proposal
from specchat.decoding.tokens import Tokens, joined
from specchat.drafters.window import Windows


class ModelDrafter:
    def __init__(self, name: str, context: Context, weight: float, vocabulary: int) -> None:
        """`vocabulary` is how many ids both models know. No id beyond it is read or drafted."""
        self.name, self.weight = name, weight
        self._context, self._vocabulary = context, vocabulary
        self._windows = Windows(context)

    def backlog(self, ask: Ask) -> int:
        return self._windows.backlog(self._readable(ask), ask.slot)

    def propose(self, asks: Sequence[Ask]) -> list[Proposal]:
        scores = self._context.score([self._feed(ask) for ask in asks])
        proposals = []
        for ask, rows in zip(asks, scores, strict=True):
            ranked = ask.sampler.rank(rows[0], ask.tokens, ask.path)
            known = [choice for choice in ranked if choice[0] < self._vocabulary]
            guesses = [guess(self.name, *choice, place) for place, choice in enumerate(known)]
            proposals.append(Proposal(guesses[:1], guesses[1:]))
        return proposals

    def _feed(self, ask: Ask) -> Feed:
        sequence = self._readable(ask)
        start = self._windows.view(sequence, ask.slot, ask.allowance)
        settled = max(len(ask.tokens), start + 1)
        sampler = replace(ask.sampler, origin=ask.sampler.origin - start)
        return Feed(sequence[start:settled], sequence[settled:].tolist(), (), ask.slot, 1, sampler)

    def _readable(self, ask: Ask) -> Tokens:
        return np.minimum(joined(ask.tokens, ask.path), self._vocabulary - 1)


def guess(drafter: str, token: int, confidence: float, place: int = 0) -> Guess:
    """A model's guess, filed under its place in the model's ranking and its confidence."""
    # Finer classes at both ends, where a small step in confidence changes the odds most.
    level = -1 if confidence < 0.03 else 10 if confidence > 0.98 else int(confidence * 10)
    prior = 0.97 * confidence**0.8 if level >= 0 and not place else 0.9 * confidence
    return Guess(token, drafter, f"{place} {level}", prior)
