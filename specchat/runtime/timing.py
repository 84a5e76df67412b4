"""Times the parts of a loaded pair: the target's passes, and a drafter's guesses."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from specchat.decoding.contracts import Ask, Context, Drafter, Feed, StateDrafter
from specchat.decoding.pacer.costs import WIDTHS
from specchat.decoding.sampling import Sampler
from specchat.decoding.tokens import Tokens


def pass_costs(context: Context, prompt: Tokens, widest: int, repeats: int) -> dict[int, float]:
    """Seconds for a pass of each width after `prompt`: the median of interleaved runs."""
    widths = [w for w in WIDTHS if w <= min(widest, context.capacity - len(prompt) + 1)]
    context.score([Feed(prompt)])
    times = defaultdict(list)
    for width in widths * repeats:
        started = time.perf_counter()
        context.score([Feed(prompt, [int(prompt[-1])] * (width - 1))])
        times[width].append(time.perf_counter() - started)
    return {width: statistics.median(seconds) for width, seconds in times.items()}


def guesses_along(
    context: Context, drafter: Drafter, sequence: Tokens, sampler: Sampler, reference: Sequence[int]
) -> Iterator[tuple[bool, float]]:
    """For each token of a reply: whether it is the drafter's first guess, and that guess's time."""
    for end in range(sampler.origin, len(sequence)):
        if isinstance(drafter, StateDrafter):
            context.score([Feed(sequence[: end - 1], rows=0)])
        ask = Ask(sequence[:end], (), sampler, reference=reference, limit=1)
        started = time.perf_counter()
        (proposal,) = drafter.propose([ask])
        seconds = time.perf_counter() - started
        yield any(guess.token == sequence[end] for guess in proposal.chain[:1]), seconds
