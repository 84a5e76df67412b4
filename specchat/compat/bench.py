"""The first release's benchmark, whose functions took a pair."""

from typing import Any

from specchat.api.instruments import Instruments
from specchat.bench import benchmark, cases, check, runs
from specchat.compat.adapters import Pair, llm_of


def usable(pair: Pair, cases: Any) -> Any:
    return benchmark.usable(llm_of(pair), cases)


def run_benchmark(
    pair: Pair,
    settings: Any,
    cases: Any,
    drafts: Any,
    repeats: int = 1,
    sweep: bool = False,
    reuse_prompt: bool = False,
) -> Any:
    llm = llm_of(pair, settings)
    return benchmark.run_benchmark(llm, settings, cases, drafts, repeats, sweep, reuse_prompt)


def check_drafts(pair: Pair, settings: Any, drafts: Any) -> Any:
    return check.check_drafts(llm_of(pair), settings, drafts)


def run_once(pair: Pair, request: Any, mode: Any, cold: bool = True) -> Any:
    return runs.run_once(llm_of(pair), request, mode, cold)


def warm_up(pair: Pair, request: Any, modes: Any) -> Any:
    return runs.warm_up(llm_of(pair), request, modes)


def run_trials(pair: Pair, requests: Any, modes: Any, is_cold: Any, progress: Any) -> Any:
    return runs.run_trials(llm_of(pair), requests, modes, is_cold, progress)


def pass_costs(pair: Pair, prompt: Any, repeats: int = 3) -> Any:
    return Instruments(llm_of(pair)).pass_costs(prompt, repeats)


class Case(cases.Case):
    def request(self, pair: Pair, settings: Any) -> Any:  # type: ignore[override]
        return super().request(llm_of(pair), settings)


def own_cases() -> list[Case]:
    return [Case(**vars(case)) for case in cases.own_cases()]


def read_cases(path: Any) -> list[Case]:
    return [Case(**vars(case)) for case in cases.read_cases(path)]
