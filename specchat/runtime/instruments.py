"""Measures the parts of a loaded pair, for the benchmark and for tuning."""

import statistics
import time
from collections import defaultdict

from specchat.decoding.contracts import Ask, Context, Drafter, Feed, StateDrafter
from specchat.decoding.events import Request
from specchat.decoding.pacer.costs import WIDTHS
from specchat.decoding.sampling import Sampler
from specchat.decoding.tokens import Tokens, as_tokens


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


def agreement(
    drafter: Drafter, target: Context, request: Request, reply: list[int]
) -> tuple[float, float]:
    """The share of the reply that the drafter guesses, and its median time for a guess."""
    drafter.forget(0)
    sequence, origin = as_tokens([*request.prompt, *reply]), len(request.prompt)
    sampler = Sampler(request.sampling, request.seed, origin)
    right, times = 0, []
    for end in range(origin, len(sequence)):
        if isinstance(drafter, StateDrafter):
            target.score([Feed(sequence[: end - 1], rows=0)])
        ask = Ask(sequence[:end], (), sampler, reference=request.reference, limit=1)
        started = time.perf_counter()
        (proposal,) = drafter.propose([ask])
        times.append(time.perf_counter() - started)
        right += any(guess.token == sequence[end] for guess in proposal.chain[:1])
    return right / len(times), statistics.median(times)
