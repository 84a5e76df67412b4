"""Compares a tuned draft with the untuned one, on replies that it has not learned from."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import mean

from specchat.decoding.pacer.prices import Prices
from specchat.decoding.sampling import Sampler
from specchat.runtime.pair import Pair
from specchat.runtime.timing import guesses_along, pass_costs
from specchat.tuning.examples import Example

WORTH_USING = 1.03
_CLEARLY_SLOWER = 0.95  # For one kind of work, whose few replies leave about this much to chance.
_WIDEST, _REPEATS = 8, 3


@dataclass(frozen=True)
class Trial:
    acceptance: tuple[float, float]
    """How often the first guess was the target's token: untuned, and tuned."""
    gain: float
    """Tuned speed over untuned, as the pacer prices their acceptance and their steps."""
    gains: dict[str, float]
    """By kind of work."""

    @property
    def slower(self) -> list[str]:
        return [kind for kind, gain in self.gains.items() if gain < _CLEARLY_SLOWER]

    @property
    def is_won(self) -> bool:
        return self.gain >= WORTH_USING and not self.slower


def hold_trial(
    pair: Pair, drafts: Sequence[str], examples: Sequence[Example], go_on: Callable[[], bool]
) -> Trial | None:
    """`drafts` are the untuned and the tuned, which take turns. None if it was stopped."""
    costs = pass_costs(pair.context, examples[0].tokens, _WIDEST, _REPEATS)
    prices = Prices([(width, seconds / costs[1]) for width, seconds in costs.items()])
    right: dict[tuple[str, str], list[bool]] = defaultdict(list)
    times: dict[str, list[float]] = defaultdict(list)
    for example in examples:
        sampler = Sampler(example.sampling, example.seed, example.origin)
        for draft in drafts:
            if not go_on():
                return None
            drafter = pair.drafters(draft)[0]
            guesses = [*guesses_along(pair.context, drafter, example.tokens, sampler, ())]
            for kind in ("", example.kind.partition(",")[0]):
                right[draft, kind] += [is_right for is_right, _ in guesses]
            times[draft] += [seconds for _, seconds in guesses[1:]]  # The first reads the prompt.

    def gain(kind: str) -> float:
        untuned, tuned = (
            prices.model_rate(mean(right[draft, kind]), mean(times[draft] or [0]) / costs[1])
            for draft in drafts
        )
        return tuned / untuned

    acceptance = mean(right[drafts[0], ""]), mean(right[drafts[1], ""])
    return Trial(acceptance, gain(""), {kind: gain(kind) for _, kind in right if kind})
