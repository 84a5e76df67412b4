"""Runs each prompt in every mode, back to back, so that the machine's drift cancels in a ratio."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from specchat.decoding.contracts import Feed
from specchat.decoding.events import Request
from specchat.decoding.tally import Tally
from specchat.decoding.tokens import as_tokens
from specchat.loading.pair import Drafting, Pair
from specchat.machine import used_memory
from specchat.reporting import Quiet, Reporter
from specchat.runtime.jobs import Job
from specchat.runtime.scheduler import Scheduler
from specchat.settings.options import Settings

_WARM_UP_TOKENS = 32


@dataclass(frozen=True)
class Mode:
    draft: str
    length: int | None = None
    lookup: bool | None = None

    @property
    def label(self) -> str:
        return f"{self.draft} ×{self.length}" if self.length else self.draft

    def drafting(self, scheduler: Scheduler, reporter: Reporter = Quiet()) -> Drafting:
        own = scheduler.pair.settings
        lookup = own.lookup if self.lookup is None else self.lookup
        settings = replace(own, draft=self.draft, draft_length=self.length, lookup=lookup)
        return scheduler.pair.drafting(settings, reporter, call=scheduler.call)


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


def own_scheduler(settings: Settings, reporter: Reporter) -> contextlib.closing[Scheduler]:
    """With the target alone, so that each draft's memory can be told."""
    return contextlib.closing(
        Scheduler(Pair(replace(settings.for_loading(), draft="none"), reporter))
    )


def run_once(scheduler: Scheduler, request: Request, mode: Mode, cold: bool = True) -> Run:
    """Drafters always start with nothing read, as they would on a new prompt."""
    scheduler.call(partial(scheduler.pair.forget, target=cold))
    tally, started = Tally(request), 0.0
    for event in scheduler.run(Job(request, mode.drafting(scheduler))):
        tally.add(event)
        if len(tally.rounds) <= 1:
            started = time.process_time()
    return Run(tally, time.process_time() - started, cold)


def warm_up(
    scheduler: Scheduler, request: Request, modes: Sequence[Mode], reporter: Reporter
) -> dict[str, int]:
    """Load each draft and run it once. Returns the memory that each added, in bytes."""
    request = replace(request, max_tokens=_WARM_UP_TOKENS)
    run_once(scheduler, request, PLAIN)
    by_model: dict[object, int] = defaultdict(int)
    model_of = {}
    for mode in dict.fromkeys(replace(mode, length=None) for mode in modes):
        before = used_memory()
        model_of[mode.draft] = mode.drafting(scheduler, reporter).draft
        run_once(scheduler, request, mode, cold=False)
        by_model[model_of[mode.draft]] += max(used_memory() - before, 0)
    return {draft: by_model[model] for draft, model in model_of.items()}


def run_trials(
    scheduler: Scheduler,
    requests: Sequence[tuple[str, Request]],
    modes: Sequence[Mode],
    is_cold: Callable[[Mode], bool],
    progress: Callable[[float], None],
) -> Iterator[Trial]:
    order = [PLAIN, *modes]
    for index, (kind, request) in enumerate(requests):
        if not all(map(is_cold, order)):
            scheduler.call(partial(scheduler.pair.context.score, [Feed(as_tokens(request.prompt))]))
        runs = {}
        for step in range(len(order)):
            mode = order[(index + step) % len(order)]  # No mode always goes first.
            runs[mode] = run_once(scheduler, request, mode, is_cold(mode))
            progress((index + (step + 1) / len(order)) / len(requests))
        yield Trial(kind, {mode: runs[mode] for mode in order})
