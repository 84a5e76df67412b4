"""Guesses from a head, which was trained to draft from the target's own hidden states."""

from collections.abc import Sequence
from dataclasses import replace

from specchat.decoding.contracts import Ask, Guess, Head, Proposal
from specchat.decoding.tokens import Logits
from specchat.drafters.model import guess


class HeadDrafter:
    window = 8  # A few hidden states say much of all that came before them.

    def __init__(self, name: str, head: Head, weight: float) -> None:
        self.name, self.weight, self.block, self._head = name, weight, head.block, head

    def backlog(self, ask: Ask) -> int:
        return self._head.backlog(_whole(ask).tokens, ask.slot)

    def propose(self, asks: Sequence[Ask]) -> list[Proposal]:
        return list(map(self._proposal, asks, self._head.step([*map(_whole, asks)])))

    def forget(self, slot: int) -> None:
        self._head.forget(slot)

    def _proposal(self, ask: Ask, rows: Logits | None) -> Proposal:
        """A head is less often right the further it looks, so each depth has its own record."""
        chain: list[Guess] = []
        rivals: list[Guess] = []
        path = list(ask.path)
        for row in () if rows is None else rows:
            ranked = [
                guess(self.name, *choice, place, depth=len(path))
                for place, choice in enumerate(ask.sampler.rank(row, ask.tokens, path))
            ]
            if not ranked:
                break
            rivals += [] if chain else ranked[1:]
            chain.append(ranked[0])
            path.append(ranked[0].token)
        return Proposal(chain, rivals)


def _whole(ask: Ask) -> Ask:
    """A head counts positions as its target does."""
    return ask if ask.with_images is None else replace(ask, tokens=ask.with_images)
