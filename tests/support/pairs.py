"""A pair's requests and engine, for tests below the API."""

import os
from dataclasses import replace
from functools import partial

import numpy as np

from specchat.decoding.contracts import Feed
from specchat.decoding.tally import Tally
from specchat.decoding.tokens import as_tokens
from specchat.runtime.jobs import Job
from specchat.runtime.scheduler import Scheduler
from specchat.tasks.running import request_for
from specchat.tasks.task import ChatTask, CompletionTask, TextTask
from specchat.text.messages import Message

DEVICE = os.environ.get("TEST_DEVICE", "cpu")
"""`scripts/vulkan` sets it to auto."""


def pair_of(llm):
    return llm.service.scheduler(llm.settings).pair


def drafting_of(pair, draft=None, length=None, lookup=True):
    """By default, as the pair was loaded."""
    own = {"draft": draft, "draft_length": length, "lookup": lookup} if draft else {}
    return pair.drafting(replace(pair.settings, **own))


def engine_of(pair, draft=None, length=None, lookup=None):
    lookup = pair.settings.lookup if lookup is None else lookup
    return Scheduler(pair).engine(drafting_of(pair, draft, length, lookup))


def described(pair):
    return pair.describe(drafting_of(pair))


def one_reply(pair, settings, prompt, raw=False):
    task = TextTask(settings, prompt) if raw else ChatTask(settings, [Message("user", prompt)])
    return request_for(pair, task)


def worst_shortfall(pair, reply):
    """How far a token of the reply lies below the best logit, at most, when read one by one."""
    shortfalls = []
    for count, token in enumerate(reply.tokens):
        sequence = as_tokens([*reply.request.prompt, *reply.tokens[:count]])
        logits = pair.context.score([Feed(sequence)])[0][0]
        shortfalls.append(logits.max() - logits[token])
    return np.max(shortfalls)


def draft_of(pair, draft=None):
    return pair.drafts[drafting_of(pair, draft and str(draft)).draft]


def submit(scheduler, request):
    scheduler.submit(job := Job(request, drafting_of(scheduler.pair)))
    return job


def tally_of(job):
    """Of what has been delivered. A failure is raised."""
    job.tally = vars(job).get("tally", Tally(job.request))
    while not job.unread.empty():
        if isinstance(event := job.unread.get(), Exception):
            raise event
        job.tally.add(event)
    return job.tally


def drain(scheduler):
    while jobs := scheduler.jobs:
        for job in jobs:
            tally_of(job)
        scheduler.step()


def together(pair, requests):
    jobs = [*map(partial(submit, scheduler := Scheduler(pair)), requests)]
    drain(scheduler)
    return [*map(tally_of, jobs)]


def request_of(stream):
    """All of what the engine is asked."""
    return request_for(pair_of(stream.llm), stream.task)


def completing(pair, settings, *given):
    return request_for(pair, CompletionTask(settings, *given))
