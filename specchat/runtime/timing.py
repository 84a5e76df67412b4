"""Times a model's passes."""

import statistics
import time
from collections import defaultdict

from specchat.decoding.contracts import Context, Feed
from specchat.decoding.pacer.costs import WIDTHS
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
