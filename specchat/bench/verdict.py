"""Says what a benchmark's figures come to, in plain words."""

from collections.abc import Sequence

from specchat.bench.figures import ALL, Figures
from specchat.bench.runs import Mode

_NOISE = 0.05  # Two runs of the same thing differ by about this share.
_FEWEST_REPLIES = 3


def verdict(results: Sequence[Figures]) -> str:
    drafted = [row for row in results if row.draft != "none"]
    if not drafted:
        return "Only plain decoding was measured, so there is nothing to compare."
    best = max([row for row in drafted if row.kind == ALL] or drafted, key=lambda r: r.speedup.mean)
    if best.replies < _FEWEST_REPLIES:
        return (
            f"None, since {best.replies} timed repl{'y' if best.replies == 1 else 'ies'} cannot "
            f"tell a gain from noise. Give {_FEWEST_REPLIES} or more prompts, or --repeats."
        )
    mode, mean = Mode(best.draft, best.draft_length), best.speedup.mean
    if mean > 1 + _NOISE:
        outcome = f"makes replies {mean:.1f} times as fast"
    elif mean < 1 - _NOISE:
        outcome = f"makes replies {1 - mean:.0%} slower"
    else:
        outcome = "makes no clear difference to the speed"
    several = len({(row.draft, row.draft_length) for row in drafted}) > 1
    sentences = [f"Drafting with {mode.label}{', the best of these,' * several} {outcome} here."]

    kinds = [r for r in drafted if r.kind != ALL and Mode(r.draft, r.draft_length) == mode]
    if kinds[1:]:
        least, *_, most = sorted(kinds, key=lambda row: row.speedup.mean)
        sentences.append(
            f"It does best on {most.kind} ({most.speedup.mean:.1f} times), "
            f"and worst on {least.kind} ({least.speedup.mean:.1f})."
        )
    differing = best.replies - best.same_as_plain
    sentences.append(
        f"{differing} of {best.replies} replies differed from plain decoding's, by rounding."
        if differing
        else "Every reply was the same as with no draft."
    )
    return " ".join(sentences)
