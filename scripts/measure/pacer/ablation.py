"""Show what each of the pacer's rules earns, by replaying recorded guesses without it.

python scripts/measure/pacer/ablation.py FILE [RULE ...]

FILE comes from `record.py`. Each rule is tried in the situation that it is meant for, with a noisy
clock, on the recording's own cost curve and on five others. A cell is the speed with the rule over
the speed without it, as a geometric mean of the replies.
"""

import math
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields, replace
from enum import Enum
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from replay import Machine, Recording, Trace, speedup

from specchat.decoding.contracts import Guess, Proposal
from specchat.decoding.pacer.constants import PACER
from specchat.decoding.pacer.costs import Costs
from specchat.decoding.pacer.pacer import Pacer, PacerProfile


class Situation(Enum):
    USUAL = "each reply starts from the profile that the last one stored"
    FIRST = "each reply is a first run"
    BRIEF = "replies end after a dozen tokens"
    LIMITED = "replies are limited to 48 tokens"
    LONG = "every other prompt is long"
    BUSY = "the machine is busy for the first third of the replies"
    SUSPENDED = "the process is suspended now and then"
    USELESS = "the draft model is confident and wrong"
    USELESS_FIRST = "the same, on first runs"


NEVER = 10**9
RULES: dict[str, tuple[Situation, dict[str, object]]] = {
    "curve for each band": (Situation.LONG, {"first_band": NEVER}),
    "reset after stalls": (Situation.FIRST, {"stall_deviations": NEVER}),
    "clip outliers": (Situation.USUAL, {"quick_outlier": NEVER, "slow_outlier": NEVER}),
    "lower confidence bound": (Situation.BUSY, {"optimism": 0}),
    "retry unsettled widths": (Situation.USUAL, {"most_unsettled_doubt": 0}),
    "discount untried widths": (
        Situation.FIRST,
        {"untried_discount": 1, "wide_untried_discount": 1},
    ),
    "smaller wide discount": (Situation.USUAL, {"wide_draft": NEVER}),
    "multiples of the tile": (Situation.USUAL, {"tile": 1}),
    "retime the baseline": (Situation.USELESS, {"baseline_rounds": NEVER}),
    "clip draft timings": (Situation.SUSPENDED, {"draft_error_range": (-1, NEVER, NEVER)}),
    "step's price decays": (Situation.BUSY, {"price_decay": 1}),
    "learn acceptance": (Situation.USELESS, {"prior_weight": NEVER}),
    "calibrate each reply": (
        Situation.USELESS,
        {"reply_variance": 1e-9, "novel_variance": 0, "reply_drift": 0},
    ),
    "doubt new drafters": (Situation.USELESS_FIRST, {"novel_variance": 0}),
    "replies drift": (Situation.USUAL, {"reply_drift": 0, "reply_fade": 1}),
    "safe guesses apart": (Situation.USUAL, {"safe_prior": 2}),
    "outcomes in health": (Situation.USUAL, {"outcome_share": 0}),
    "pause after misses": (Situation.USELESS, {"hopeless_misses": NEVER}),
    "backoff": (Situation.USELESS, {"pause_growth": 1}),
    "budget for catch-up": (Situation.BRIEF, {"free_catch_up": NEVER}),
    "larger window budget": (Situation.LIMITED, {"window_share": PACER.catch_up_share}),
    "first sentence": (Situation.BRIEF, {"longest_sentence": 0}),
    "remember a useless model": (Situation.USELESS, {"useless_acceptance": 0}),
    "look ahead": (Situation.USUAL, {"look_ahead": (1,)}),
    "least rate": (Situation.BRIEF, {"least_rate": 1}),
    "sustained share": (Situation.USUAL, {"sustained_share": 1}),
}
"""For each rule, its situation and the constants that switch it off."""

CURVES = {
    "arithmetic-bound": Machine({1: 1, 2: 1.05, 4: 1.45, 8: 2.7, 16: 5.2}, 0.14, 0.035, 0.25),
    "memory-bound": Machine({1: 1, 4: 1.1, 6: 1.25, 8: 1.6, 16: 3}, 0.14, 0.02, 0.25),
    "saw-tooth": Machine(
        {1: 1, 2: 1.5, 3: 2, 4: 1.7, 7: 3.2, 8: 3.1, 12: 4.2, 16: 5.2, 32: 9.3}, 0.15, 0.03, 0.4
    ),
    "flat": Machine({1: 1, 16: 1.15, 64: 1.6}, 0.3, 0.003, 0.02, 12),
    "flat, with a head": Machine({1: 1, 16: 1.15, 64: 1.6}, 0.06, 0.001, 0.02, 12),
}
BUSY = Machine({1: 1, 16: 15}, 0.5, 0.1)
LONG_PROMPT = [0] * 3000


