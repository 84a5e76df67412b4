"""What the GPU benchmarks share: seeded models with real shapes, and the timing of their rounds.

The layers do all their work and add little, so each token picks the next from a table. The target
counts upwards. The draft sees the right token through noise, so that it is wrong on a chosen share
of tokens, is unsure where it is often wrong, and has second choices that are sometimes right.
"""

import argparse
import time
from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np
from contenders import Timing
from numpy.typing import NDArray

from specchat.decoding.contracts import Context, Feed
from specchat.decoding.engine import Engine
from specchat.decoding.events import Request, Sampling
from specchat.decoding.sampling import Sampler
from specchat.decoding.tally import Tally
from specchat.decoding.tokens import as_tokens

Table = NDArray[np.float32]
"""Logits, as [the next token, this token], among the first tokens of the vocabulary."""


class Shape(NamedTuple):
    num_hidden_layers: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    vocab_size: int


# The target, then the draft: Qwen2.5 7B and 0.5B.
REAL = (Shape(28, 3584, 18944, 28, 4, 151936), Shape(24, 896, 4864, 14, 2, 151936))
TINY = (Shape(8, 256, 2048, 4, 2, 2048), Shape(1, 128, 128, 2, 2, 2048))
PROMPT, CONTEXT = list(range(1000, 1200)), 1024
TURNS = 6
LINE = 20  # Tokens. The pacer spends little on a reply before its first line or sentence ends.
_LEAD = 30  # Of the table's logits, over those of the rest of the vocabulary.


def options(about: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--acceptance", type=float, default=0.75, help="Of first guesses.")
    parser.add_argument("--max-tokens", type=int, default=256)
    parser.add_argument("--temp", type=float, default=0)
    parser.add_argument("--rehearse", action="store_true", help="Tiny models on the processor.")
    return parser.parse_args()


def tables(size: int, acceptance: float) -> tuple[Table, Table]:
    """A signal of s² under noise of s makes the draft's softmax its true chance of being right."""
    right = np.roll(np.eye(size, dtype=np.float32), 1, axis=0)
    noise = np.random.default_rng(0).standard_normal((size, size), np.float32)
    guessed = (s * s * right + s * noise for s in np.arange(0, 10, 0.02, dtype=np.float32))
    draft = next(t for t in guessed if np.mean(t.argmax(0) == right.argmax(0)) >= acceptance)
    return _LEAD * (1 + right), _LEAD + draft


def request(turn: int, size: int, given: argparse.Namespace) -> Request:
    start = turn * size // TURNS
    return Request([*PROMPT, start], Sampling(given.temp), turn, max_tokens=given.max_tokens)


def pass_seconds(context: Context, widths: Sequence[int], temp: float = 0) -> float:
    """Of a pass of the first of `widths`, where they take turns."""
    sampler, times = Sampler(Sampling(temp), 0), []
    for width in [*widths] * 20:
        started = time.perf_counter()
        context.score([Feed(as_tokens(PROMPT), [0] * (width - 1), sampler=sampler)])
        times.append(time.perf_counter() - started)
    return median(times[:: len(widths)])


def report_rates(turns: Sequence[Mapping[str, Timing]]) -> dict[str, float]:
    """The first turn warms up, and is shown apart."""
    rates = {name: median(turn[name].rate for turn in turns[1:]) for name in turns[0]}
    for name, rate in rates.items():
        print(f"{name}: {rate:.1f} tokens/s (the first reply: {turns[0][name].rate:.1f})")
    return rates


def report_round(engine: Engine, request: Request) -> None:
    tally = Tally(request)
    for event in engine.generate(request):
        tally.add(event)
    steps = {step: 1e3 * s / (len(tally.rounds) - 1) for step, s in tally.time_by_step().items()}
    print("ms in a round:", ", ".join(f"{step} {ms:.2f}" for step, ms in steps.items()))
    print(f"{tally.tokens_per_pass:.2f} tokens a pass")
