"""Has the target answer many prompts at once, since a wide pass costs least for each token."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from specchat.decoding.events import Request
from specchat.loading.pair import Drafting
from specchat.runtime.jobs import Job
from specchat.runtime.scheduler import Scheduler
from specchat.tuning.examples import TOP, Example
from specchat.tuning.prompts import Lane

_UNDRAFTED = Drafting()  # So wide a pass has no room for guesses.


def write_examples(
    scheduler: Scheduler,
    lanes: Sequence[Lane],
    request_for: Callable[[Lane], Request | None],
    go_on: Callable[[], bool],
) -> Iterator[Example]:
    """Until the lanes have no more requests, or `go_on` says no. A reply's start counts too."""
    lane_of: dict[Job, Lane] = {}

    def submit(lane: Lane) -> None:
        if request := request_for(lane):
            lane_of[job := Job(replace(request, logprobs=TOP), _UNDRAFTED)] = lane
            scheduler.submit(job)

    def finished(job: Job) -> list[Example]:
        lane, places = lane_of.pop(job), job.reply.logprobs if job.reply else ()
        return [Example.of(lane.work, job.request, places)] if places else []

    for lane in lanes:
        submit(lane)
    while lane_of and go_on():
        scheduler.step()
        for job, lane in [*lane_of.items()]:
            while not job.unread.empty():
                if isinstance(event := job.unread.get(), Exception):
                    raise event
            if job.reply and job.reply.finish_reason:
                yield from finished(job)
                submit(lane)
    for job in [*lane_of]:
        job.cancelled = True
        yield from finished(job)
