"""Runs each prompt in every mode, back to back, so that the machine's drift cancels in a ratio."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from specchat.api.events import Request, Tally
from specchat.api.instruments import Instruments
from specchat.api.llm import LLM
from specchat.api.machine import used_memory

_WARM_UP_TOKENS = 32


@dataclass(frozen=True)
class Mode:
    draft: str
    length: int | None = None
    lookup: bool | None = None

    @property
    def label(self) -> str:
        return f"{self.draft} ×{self.length}" if self.length else self.draft


PLAIN = Mode("none")


@dataclass(frozen=True)
class Run:
    tally: Tally
    processor_s: float
    """Of all threads, after the first token."""
    cold: bool
    """Whether the target read the whole prompt, so that the time to first token is real."""


@dataclass(frozen=True)
class Trial:
    kind: str
    runs: dict[Mode, Run]


def run_once(llm: LLM, request: Request, mode: Mode, cold: bool = True) -> Run:
    """Drafters always start with nothing read, as they would on a new prompt."""
    Instruments(llm).clear_caches(target=cold)
    lookup, started = llm.settings.lookup if mode.lookup is None else mode.lookup, 0.0
    stream = llm.stream(request, draft=mode.draft, draft_length=mode.length, lookup=lookup)
    for _ in stream.events():
        if len(stream.tally.rounds) <= 1:
            started = time.process_time()
    return Run(stream.tally, time.process_time() - started, cold)


def warm_up(llm: LLM, request: Request, modes: Sequence[Mode]) -> dict[str, int]:
    """Load each draft and run it once. Returns the memory that each added, in bytes."""
    request = replace(request, max_tokens=_WARM_UP_TOKENS)
    run_once(llm, request, PLAIN)
    model_of = Instruments(llm).draft_model_name
    by_model: dict[str | None, int] = defaultdict(int)
    for mode in dict.fromkeys(replace(mode, length=None) for mode in modes):
        before = used_memory()
        run_once(llm, request, mode, cold=False)
        by_model[model_of(mode.draft)] += max(used_memory() - before, 0)
    return {mode.draft: by_model[model_of(mode.draft)] for mode in modes}


def run_trials(
    llm: LLM,
    requests: Sequence[tuple[str, Request]],
    modes: Sequence[Mode],
    is_cold: Callable[[Mode], bool],
    progress: Callable[[float], None],
) -> Iterator[Trial]:
    order = [PLAIN, *modes]
    for index, (kind, request) in enumerate(requests):
        if not all(map(is_cold, order)):
            Instruments(llm).read(request.prompt)
        runs = {}
        for step in range(len(order)):
            mode = order[(index + step) % len(order)]  # No mode always goes first.
            runs[mode] = run_once(llm, request, mode, is_cold(mode))
            progress((index + (step + 1) / len(order)) / len(requests))
        yield Trial(kind, {mode: runs[mode] for mode in order})
