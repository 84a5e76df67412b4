"""Compares a tuned draft with the untuned one, on replies that it has not learned from.

The replies are replayed through the real rounds, with the real drafts, lookup and pacer. Only the
target's passes are left out: each gives the recorded tokens, and is charged its measured time.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean, pstdev

import numpy as np

from specchat.decoding.contracts import Context, Feed
from specchat.decoding.engine import Engine
from specchat.decoding.events import Request, Round
from specchat.decoding.tokens import Scores, Tokens, as_tokens
from specchat.loading.pair import Pair
from specchat.runtime.instruments import pass_costs
from specchat.tuning.examples import Example

WORTH_USING = 1.03
_SLOWER = 0.97
_WIDEST, _REPEATS = 16, 3


@dataclass(frozen=True)
class Trial:
    ratios: Mapping[str, Sequence[float]]
    """By kind of work, for each reply: the tuned draft's speed over the untuned one's."""

    @property
    def gain(self) -> float:
        return geometric_mean([ratio for own in self.ratios.values() for ratio in own] or [1])

    @property
    def gains(self) -> dict[str, float]:
        return {kind: geometric_mean(own) for kind, own in sorted(self.ratios.items())}

    @property
    def slower(self) -> list[str]:
        """The kinds that lose by more than the standard error of their few replies."""
        errors = {k: pstdev(own) / max(len(own) - 1, 1) ** 0.5 for k, own in self.ratios.items()}
        return [kind for kind, gain in self.gains.items() if gain + errors[kind] < _SLOWER]

    @property
    def is_won(self) -> bool:
        return self.gain >= WORTH_USING and not self.slower


def hold_trial(
    pair: Pair, drafts: Sequence[str], examples: Sequence[Example], go_on: Callable[[], bool]
) -> Trial | None:
    """`drafts` are the untuned and the tuned, which take turns. None if it was stopped."""
    target = _Recording(
        pair.context, pass_costs(pair.context, examples[0].tokens, _WIDEST, _REPEATS)
    )
    ways = [pair.drafting(replace(pair.settings, draft=draft)) for draft in drafts]
    engines = [Engine(target, pair.tokenizer, pair.drafters(w), clock=target.clock) for w in ways]
    ratios = defaultdict(list)
    for number, example in enumerate([examples[0], *examples]):  # The first settles the pacers.
        if not go_on():
            return None
        untuned, tuned = (target.replay(engine, example) for engine in engines)
        if number and untuned and tuned:
            ratios[example.kind].append(untuned / tuned)
    return Trial(ratios)


class _Recording:
    """Stands in for the target's context."""

    rewind_s, reshape_s, warming_up, crowded = 0.0, 0.0, False, False

    def __init__(self, context: Context, pass_s: Mapping[int, float]) -> None:
        self.capacity = self.prefill_chunk = context.capacity
        self.max_rivals, self.free_rewind = context.max_rivals, context.free_rewind
        self._pass_s, self._charged, self._tokens = pass_s, 0.0, as_tokens()

    def clock(self) -> float:
        return time.perf_counter() + self._charged

    def replay(self, engine: Engine, example: Example) -> float:
        """Seconds from the reply's first token to its last."""
        self._tokens, prompt = example.tokens, example.tokens[: example.origin].tolist()
        request = Request(prompt, example.sampling, example.seed, len(example.likeliest))
        times = [event.elapsed_s for event in engine.generate(request) if isinstance(event, Round)]
        return times[-1] - times[0]

    def cached(self, tokens: Tokens, slot: int = 0) -> int:
        return len(tokens)

    def score(self, feeds: Sequence[Feed]) -> list[Scores]:
        (feed,) = feeds
        depths = [*range(len(feed.draft) + 1), *(rival.depth + 1 for rival in feed.rivals)]
        widths, seconds = zip(*self._pass_s.items(), strict=True)
        beyond = max(len(depths) / widths[-1], 1)
        self._charged += float(np.interp(len(depths), widths, seconds)) * beyond
        places = np.minimum(len(feed.tokens) + np.array(depths), len(self._tokens) - 1)
        return [[[(token, 1.0)] for token in self._tokens[places].tolist()]]
