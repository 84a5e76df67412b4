"""Which of several loaded pairs gives way."""

import math

import pytest

from specchat.errors import UserError
from specchat.reporting import Quiet
from specchat.runtime import machine
from specchat.runtime.holder import Holder
from specchat.settings.options import LoadSettings


def test_the_longest_unused_pair_gives_way_and_one_in_use_never_does(parrot, monkeypatch):
    holder = Holder()
    monkeypatch.setattr(machine, "free_memory", lambda: 10**10 * (len(holder.held) < 2))

    def take(text):
        return holder.take(LoadSettings(str(parrot(text))), Quiet())

    first, second = take("first"), take("second")
    with pytest.raises(UserError, match="of memory"):
        take("third")
    for held in (second, first):
        holder.give_back(held, math.inf)
    third = take("third")
    assert holder.held == [first, third] and second.scheduler.pair.closed
    assert take("first") is first
    for held in (first, third):
        holder.give_back(held, 0)
    holder.expire_until(lambda: not holder.held)
    assert first.scheduler.pair.closed
