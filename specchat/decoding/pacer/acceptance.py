"""How often guesses are accepted, given what their drafter knew when it made them."""

import math
from dataclasses import dataclass, field

from specchat.decoding.contracts import Guess
from specchat.decoding.pacer.constants import PACER


@dataclass
class Chances:
    """The long record: accepted and tried guesses for each drafter and kind of evidence."""

    record: dict[str, tuple[float, float]] = field(default_factory=dict)

    def rate(self, guess: Guess) -> float:
        accepted, tried = self._counts(guess)
        return (accepted + PACER.prior_weight * guess.prior) / (tried + PACER.prior_weight)

    def novelty(self, guess: Guess) -> float:
        """From 1 for a kind of guess that has never been tried, towards 0."""
        return PACER.novelty_outcomes / (PACER.novelty_outcomes + self._counts(guess)[1])

    def observe(self, guess: Guess, right: bool) -> None:
        accepted, tried = self._counts(guess)
        fade = 1 - 1 / PACER.record_memory
        self.record[_key(guess)] = (accepted * fade + right, tried * fade + 1)

    def note(self, drafter: str, right: bool) -> None:
        """Add to a draft model's record of its first choices, whatever their kind."""
        accepted, tried = self.record.get(drafter, (0, 0))
        self.record[drafter] = (accepted + right, tried + 1)

    def has_been_right(self, drafter: str) -> bool:
        return self.record.get(drafter, (0, 0))[0] >= 1

    def was_useless(self, drafter: str) -> bool:
        """Ask once for each reply. The record fades each time, so that the model is tried again."""
        accepted, tried = self.record.get(drafter, (0, 0))
        self.record[drafter] = (accepted * PACER.verdict_fade, tried * PACER.verdict_fade)
        assumed = PACER.assumed_guesses * PACER.assumed_acceptance
        return (accepted + assumed) / (tried + PACER.assumed_guesses) < PACER.useless_acceptance

    def _counts(self, guess: Guess) -> tuple[float, float]:
        return self.record.get(_key(guess), (0, 0))


class ReplyCalibration:
    """How much better than its record each drafter is doing in this reply, in log odds.

    A Kalman filter: the first surprises move it far, and later ones less.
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
        unknown = PACER.reply_variance + PACER.novel_variance * self._chances.novelty(guess)
        shift, variance = self._beliefs.get(_group(guess), (0, unknown))
        variance = 1 / (1 / (variance + PACER.reply_drift) + chance * (1 - chance))
        self._beliefs[_group(guess)] = (
            PACER.reply_fade * shift + variance * (right - chance),
            variance,
        )
        self._chances.observe(guess, right)


def _key(guess: Guess) -> str:
    return f"{guess.drafter} {guess.evidence}"


def _group(guess: Guess) -> tuple[str, bool]:
    return guess.drafter, guess.prior > PACER.safe_prior


@dataclass
class DraftModelHealth:
    """How well a draft model is doing in this reply, and whether it is paused."""

    acceptance: float = PACER.assumed_acceptance
    guesses: int = 0
    misses: int = 0
    pause_left: int = 0
    next_pause: int = PACER.first_pause

    def observe(self, chance: float, right: bool) -> None:
        self.guesses += 1
        chance += PACER.outcome_share * (right - chance)
        gain = max(1 / (self.guesses + PACER.assumed_guesses), PACER.least_health_gain)
        self.acceptance += gain * (chance - self.acceptance)
        self.misses = 0 if right else self.misses + 1
        if self.misses >= PACER.hopeless_misses:
            self.acceptance = 0

    def pause(self) -> None:
        self.pause_left = self.next_pause
        self.next_pause = min(PACER.pause_growth * self.next_pause, PACER.longest_pause)
        # The text may have changed by then, so the estimate moves back towards the assumed one.
        self.acceptance, self.guesses = (self.acceptance + PACER.assumed_acceptance) / 2, 0
        self.misses = max(self.misses - PACER.misses_on_trial, 0)
