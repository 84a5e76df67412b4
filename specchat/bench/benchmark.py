"""A whole benchmark: from prompts and drafts to figures."""

from collections.abc import Sequence
from dataclasses import dataclass

from specchat.bench.cases import DEFAULT_LENGTH, Case, own_cases, requests_for
from specchat.bench.figures import Figures, summarise
from specchat.bench.runs import Mode, run_trials, warm_up
from specchat.decoding.tokens import as_tokens
from specchat.errors import UserError
from specchat.loading.catalogue import record_speedup
from specchat.machine import processor_name
from specchat.reporting import Reporter
from specchat.runtime.instruments import pass_costs
from specchat.runtime.scheduler import Scheduler
from specchat.settings.options import Settings

SWEPT_LENGTHS = (1, 2, 3, 5, 7)


@dataclass(frozen=True)
class Benchmark:
    model: str
    setup: str
    processor: str
    method: str
    results: list[Figures]
    pass_s: dict[int, float]
    """By width. Measured only for a plot."""


def run_benchmark(
    scheduler: Scheduler,
    settings: Settings,
    reporter: Reporter,
    cases: Sequence[Case],
    drafts: Sequence[str],
    repeats: int = 1,
    sweep: bool = False,
    reuse_prompt: bool = False,
) -> Benchmark:
    requests = requests_for(pair := scheduler.pair, settings, cases, reporter)
    chosen = [
        Mode(draft, settings.draft_length) for draft in dict.fromkeys(drafts) if draft != "none"
    ]
    swept = [Mode(chosen[0].draft, n) for n in (None, *SWEPT_LENGTHS)] if sweep and chosen else []
    swept = [mode for mode in swept if mode not in chosen]

    with reporter.progress(f"Running {len(requests)} prompts") as progress:
        shortest = min((request for _, request in requests), key=lambda each: len(each.prompt))
        memory = warm_up(scheduler, shortest, chosen, reporter)
        trials = run_trials(
            scheduler,
            requests * repeats,
            chosen + swept,
            lambda m: not (reuse_prompt or m in swept),
            progress,
        )
        results = summarise(list(trials), memory)
        prompt = as_tokens(requests[0][1].prompt)
        costs = scheduler.call(lambda: pass_costs(pair.context, prompt, 32, 3)) if sweep else {}
    if not results:
        raise UserError(
            "Every reply was too short to time. Use other prompts, or raise --max-tokens."
        )
    is_full_run = list(cases) == own_cases() and not (
        settings.max_tokens and settings.max_tokens < DEFAULT_LENGTH
    )
    for figures in results if is_full_run else ():  # Only that stands for the pair in the list.
        if (figures.kind, figures.draft, figures.draft_length) == (results[-1].kind, "auto", None):
            record_speedup(pair.name, figures.speedup.mean)

    first = requests[0][1]
    sampling = f"temperature {first.sampling.temp}" if first.sampling.temp else "greedy"
    method = (
        f"{len(requests)} prompts, {repeats} run{'s' * (repeats > 1)} each, {sampling}, "
        f"up to {first.max_tokens} tokens. "
        "Modes take turns on each prompt. Rates are by the wall clock after the first token: "
        "the geometric mean, then the lowest and highest."
    )
    return Benchmark(pair.name, pair.target.setup, processor_name(), method, results, costs)