def noisy_clock(seed: int, first_run: bool, suspended: bool) -> Callable[[], float]:
    """Jitter, a load that wanders, and stalls, which are commonest just after loading."""
    luck, calls, load = random.Random(seed), 0, random.Random(-seed).gauss(0, 0.2)

    def factor() -> float:
        nonlocal calls, load
        calls, load = calls + 1, 0.99 * load + luck.gauss(0, 0.02)
        stalled = luck.random() < (0.5 if first_run and calls < 3 else 0.02)
        if suspended and luck.random() < 0.003:
            return 1000
        return math.exp(load + luck.gauss(0, 0.08)) * (3 if stalled else 1)

    return factor


def spoiled(trace: Trace) -> Trace:
    """The draft model is as confident as it was, and always wrong."""

    def wrong(guesses: Sequence[Guess]) -> list[Guess]:
        return [replace(guess, token=guess.token // 2 + 100) for guess in guesses]

    modelled = [Proposal(wrong(found.chain), wrong(found.rivals)) for found in trace.modelled]
    return replace(trace, modelled=modelled)


def mean_speedup(recording: Recording, machine: Machine, situation: Situation) -> float:
    profile, rates = PacerProfile(), []
    for seed, trace in enumerate(recording.traces, 1):
        if situation in (Situation.FIRST, Situation.USELESS_FIRST):
            profile = PacerProfile()
        profile.costs = {n: Costs.from_record(c.as_record()) for n, c in profile.costs.items()}
        noise = noisy_clock(seed, not profile.costs, situation is Situation.SUSPENDED)
        if useless := situation in (Situation.USELESS, Situation.USELESS_FIRST):
            trace = spoiled(trace)
        if situation is Situation.LONG and seed % 2:
            request = replace(trace.request, prompt=[*LONG_PROMPT, *trace.request.prompt])
            trace = replace(trace, request=request)
        if situation is Situation.BRIEF:
            trace = replace(trace, reply=trace.reply[:12])
        if situation is Situation.LIMITED:
            request = replace(trace.request, max_tokens=48)
            trace = replace(trace, request=request, reply=trace.reply[:48])
        busy = situation is Situation.BUSY and 3 * seed < len(recording.traces)
        pacer, lookup = Pacer(profile), not useless
        rates.append(
            speedup(trace, BUSY if busy else machine, recording.tokenizer, pacer, noise, lookup)
        )
    return geometric_mean(rates)


def set_constants(changes: Mapping[str, object]) -> None:
    for field in fields(PACER):  # Every module holds this one instance.
        object.__setattr__(PACER, field.name, changes.get(field.name, field.default))


def replay_all(path: Path, trial: tuple[Situation, Mapping[str, object]]) -> list[float]:
    """The mean speed-up on each curve. Run it in a process of its own."""
    situation, changes = trial
    set_constants(changes)
    recording = Recording.read(path)
    return [mean_speedup(recording, m, situation) for m in (recording.machine, *CURVES.values())]


def main() -> None:
    rules = sys.argv[2:] or list(RULES)
    if len(sys.argv) < 2 or not set(rules) <= set(RULES):
        raise SystemExit(f"{__doc__}\nThe rules are: {', '.join(RULES)}.")
    situations = list(dict.fromkeys(RULES[rule][0] for rule in rules))
    trials = [*((situation, {}) for situation in situations), *(RULES[rule] for rule in rules)]
    with ProcessPoolExecutor() as pool:
        results = pool.map(partial(replay_all, Path(sys.argv[1])), trials)
        whole = dict(zip(situations, results, strict=False))
        print(f"| | recorded | {' | '.join(CURVES)} |")
        for situation, rates in whole.items():
            print(
                f"| Every rule, when {situation.value} | {' | '.join(f'{r:.3f}×' for r in rates)} |"
            )
        for rule, without in zip(rules, results, strict=True):
            gains = [a / b - 1 for a, b in zip(whole[RULES[rule][0]], without, strict=True)]
            print(f"| {rule} | {' | '.join(f'{gain:+.1%}' for gain in gains)} |", flush=True)


if __name__ == "__main__":
    main()
