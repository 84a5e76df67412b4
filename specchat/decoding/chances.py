"""How often guesses come true, given what their drafter knew when it made them."""

import math
from dataclasses import dataclass, field

from specchat.decoding.contracts import Guess

_PRIOR_WEIGHT = 60  # A drafter's own estimate counts for this many outcomes.
_MEMORY = 400  # Outcomes that one kind of evidence remembers.
_REPLIES_DIFFER, _DRAFTERS_DIFFER = 0.08, 0.6  # As variances of log odds.
_DRIFT = 0.002  # How fast a reply's character changes, as variance for each outcome.
_FADE = 0.998


@dataclass
class Chances:
    """The long record: accepted and tried guesses for each drafter and kind of evidence."""

    record: dict[str, tuple[float, float]] = field(default_factory=dict)

    def rate(self, guess: Guess) -> float:
        accepted, tried = self._counts(guess)
        return (accepted + _PRIOR_WEIGHT * guess.prior) / (tried + _PRIOR_WEIGHT)

    def novelty(self, guess: Guess) -> float:
        """From 1 for a kind of guess that has never been tried, towards 0."""
        return 5 / (5 + self._counts(guess)[1])

    def observe(self, guess: Guess, right: bool) -> None:
        accepted, tried = self._counts(guess)
        fade = 1 - 1 / _MEMORY
        self.record[_key(guess)] = (accepted * fade + right, tried * fade + 1)

    def _counts(self, guess: Guess) -> tuple[float, float]:
        return self.record.get(_key(guess), (0, 0))


class Mood:
    """How much better than its record each drafter is doing in this reply, in log odds.

    A Kalman filter: the first surprises move it far, and later ones less. A drafter's safe and
    long shots are tracked apart, since a text can repeat words without repeating sentences.
    """

    def __init__(self, chances: Chances) -> None:
        self._chances = chances
        self._beliefs: dict[tuple[str, bool], tuple[float, float]] = {}  # Shift and variance.

    def chance(self, guess: Guess) -> float:
        rate = self._chances.rate(guess)
        weighted = rate * math.exp(self._beliefs.get(_group(guess), (0, 0))[0])
        return weighted / (weighted + 1 - rate)

    def observe(self, guess: Guess, right: bool) -> None:
        chance = self.chance(guess)
        unknown = _REPLIES_DIFFER + _DRAFTERS_DIFFER * self._chances.novelty(guess)
        shift, variance = self._beliefs.get(_group(guess), (0, unknown))
        variance = 1 / (1 / (variance + _DRIFT) + chance * (1 - chance))
        self._beliefs[_group(guess)] = (_FADE * shift + variance * (right - chance), variance)
        self._chances.observe(guess, right)


def _key(guess: Guess) -> str:
    return f"{guess.drafter} {guess.evidence}"


def _group(guess: Guess) -> tuple[str, bool]:
    return guess.drafter, guess.prior > 0.55
