"""A pair's requests and engine, for tests below the API."""

import os

from specchat.api.host import Host
from specchat.api.llm import LLM
from specchat.runtime.jobs import Drafting
from specchat.runtime.scheduler import Scheduler

DEVICE = os.environ.get("TEST_DEVICE", "cpu")
"""`scripts/vulkan` sets it to auto."""


def engine_of(pair, draft=None, length=None, lookup=None):
    return Scheduler(pair).engine(draft and Drafting(draft, length, lookup))


def one_reply(pair, settings, prompt, raw=False):
    return LLM(Host(Scheduler(pair)), settings).generate(prompt, raw=raw).request
