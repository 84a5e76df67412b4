"""Has the target answer many prompts at once, since a wide pass costs least for each token."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from specchat.decoding.events import Request
from specchat.runtime.jobs import Drafting, Job
from specchat.runtime.scheduler import Scheduler
from specchat.tuning.examples import TOP, Example
from specchat.tuning.prompts import Lane

_UNDRAFTED = Drafting("none")  # So wide a pass has no room for guesses.


def write_examples(
    scheduler: Scheduler,
    lanes: Sequence[Lane],
    request_for: Callable[[Lane], Request | None],
    go_on: Callable[[], bool],
) -> Iterator[Example]:
    """Until the lanes have no more requests, or `go_on` says no. A reply's start counts too."""
    lane_of: dict[Job, Lane] = {}

    def next_job(lane: Lane) -> list[Job]:
        if not (request := request_for(lane)):
            return []
        lane_of[job := Job(replace(request, logprobs=TOP), drafting=_UNDRAFTED)] = lane
        return [job]

    def finished(job: Job) -> list[Example]:
        lane, places = lane_of.pop(job), job.reply.logprobs if job.reply else ()
        return [Example.of(lane.work, job.tally.request, places)] if places else []

    for thinks in (True, False):  # These share a system prompt, which only the first must read.
        if jobs := [job for lane in lanes if lane.thinks == thinks for job in next_job(lane)]:
            scheduler.submit(*jobs)
    while lane_of and go_on():
        scheduler.step()
        for job, lane in [*lane_of.items()]:
            while job.unread:
                if isinstance(event := job.unread.popleft(), Exception):
                    raise event
            if job.tally.finish_reason:
                yield from finished(job)
                for following in next_job(lane):
                    scheduler.submit(following)
    for job in [*lane_of]:
        job.cancelled = True
        yield from finished(job)
