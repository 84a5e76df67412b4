"""What a pass of each width costs, learned from the rounds themselves."""

import math
from dataclasses import dataclass, field

WIDTHS = (*range(1, 9), 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
"""The widths worth trying. Processors' kernels work on four or eight tokens at a time."""

_SETTLED = 3  # Samples of a width before its cost is trusted.
_SPIKE = 0.2  # A noisy machine only ever adds time, so one sample may raise a log cost this much.


@dataclass
class Width:
    log_cost: float
    samples: int
    seen_at: int


@dataclass
class Costs:
    """A pass takes `exp(level + log_cost[width])` seconds.

    The level follows the machine's load and the context's growth. A width's own cost moves only
    when the pass before had another width, since only then can the two be told apart.
    """

    level: float = 0.0
    passes: int = 0
    last_width: int = 0
    widths: dict[int, Width] = field(default_factory=dict)

    def observe(self, width: int, seconds: float) -> None:
        measured = math.log(max(seconds, 1e-7)) - self.level
        self.passes += 1
        known = self.widths.setdefault(width, Width(measured, 0, self.passes))
        error = measured - known.log_cost
        if known.samples < _SETTLED:
            known.log_cost += error if error < 0 else min(error, _SPIKE) / _SETTLED
        else:
            error = max(-2 * _SPIKE, min(error, _SPIKE))
            stale = self.passes - known.seen_at > 100
            share = (
                0 if width == self.last_width else 0.4 if stale else max(1 / known.samples, 0.08)
            )
            known.log_cost += share * error
            self.level += 0.3 * (1 - share) * error
        known.samples += 1
        known.seen_at, self.last_width = self.passes, width

    def settled(self, width: int) -> bool:
        return width in self.widths and self.widths[width].samples >= _SETTLED

    def seconds(self, width: int) -> float | None:
        known = self.widths.get(width)
        return math.exp(self.level + known.log_cost) if known else None

    def curve(self, base: int, widest: int) -> list[tuple[int, float]]:
        """Each width from `base` to `widest`, with its cost in passes of `base` tokens.

        A width that is new, or long unused, is priced hopefully, so that it gets measured.
        """
        unit = self.widths[base].log_cost
        known = {}
        for width, entry in self.widths.items():
            if base < width:
                doubt = 0.04 if entry.samples < _SETTLED else (self.passes - entry.seen_at) / 4000
                known[width] = math.exp(entry.log_cost - unit - min(doubt, 0.15))
        curve = [(base, 1.0)]
        below, below_cost = base, 1.0
        for width in WIDTHS:
            if not base < width <= widest:
                continue
            if width in known:
                below, below_cost = width, known[width]
                cost = below_cost
            else:
                slope = (below_cost - 1) / (below - base) if below > base else 0.3
                hope = 0.5 if width - base < 8 else 0.85  # A wide pass is a costly experiment.
                cost = below_cost + hope * max(slope, 0) * (width - below)
            curve.append((width, cost))
        return curve


@dataclass
class DraftCosts:
    """A drafter's costs, in plain passes of the target, so that the machine's load cancels."""

    step: float
    read: float
    """For each token that it must read beyond the one that a step needs."""
    samples: int = 0

    @classmethod
    def assumed(cls, weight: float) -> "DraftCosts":
        return cls(step=1.2 * weight, read=0.35 * weight)

    def observe(self, tokens: int, cost: float) -> None:
        self.samples += 1
        gain = max(1 / (self.samples + 1), 0.05)
        expected = self.step + self.read * (tokens - 1)
        error = max(-0.7, min(cost / expected - 1, 3 if self.samples < _SETTLED else 0.5))
        if tokens <= 4:
            self.step *= 1 + gain * error
        else:
            self.read *= 1 + 0.3 * error
