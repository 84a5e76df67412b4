"""A pair's requests and engine, for tests below the API."""

import os

import numpy as np

from specchat.api.host import Host
from specchat.api.llm import LLM
from specchat.decoding.contracts import Feed
from specchat.decoding.tokens import as_tokens
from specchat.runtime.jobs import Drafting
from specchat.runtime.scheduler import Scheduler

DEVICE = os.environ.get("TEST_DEVICE", "cpu")
"""`scripts/vulkan` sets it to auto."""


def engine_of(pair, draft=None, length=None, lookup=None):
    return Scheduler(pair).engine(draft and Drafting(draft, length, lookup))


def one_reply(pair, settings, prompt, raw=False):
    return LLM(Host(Scheduler(pair)), settings).generate(prompt, raw=raw).request


def worst_shortfall(pair, reply):
    """How far a token of the reply lies below the best logit, at most, when read one by one."""
    shortfalls = []
    for count, token in enumerate(reply.tokens):
        sequence = as_tokens([*reply.request.prompt, *reply.tokens[:count]])
        logits = pair.context.score([Feed(sequence)])[0][0]
        shortfalls.append(logits.max() - logits[token])
    return np.max(shortfalls)
