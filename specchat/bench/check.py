"""Answers "which draft should I use?" by trying each one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import geometric_mean, median

from specchat.bench.cases import own_cases, requests_for
from specchat.bench.runs import PLAIN, Mode, Trial, run_trials, warm_up
from specchat.decoding.events import Request
from specchat.decoding.tally import Tally
from specchat.errors import UserError
from specchat.loading.catalogue import drafts_at_hand, record_speedup
from specchat.loading.plan import store_for
from specchat.loading.vocabularies import describe
from specchat.reporting import Reporter
from specchat.runtime.instruments import agreement
from specchat.runtime.scheduler import Scheduler
from specchat.settings.options import Settings

KINDS = ("chat", "code", "edit")
_LENGTH, _REPEATS = 48, 3
_CLEAR_GAIN = 1.08  # Less than this is within the noise of so short a test.
_NOISY = 1.25  # The highest repeat over the lowest.


@dataclass(frozen=True)
class Finding:
    draft: str
    vocabulary: str
    size_ratio: float
    step_ratio: float
    acceptance: dict[str, float]
    """By kind: how often the draft's next token was the target's, along the target's reply."""
    speedup: dict[str, float]
    """The median of the repeats. Each is held to the tokens per pass, since more is noise."""
    mean_speedup: float
    verdict: str
    speedup_range: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The lowest and the highest repeat."""


def check_drafts(
    scheduler: Scheduler,
    settings: Settings,
    reporter: Reporter,
    drafts: Sequence[str],
    found: Callable[[Finding], None] = lambda _: None,
) -> list[Finding]:
    """Each draft is measured alone, but `auto` with lookup, as it runs. The best comes first.

    The likeliest are tried first, and `found` hears of each as soon as it is known.
    """
    settings = replace(settings, max_tokens=settings.max_tokens or _LENGTH)
    pair, cases = scheduler.pair, {c.kind: c for c in own_cases() if c.kind in KINDS}
    requests = requests_for(pair, settings, [*cases.values()], reporter)
    tuned = pair.choice.tuned(store_for(settings, reporter))
    behind_auto = [str(tuned.path)] if tuned else pair.choice.candidates()[:1]
    likeliest = ["auto", *behind_auto, "lookup", *drafts_at_hand(pair.weights), "shallow"]
    names = list(dict.fromkeys(drafts or (name for name in likeliest if name != "none")))
    findings = []
    for name in names:
        if name == "none":
            raise UserError(
                f"'{name}' names no draft here. Name a model, a head, lookup or shallow."
            )
        mode = Mode(name, lookup=name == "auto")
        try:
            mode.drafting(scheduler, reporter)
        except UserError as error:
            if drafts:
                raise
            reporter.notice(f"Skipping {name}: {error}")
            continue
        with reporter.progress(f"Trying {name}") as progress:
            warm_up(scheduler, requests[0][1], [mode], reporter)
            repeated = [request for request in requests for _ in range(_REPEATS)]
            trials = list(run_trials(scheduler, repeated, [mode], lambda _: False, progress))
            findings.append(_finding(scheduler, mode, dict(requests), trials))
        found(findings[-1])
        scheduler.call(pair.release_drafts)
    for finding in findings:
        if finding.draft == "auto" and not _noisy(finding.speedup_range):
            record_speedup(scheduler.pair.name, finding.mean_speedup)
    return sorted(findings, key=lambda finding: -finding.mean_speedup)


def _finding(
    scheduler: Scheduler, mode: Mode, requests: Mapping[str, Request], trials: Sequence[Trial]
) -> Finding:
    pair, drafting = scheduler.pair, mode.drafting(scheduler)
    drafter, vocabulary = pair.drafters(drafting)[0], "the target's own"
    if draft := drafting.draft:
        own = pair.tokenizer if draft.graft else pair.drafts[draft].model.tokenizer
        vocabulary = describe(pair.tokenizer, own)
    acceptance, speedup, ranges, ratios = {}, {}, {}, []
    for kind in dict.fromkeys(trial.kind for trial in trials):
        replies = [(t.runs[PLAIN].tally, t.runs[mode].tally) for t in trials if t.kind == kind]
        if all(tally.tokens_per_s for both in replies for tally in both):
            guess = partial(agreement, drafter, pair.context, requests[kind], replies[0][0].tokens)
            acceptance[kind], step_s = scheduler.call(guess)
            speedup[kind], ranges[kind] = supported_speedup(replies)
            ratios.append(step_s * median(plain.tokens_per_s or 0 for plain, _ in replies))
    if not speedup:
        raise UserError("The target's replies were too short to time. Raise --max-tokens.")
    return Finding(
        draft=mode.draft,
        vocabulary=vocabulary,
        size_ratio=drafter.weight,
        step_ratio=median(ratios),
        acceptance=acceptance,
        speedup=speedup,
        mean_speedup=geometric_mean(speedup.values()),
        verdict=verdict(speedup, acceptance, median(ratios), ranges),
        speedup_range=ranges,
    )


def supported_speedup(replies: Sequence[tuple[Tally, Tally]]) -> tuple[float, tuple[float, float]]:
    """From pairs of a plain and a drafted reply: the speed-up, and the range of its timings."""
    ceiling = median(drafted.tokens_per_pass or 1 for _, drafted in replies)
    rates = ((drafted.tokens_per_s or 0, plain.tokens_per_s or 1) for plain, drafted in replies)
    timed = [min(drafted / plain, ceiling) for drafted, plain in rates]
    return median(timed), (min(timed), max(timed))


def advice(findings: Sequence[Finding]) -> str | None:
    """What to do, if `auto` is among the findings. They come with the best first."""
    if not (auto := next((finding for finding in findings if finding.draft == "auto"), None)):
        return None
    best = findings[0]
    if best.mean_speedup >= _CLEAR_GAIN * auto.mean_speedup and not _noisy(best.speedup_range):
        return f"Use --draft {best.draft}, which beats auto here."
    return "Keep --draft auto, the default: no other draft is clearly faster."


def _noisy(ranges: Mapping[str, tuple[float, float]]) -> list[str]:
    """The kinds whose repeats disagree widely, and on whether there is a gain."""
    return [k for k, (low, high) in ranges.items() if low < _CLEAR_GAIN <= high > _NOISY * low]


def verdict(
    speedup: dict[str, float],
    acceptance: dict[str, float],
    step_ratio: float,
    ranges: Mapping[str, tuple[float, float]] | None = None,
) -> str:
    """A draft helps with a kind of work only if it did so in every repeat."""
    ranges = ranges or {kind: (gain, gain) for kind, gain in speedup.items()}
    helped = [kind for kind, gain in speedup.items() if min(gain, ranges[kind][0]) >= _CLEAR_GAIN]
    if noisy := _noisy(ranges):
        known = f"It helps with {' and '.join(helped)}. " if helped else ""
        return (
            f"{known}No verdict on {' or '.join(noisy)}: the timings vary too much. "
            "Try again when the machine is idle."
        )
    if len(helped) == len(speedup):
        return "Use it: it is faster on every kind of work tried."
    if helped:
        return f"It helps with {' and '.join(helped)}, and makes no clear difference elsewhere."
    if step_ratio > 0.4:
        return "No gain: its step costs too much beside the target's."
    if max(acceptance.values()) < 0.5:
        return "No gain: it too rarely guesses what the target writes."
    return "No gain: it guesses well, but checking its guesses costs as much as it saves here."
