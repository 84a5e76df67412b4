import pytest

from specchat.decoding.events import Request, Sampling
from specchat.errors import UserError
from specchat.loading.pair import Pair
from specchat.runtime.scheduler import Scheduler
from specchat.settings.options import LoadSettings
from tests.support import pairs
from tests.support.pairs import drain, engine_of, tally_of
from tests.support.simulation import run


@pytest.fixture(params=["llamacpp", "pytorch"])
def pair(request, tiny):
    model = str(tiny("full", "pytorch"))
    with Pair(
        LoadSettings(model, model, 2, backend=request.param, dtype="float32", slots=3)
    ) as pair:
        yield pair


def submit(scheduler, prompt, tokens=40, **options):
    return pairs.submit(scheduler, Request([*prompt], Sampling(0.3), max_tokens=tokens, **options))


def test_requests_join_and_leave_between_rounds_with_the_text_that_they_get_alone(pair):
    scheduler, jobs = Scheduler(pair), []
    for n in range(8):
        jobs.append(submit(scheduler, b"abc" * (1 + 11 * n), 10 + 7 * n, seed=n))
        scheduler.step()
    drain(scheduler)
    for job in jobs:
        assert tally_of(job).tokens == run(engine_of(pair, "none"), job.request).tokens
    assert any(job.tally.accepted for job in jobs)


def test_a_long_prompt_does_not_stall_a_reply(pair):
    scheduler = Scheduler(pair)
    short = submit(scheduler, b"hi")
    scheduler.step()
    long = submit(scheduler, b"x" * 900)
    while not long.written:
        scheduler.step()
        tally_of(short), tally_of(long)
    assert len(short.tally.rounds) > 7


def test_a_request_takes_the_slot_that_has_its_prefix(pair):
    scheduler = Scheduler(pair)
    for prompt in (b"a" * 200, b"b" * 200, b"c" * 9, b"a" * 200 + b"more"):
        job = submit(scheduler, prompt, 12)
        drain(scheduler)
    assert tally_of(job).cached >= 200
    pair.forget()
    assert tally_of(job).tokens == run(engine_of(pair, "none"), job.request).tokens


def test_a_cancelled_request_frees_its_place_within_a_round(pair):
    scheduler = Scheduler(pair)
    jobs = [submit(scheduler, b"hi") for _ in range(4)]
    scheduler.step()
    jobs[0].cancelled = True
    scheduler.step()
    assert scheduler.jobs == jobs[1:] and all(job.written for job in jobs[1:])


def test_a_failing_request_harms_no_other(pair):
    class Broken:
        def feed(self, text):
            raise RuntimeError("broken rule")

    scheduler = Scheduler(pair)
    first = submit(scheduler, b"one")
    scheduler.step()
    rule, token = submit(scheduler, b"two", rules=[Broken]), submit(scheduler, [10**6])
    scheduler.step()
    for job in (rule, token):
        with pytest.raises((RuntimeError, IndexError, UserError)):
            tally_of(job)
    drain(scheduler)
    assert tally_of(first).tokens == run(engine_of(pair, "none"), first.request).tokens


def test_replies_to_one_prompt_read_it_once(pair):
    scheduler = Scheduler(pair)
    jobs = [submit(scheduler, b"abc" * 100, seed=n) for n in range(3)]
    drain(scheduler)
    assert [tally_of(job).cached for job in jobs] == [0, 299, 299]
