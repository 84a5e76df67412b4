"""Sums trials up. A speed-up is always a ratio of two runs of one prompt."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

import numpy as np

from specchat.bench.runs import PLAIN, Mode, Trial

ALL = "all"


@dataclass(frozen=True)
class Spread:
    mean: float
    """Geometric."""
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(geometric_mean(values), min(values), max(values))


@dataclass(frozen=True)
class Figures:
    kind: str
    draft: str
    draft_length: int | None
    replies: int
    same_as_plain: int
    tokens_per_s: Spread
    speedup: Spread
    ttft_s: float | None
    gap_median_s: float
    gap_p95_s: float
    acceptance: float | None
    tokens_per_pass: float
    draft_share: float
    extra_memory_bytes: int
    extra_processor_share: float
    """Processor time for each token, over plain decoding's, less one."""


def summarise(trials: Sequence[Trial], memory: dict[str, int]) -> list[Figures]:
    """A row for each kind and mode. A reply of one token has no rate, and is left out."""
    trials = [t for t in trials if all(run.tally.tokens_per_s for run in t.runs.values())]
    groups = {t.kind: [other for other in trials if other.kind == t.kind] for t in trials}
    if len(groups) > 1:
        groups[ALL] = trials
    return [
        _figures(kind, mode, group, memory.get(mode.draft, 0))
        for kind, group in groups.items()
        for mode in trials[0].runs
    ]


def _figures(kind: str, mode: Mode, trials: Sequence[Trial], memory: int) -> Figures:
    runs, plain = [t.runs[mode] for t in trials], [t.runs[PLAIN] for t in trials]
    tallies = [run.tally for run in runs]
    rates, plain_rates = (np.array([r.tally.tokens_per_s for r in side]) for side in (runs, plain))
    work, plain_work = (
        sum(r.processor_s for r in side) / sum(len(r.tally.tokens) - 1 for r in side)
        for side in (runs, plain)
    )
    gaps = [gap for tally in tallies for gap in tally.gaps()]
    tried, accepted = sum(t.tried for t in tallies), sum(t.accepted for t in tallies)
    return Figures(
        kind=kind,
        draft=mode.draft,
        draft_length=mode.length,
        replies=len(runs),
        same_as_plain=sum(
            a.tally.tokens == b.tally.tokens for a, b in zip(runs, plain, strict=True)
        ),
        tokens_per_s=Spread.of(rates.tolist()),
        speedup=Spread.of((rates / plain_rates).tolist()),
        ttft_s=median(t.rounds[0].elapsed_s for t in tallies) if runs[0].cold else None,
        gap_median_s=median(gaps),
        gap_p95_s=float(np.percentile(gaps, 95)),
        acceptance=accepted / tried if tried else None,
        tokens_per_pass=1 + accepted / sum(len(t.rounds) - 1 for t in tallies),
        draft_share=sum(t.time_by_step()["draft"] for t in tallies)
        / sum(t.decode_s for t in tallies),
        extra_memory_bytes=memory,
        extra_processor_share=work / plain_work - 1 if plain_work else 0,
    )
