"""The pacer's objective: the most expected tokens for the time that a round takes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from specchat.decoding.pacer.constants import PACER


@dataclass(frozen=True)
class Stepping:
    """A draft model's costs: for a step, and for each further token in a step."""

    step: float
    token: float = 0
    block: int = 1
    """The most guesses that one step gives."""

    def cost(self, length: float) -> float:
        if self.block == 1:
            return self.step * max(length, 1)
        return self.step + self.token * length if length <= self.block else math.inf


@dataclass(frozen=True)
class Prices:
    """One round's costs. A `reach` is a guess's chance of being accepted, with all before it."""

    curve: Sequence[tuple[int, float]]
    rewind: float = 0.0
    free_rewind: int = 0
    """Rejecting a draft costs `rewind` if it is longer than this."""

    def offers(self, reaches: Sequence[float]) -> Iterator[tuple[int, float, float]]:
        """Each width, with the tokens that it is expected to give and its cost."""
        base = self.curve[0][0]
        ranked = sorted(reaches, reverse=True)
        gains = [0.0, *accumulate(ranked)]
        for width, cost in self.curve:
            kept = min(width - base, len(ranked))
            if self.rewind and width - base > base * self.free_rewind:
                cost += self.rewind * (1 - ranked[kept - 1] if kept == width - base else 1)
            yield width, base + gains[kept], cost

    def best(self, reaches: Sequence[float], rate: float) -> tuple[int, float, float]:
        """The best offer when a unit of time is worth `rate` tokens."""
        offers = self.offers(reaches)
        best = next(offers)
        widest = best[0] + len(reaches) + PACER.tile  # Padding never needs more.
        for offer in offers:
            if offer[1] - best[1] > rate * (offer[2] - best[2]):
                best = offer
            if offer[0] >= widest:
                break
        return best

    def value(self, reaches: Sequence[float], rate: float) -> float:
        _, tokens, cost = self.best(reaches, rate)
        return tokens - rate * cost

    def rate(self, reaches: Sequence[float]) -> float:
        """The most tokens per unit of time that these guesses can give."""
        rate = float(self.curve[0][0])
        for _ in range(3):  # Dinkelbach's iteration for the best ratio.
            _, tokens, cost = self.best(reaches, rate)
            rate = tokens / cost
        return rate

    def best_length(self, acceptance: float, stepping: Stepping) -> tuple[float, int]:
        """The rate that a draft model would keep up at its best fixed length, and that length."""
        base = self.curve[0][0]
        acceptance = min(acceptance, 0.99)  # The sum below is undefined at 1.
        best = (float(base), 1)
        for width, cost in self.curve[1:]:
            length = (width - base) / base
            tokens = base * (1 - acceptance ** (length + 1)) / (1 - acceptance)
            rewind = self.rewind * (1 - acceptance**length) * (length > self.free_rewind)
            best = max(best, (tokens / (cost + rewind + stepping.cost(length)), math.ceil(length)))
        return best

    def worth_a_step(
        self,
        kept: Sequence[float],
        instead: Sequence[float],
        tips: Sequence[tuple[float, float]],
        step: float,
        rate: float,
    ) -> bool:
        """Whether more draft-model steps beat stopping with the free guesses in `instead`.

        `tips` has the reach and the expected acceptance of each sequence that would step.
        """
        stop = self.value([*kept, *instead], rate)
        for steps in PACER.look_ahead:
            hoped = [reach * a**n for reach, a in tips for n in range(1, steps + 1)]
            if self.value([*kept, *hoped], rate) - rate * step * steps > stop:
                return True
        return False
