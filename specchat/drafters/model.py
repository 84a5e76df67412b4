"""Guesses from a smaller model with the target's vocabulary, or from the target's first layers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from specchat.decoding.contracts import Ask, DraftContext, Feed, Guess, Proposal
from specchat.decoding.tokens import Logits, Ranking, Tokens, joined
from specchat.drafters.window import Windows


class ModelDrafter:
    def __init__(self, name: str, context: DraftContext, weight: float, vocabulary: int) -> None:
        """`vocabulary` is how many ids both models know. No id beyond it is read or drafted."""
        self.name, self.weight = name, weight
        self._context, self._vocabulary = context, vocabulary
        self.windows = Windows(context)

    def backlog(self, ask: Ask) -> int:
        return self.windows.backlog(self._readable(ask), ask.slot)

    def propose(self, asks: Sequence[Ask]) -> list[Proposal]:
        scores = self._context.score([self._feed(ask, len(asks)) for ask in asks])
        found = [self._proposal(ask, rows[0]) for ask, rows in zip(asks, scores, strict=True)]
        return [replace(p, warming_up=True) for p in found] if self._context.warming_up else found

    def forget(self, slot: int) -> None:
        self._context.forget(slot)
        self.windows.starts.pop(slot, None)

    def translate(self, tokens: Tokens, path: Sequence[int], slot: int) -> Tokens:
        """The target's `tokens` and then `path`, as the draft model reads them."""
        return np.minimum(joined(tokens, path), self._vocabulary - 1)

    def _proposal(self, ask: Ask, logits: Logits | Ranking) -> Proposal:
        ranked = ask.sampler.rank(logits, ask.tokens, ask.path)
        known = [choice for choice in ranked if choice[0] < self._vocabulary]
        guesses = [guess(self.name, *choice, place) for place, choice in enumerate(known)]
        return Proposal(guesses[:1], guesses[1:])

    def _feed(self, ask: Ask, sharing: int) -> Feed:
        sequence = self._readable(ask)
        start = self.windows.view(sequence, ask.slot, ask.allowance, sharing)
        settled = max(len(ask.tokens), start + 1)
        sampler = replace(ask.sampler, origin=ask.sampler.origin - start)
        path = sequence[settled:].tolist()
        return Feed(sequence[start:settled], path, (), ask.slot, 1, sampler.portable)

    def _readable(self, ask: Ask) -> Tokens:
        return self.translate(ask.tokens, ask.path, ask.slot)


def guess(drafter: str, token: int, confidence: float, place: int = 0, depth: int = 0) -> Guess:
    """A model's guess, filed under its place in the model's ranking and its confidence."""
    # Finer classes at both ends, where a small step in confidence changes the odds most.
    level = -1 if confidence < 0.03 else 10 if confidence > 0.98 else int(confidence * 10)
    prior = 0.97 * confidence**0.8 if level >= 0 and not place else 0.9 * confidence
    return Guess(token, drafter, f"{place} {level}" + "+" * min(depth, 3), prior)
