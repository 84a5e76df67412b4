"""Which of several loaded pairs gives way."""

import math

import pytest

from specchat import machine
from specchat.errors import UserError
from specchat.reporting import Quiet
from specchat.service.pool import ModelPool
from specchat.settings.options import Settings


def test_the_longest_unused_pair_gives_way_and_one_in_use_never_does(parrot, monkeypatch):
    pool = ModelPool()
    monkeypatch.setattr(machine, "free_memory", lambda: 10**10 * (len(pool.models) < 2))

    def take(text):
        return pool.take(Settings(str(parrot(text))), Quiet())

    first, second = take("first"), take("second")
    with pytest.raises(UserError, match="of memory"):
        take("third")
    for held in (second, first):
        pool.give_back(held, math.inf)
    third = take("third")
    assert pool.models == [first, third] and second.scheduler.pair.closed
    assert take("first") is first
    for held in (first, third):
        pool.give_back(held, 0)
    pool.expire_until(lambda: not pool.models)
    assert first.scheduler.pair.closed
