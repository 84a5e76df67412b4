import pytest

from specchat.decoding.events import Request, Sampling
from specchat.runtime.jobs import Job
from specchat.runtime.pair import Pair
from specchat.runtime.scheduler import QueueFullError, Scheduler
from specchat.settings.options import LoadSettings
from tests.support.pairs import engine_of
from tests.support.simulation import run


@pytest.fixture(params=["llamacpp", "pytorch"])
def pair(request, tiny):
    model = str(tiny("full", "pytorch"))
    with Pair(
        LoadSettings(model, model, 2, backend=request.param, dtype="float32", slots=3)
    ) as pair:
        yield pair


def submit(scheduler, prompt, tokens=40, **options):
    events = []
    job = Job(Request([*prompt], Sampling(0.3), max_tokens=tokens, **options), "", events.append)
    scheduler.submit(job)
    job.events = events
    return job


def drain(scheduler):
    while any(scheduler.load()):
        scheduler.step()


def test_requests_join_and_leave_between_rounds_with_the_text_that_they_get_alone(pair):
    scheduler, jobs = Scheduler(pair, 8), []
    for n in range(8):
        jobs.append(submit(scheduler, b"abc" * (1 + 11 * n), 10 + 7 * n, seed=n))
        scheduler.step()
    drain(scheduler)
    for job in jobs:
        assert job.tally.tokens == run(engine_of(pair, "none"), job.tally.request).tokens
    assert scheduler.totals.accepted


def test_a_long_prompt_does_not_stall_a_reply(pair):
    scheduler = Scheduler(pair, 0)
    short = submit(scheduler, b"hi")
    scheduler.step()
    long = submit(scheduler, b"x" * 900)
    while not long.events:
        scheduler.step()
    assert len(short.events) > 7


def test_a_request_takes_the_slot_that_has_its_prefix(pair):
    scheduler = Scheduler(pair, 0)
    for prompt in (b"a" * 200, b"b" * 200, b"c" * 9, b"a" * 200 + b"more"):
        job = submit(scheduler, prompt, 12)
        drain(scheduler)
    assert job.cached >= 200
    pair.clear_caches()
    assert job.tally.tokens == run(engine_of(pair, "none"), job.tally.request).tokens


def test_a_cancelled_request_frees_its_place_within_a_round(pair):
    scheduler = Scheduler(pair, 1)
    jobs = [submit(scheduler, b"hi") for _ in range(4)]
    scheduler.step()
    with pytest.raises(QueueFullError):
        submit(scheduler, b"hi")
    jobs[0].cancelled = True
    scheduler.step()
    assert scheduler.load() == (jobs[1:], 0)


def test_a_failing_request_harms_no_other(pair):
    class Broken:
        def feed(self, text):
            raise RuntimeError("broken rule")

    scheduler = Scheduler(pair, 0)
    first = submit(scheduler, b"one")
    scheduler.step()
    rule, token = submit(scheduler, b"two", rules=[Broken]), submit(scheduler, [10**6])
    drain(scheduler)
    assert all(isinstance(job.events[-1], Exception) for job in (rule, token))
    assert first.tally.tokens == run(engine_of(pair, "none"), first.tally.request).tokens


def test_the_queue_counts_requests_and_not_their_replies(pair):
    scheduler = Scheduler(pair, 2)
    for _ in range(pair.settings.slots + 2):
        scheduler.submit(*(Job(Request([1, 2]), "", print) for _ in range(16)))
    with pytest.raises(QueueFullError):
        submit(scheduler, b"hi")
