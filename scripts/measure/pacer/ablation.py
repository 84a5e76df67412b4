"""Show what each of the pacer's rules earns, by replaying recorded guesses without it.

python scripts/measure/pacer/ablation.py FILE [RULE ...]

FILE comes from `record.py`. Each rule is tried on the recording's own cost curve and on four
others, with a noisy clock, in each of the situations below. A cell is the speed with the rule over
the speed without it, as a geometric mean of the replies, on the curve where the rule earns most.
"""

import math
import random
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from replay import Machine, Recording, Trace, speedup

from specchat.decoding.contracts import Proposal
from specchat.decoding.pacer.constants import PACER
from specchat.decoding.pacer.costs import Costs
from specchat.decoding.pacer.pacer import Pacer, PacerProfile

NEVER = 10**9
RULES: dict[str, dict[str, object]] = {
    "curve for each band": {"first_band": NEVER},
    "reset after stalls": {"stall_deviations": NEVER},
    "clip outliers": {"quick_outlier": NEVER, "slow_outlier": NEVER},
    "lower confidence bound": {"optimism": 0},
    "retry unsettled widths": {"most_unsettled_doubt": 0},
    "discount untried widths": {"untried_discount": 1, "wide_untried_discount": 1},
    "smaller wide discount": {"wide_draft": NEVER},
    "multiples of the tile": {"tile": 1},
    "retime the baseline": {"baseline_rounds": NEVER},
    "clip draft timings": {"draft_error_range": (-1, NEVER, NEVER)},
    "step's price decays": {"price_decay": 1},
    "learn acceptance": {"prior_weight": NEVER},
    "calibrate each reply": {"reply_variance": 1e-9, "novel_variance": 0, "reply_drift": 0},
    "doubt new drafters": {"novel_variance": 0},
    "replies drift": {"reply_drift": 0, "reply_fade": 1},
    "safe guesses apart": {"safe_prior": 2},
    "outcomes in health": {"outcome_share": 0},
    "pause after misses": {"hopeless_misses": NEVER},
    "stopping bonus": {"stopping_bonus": 0},
    "more saving to start": {"saving_to_start": PACER.saving_to_stay},
    "backoff": {"pause_growth": 1},
    "backoff resets": {"guesses_to_recover": NEVER},
    "hope grows": {"hope_growth": 0},
    "budget for catch-up": {"free_catch_up": NEVER},
    "larger window budget": {"window_share": PACER.catch_up_share},
    "first sentence": {"longest_sentence": 0},
    "retry later": {"retry_tokens": 0},
    "learn reply length": {"reply_length_gain": 0},
    "no catch-up while copying": {"lookup_lead": NEVER},
    "look ahead": {"look_ahead": (1,)},
    "least rate": {"least_rate": 1},
    "sustained share": {"sustained_share": 1},
}
"""For each rule, the constants that switch it off."""

CURVES = {
    "arithmetic-bound": Machine({1: 1, 2: 1.05, 4: 1.45, 8: 2.7, 16: 5.2}, 0.14, 0.035, 0.25),
    "memory-bound": Machine({1: 1, 4: 1.1, 6: 1.25, 8: 1.6, 16: 3}, 0.14, 0.02, 0.25),
    "saw-tooth": Machine(
        {1: 1, 2: 1.5, 3: 2, 4: 1.7, 7: 3.2, 8: 3.1, 12: 4.2, 16: 5.2, 32: 9.3}, 0.15, 0.03, 0.4
    ),
    "flat": Machine({1: 1, 16: 1.15, 64: 1.6}, 0.3, 0.003, 0.02),
}
SITUATIONS = ("usual", "first run", "useless draft", "useless, first run", "draft recovers")


def noisy_clock(seed: int, first_run: bool) -> Callable[[], float]:
    """Jitter, a load that wanders, and stalls, which are commonest just after loading."""
    luck, calls, load = random.Random(seed), 0, random.Random(-seed).gauss(0, 0.2)

    def factor() -> float:
        nonlocal calls, load
        calls, load = calls + 1, 0.99 * load + luck.gauss(0, 0.02)
        stalled = luck.random() < (0.5 if first_run and calls < 3 else 0.02)
        return math.exp(load + luck.gauss(0, 0.08)) * (3 if stalled else 1)

    return factor


def spoiled(trace: Trace, share: float) -> Trace:
    """The draft model is as confident as it was, and wrong, over this share of the reply."""
    count = int(share * len(trace.reply))
    wrong = [
        Proposal(
            *([replace(g, token=g.token // 2 + 100) for g in part] for part in vars(p).values())
        )
        for p in trace.modelled[:count]
    ]
    return replace(trace, modelled=[*wrong, *trace.modelled[count:]])


def mean_speedup(recording: Recording, machine: Machine, situation: str) -> float:
    """Each reply is a run of its own, which starts from the profile that the last one stored."""
    share = 1 if "useless" in situation else 0.4 * ("recovers" in situation)
    profile, rates = PacerProfile(), []
    for seed, trace in enumerate(recording.traces, 1):
        if "first run" in situation:
            profile = PacerProfile()
        profile.costs = {
            band: Costs.from_record(c.as_record()) for band, c in profile.costs.items()
        }
        noise, trace = noisy_clock(seed, not profile.costs), spoiled(trace, share)
        rates.append(speedup(trace, machine, recording.tokenizer, Pacer(profile), noise, not share))
    return geometric_mean(rates)


def replay_all(path: Path, changes: Mapping[str, object]) -> dict[str, list[float]]:
    """By situation, the mean speed-up on each curve. Run it in a process of its own."""
    for field in fields(PACER):  # Every module holds this one instance.
        object.__setattr__(PACER, field.name, changes.get(field.name, field.default))
    recording = Recording.read(path)
    machines = [recording.machine, *CURVES.values()]
    return {s: [mean_speedup(recording, machine, s) for machine in machines] for s in SITUATIONS}


def main() -> None:
    rules = sys.argv[2:] or list(RULES)
    if len(sys.argv) < 2 or not set(rules) <= set(RULES):
        raise SystemExit(f"{__doc__}\nThe rules are: {', '.join(RULES)}.")
    with ProcessPoolExecutor() as pool:
        results = pool.map(partial(replay_all, Path(sys.argv[1])), [{}, *map(RULES.get, rules)])
        whole = next(results)
        print(f"Speed-ups with every rule, on the curves: recorded, {', '.join(CURVES)}")
        for situation, rates in whole.items():
            print(f"  {situation}: {', '.join(f'{rate:.3f}' for rate in rates)}")
        print(f"| Rule | {' | '.join(SITUATIONS)} | Mean of all |")
        for rule, without in zip(rules, results, strict=True):
            gains = [[a / b for a, b in zip(whole[s], without[s], strict=True)] for s in SITUATIONS]
            cells = [*map(max, gains), geometric_mean(gain for row in gains for gain in row)]
            print(f"| {rule} | {' | '.join(f'{cell - 1:+.1%}' for cell in cells)} |", flush=True)


if __name__ == "__main__":
    main()
