"""A whole benchmark: from prompts and drafts to figures."""

from collections.abc import Sequence
from dataclasses import dataclass

from specchat.bench.cases import Case
from specchat.bench.figures import Figures, summarise
from specchat.bench.runs import Mode, pass_costs, run_trials, warm_up
from specchat.errors import UserError
from specchat.runtime.machine import processor_name
from specchat.runtime.pair import Pair
from specchat.runtime.profiles import record_speedup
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


def usable(pair: Pair, cases: Sequence[Case]) -> Sequence[Case]:
    """A base model can only complete code."""
    completions = [case for case in cases if case.task == "complete"]
    if pair.has_template or not completions or len(completions) == len(cases):
        return cases
    pair.reporter.notice(f"{pair.name} has no chat template, so only code completion is measured.")
    return completions


def run_benchmark(
    pair: Pair,
    settings: Settings,
    cases: Sequence[Case],
    drafts: Sequence[str],
    repeats: int = 1,
    sweep: bool = False,
    reuse_prompt: bool = False,
) -> Benchmark:
    requests = [(case.kind, case.request(pair, settings)) for case in usable(pair, cases)]
    chosen = [
        Mode(draft, settings.draft_length) for draft in dict.fromkeys(drafts) if draft != "none"
    ]
    swept = [Mode(chosen[0].draft, n) for n in (None, *SWEPT_LENGTHS)] if sweep and chosen else []
    swept = [mode for mode in swept if mode not in chosen]

    with pair.reporter.progress(f"Running {len(requests)} prompts") as progress:
        memory = warm_up(pair, min((r for _, r in requests), key=lambda r: len(r.prompt)), chosen)
        trials = run_trials(
            pair,
            requests * repeats,
            chosen + swept,
            lambda m: not (reuse_prompt or m in swept),
            progress,
        )
        results = summarise(list(trials), memory)
        costs = pass_costs(pair, requests[0][1].prompt) if sweep else {}
    if not results:
        raise UserError(
            "Every reply was too short to time. Use other prompts, or raise --max-tokens."
        )
    for figures in results:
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
