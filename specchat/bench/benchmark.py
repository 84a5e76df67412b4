"""A whole benchmark: from prompts and drafts to figures."""

from collections.abc import Sequence
from dataclasses import dataclass

from specchat.api.instruments import Instruments, record_speedup
from specchat.api.llm import LLM
from specchat.api.machine import processor_name
from specchat.bench.cases import DEFAULT_LENGTH, Case, own_cases
from specchat.bench.figures import Figures, summarise
from specchat.bench.runs import Mode, run_trials, warm_up
from specchat.errors import UserError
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


def usable(llm: LLM, cases: Sequence[Case]) -> Sequence[Case]:
    """A base model can only complete code."""
    completions = [case for case in cases if case.task == "complete"]
    if llm.tokenizer.chat_template or not completions or len(completions) == len(cases):
        return cases
    llm.reporter.notice(f"{llm.name} has no chat template, so only code completion is measured.")
    return completions


def run_benchmark(
    llm: LLM,
    settings: Settings,
    cases: Sequence[Case],
    drafts: Sequence[str],
    repeats: int = 1,
    sweep: bool = False,
    reuse_prompt: bool = False,
) -> Benchmark:
    requests = [(case.kind, case.request(llm, settings)) for case in usable(llm, cases)]
    chosen = [
        Mode(draft, settings.draft_length) for draft in dict.fromkeys(drafts) if draft != "none"
    ]
    swept = [Mode(chosen[0].draft, n) for n in (None, *SWEPT_LENGTHS)] if sweep and chosen else []
    swept = [mode for mode in swept if mode not in chosen]

    with llm.reporter.progress(f"Running {len(requests)} prompts") as progress:
        memory = warm_up(llm, min((r for _, r in requests), key=lambda r: len(r.prompt)), chosen)
        trials = run_trials(
            llm,
            requests * repeats,
            chosen + swept,
            lambda m: not (reuse_prompt or m in swept),
            progress,
        )
        results = summarise(list(trials), memory)
        costs = Instruments(llm).pass_costs(requests[0][1].prompt) if sweep else {}
    if not results:
        raise UserError(
            "Every reply was too short to time. Use other prompts, or raise --max-tokens."
        )
    is_full_run = list(cases) == own_cases() and not (
        settings.max_tokens and settings.max_tokens < DEFAULT_LENGTH
    )
    for figures in results if is_full_run else ():  # Only that stands for the pair in the list.
        if (figures.kind, figures.draft, figures.draft_length) == (results[-1].kind, "auto", None):
            record_speedup(llm.name, figures.speedup.mean)

    first = requests[0][1]
    sampling = f"temperature {first.sampling.temp}" if first.sampling.temp else "greedy"
    method = (
        f"{len(requests)} prompts, {repeats} run{'s' * (repeats > 1)} each, {sampling}, "
        f"up to {first.max_tokens} tokens. "
        "Modes take turns on each prompt. Rates are by the wall clock after the first token: "
        "the geometric mean, then the lowest and highest."
    )
    return Benchmark(llm.name, Instruments(llm).setup, processor_name(), method, results, costs)
