"""A pair's requests and engine, for tests below the API."""

from specchat.api.host import Host
from specchat.api.llm import LLM
from specchat.runtime.jobs import Drafting
from specchat.runtime.scheduler import Scheduler


def engine_of(pair, draft=None, length=None, lookup=None):
    return Scheduler(pair).engine(draft and Drafting(draft, length, lookup))


def one_reply(pair, settings, prompt, raw=False):
    return LLM(Host(Scheduler(pair)), settings).generate(prompt, raw=raw).request
