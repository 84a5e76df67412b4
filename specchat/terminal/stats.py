"""A reply's figures in full, for `--stats` and `/stats`."""

from collections import Counter

from specchat.decoding.tally import Tally
from specchat.terminal.output import say_labelled

_POSITIONS = 8


def say_stats(tally: Tally) -> None:
    for label, value in _rows(tally):
        say_labelled(label, 16, value)


def _rows(tally: Tally) -> list[tuple[str, str]]:
    cached = f" ({tally.cached} were read already)" if tally.cached else ""
    lines = {"prompt": f"{len(tally.request.prompt)} tokens{cached}, seed {tally.request.seed}"}
    lines["reply"] = f"{len(tally.tokens)} tokens, ended by {tally.finish_reason or 'an interrupt'}"
    if tally.ttft_s is not None:
        lines["first token"] = f"{tally.ttft_s:.2f} s"
    if tally.tokens_per_s:
        import numpy as np

        median, slow = np.percentile(tally.gaps(), [50, 95]) * 1e3
        lines["speed"] = f"{tally.tokens_per_s:.1f} tokens/s after the first, by the wall clock"
        lines["between tokens"] = f"median {median:.0f} ms, 95th percentile {slow:.0f} ms"
        lines["tokens/pass"] = f"{tally.tokens_per_pass:.2f}"
        steps = tally.time_by_step().items()
        lines["time"] = ", ".join(
            f"{step} {seconds / tally.decode_s:.1%}" for step, seconds in steps
        )
    if tally.estimated_speedup:
        lines["speed-up"] = (
            f"{tally.estimated_speedup:.2f}×, estimated from this reply's plain passes"
        )
    if tally.drafted:
        lines["drafted"] = f"{tally.drafted} tokens, of which {tally.tried} had their turn"
    lines["accepted"] = _share(Counter({True: tally.accepted, False: tally.tried - tally.accepted}))
    by_drafter, by_position = tally.outcomes()
    rows = list(lines.items())
    rows += [(f"  {drafter}", _share(counts)) for drafter, counts in by_drafter.items()]
    grouped = [Counter[bool]() for _ in range(_POSITIONS)]
    for position, counts in by_position.items():
        grouped[min(position, _POSITIONS - 1)] += counts
    for position, counts in enumerate(grouped, 1):
        if counts:
            rows.append((f"  position {position}{'+' * (position == _POSITIONS)}", _share(counts)))
    return rows


def _share(counts: Counter[bool]) -> str:
    total = counts.total()
    return (
        f"{counts[True] / total:.0%} ({counts[True]} of {total})"
        if total
        else "nothing was drafted"
    )
