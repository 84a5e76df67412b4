"""Follows what other programs take of the processors, so that a pass uses only the free ones.

A pass's threads meet hundreds of times. If one must share its processor, all wait for it each time.
"""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import psutil

_WINDOW_S = 0.25  # The system counts in hundredths of a second, so a shorter one says little.
_PAUSE_S = 0.1  # What ran during a longer gap between passes says nothing of the next ones.
_SHARED = 0.35  # A thread that loses this much of its processor is no longer worth waiting for.
_CROWDED_SWITCHES = 10  # In a window. A thread that shares a processor leaves it every few ms.


@dataclass(frozen=True)
class Usage:
    processors: int
    """That this process may run on."""
    others_s: float
    """The time that other processes have had on them, since any fixed moment."""
    switches: int
    """How often a thread of this process has left its processor, since then."""


def read_usage() -> Usage:
    import resource

    times = psutil.cpu_times(percpu=True)
    if hasattr(os, "sched_getaffinity"):
        allowed = os.sched_getaffinity(0)
        times = [each for number, each in enumerate(times) if number in allowed] or times
    # Programs of low priority give way by themselves, unless this is one too.
    busy = sum(each.user + each.system + each.nice * (os.nice(0) > 0) for each in times)
    own = resource.getrusage(resource.RUSAGE_SELF)
    return Usage(len(times), busy - own.ru_utime - own.ru_stime, own.ru_nvcsw + own.ru_nivcsw)


class ThreadBudget:
    """How many threads a pass should have now."""

    def __init__(
        self,
        most: int,
        usage: Callable[[], Usage] = read_usage,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.most = self.threads = most
        self._usage, self._clock = usage, clock
        self._since, self._before = clock(), usage()
        self._last_pass: float | None = None

    def before_pass(self) -> int:
        now = self._clock()
        if self._last_pass is None:
            # The time of loading is a first window. Taking half of the threads at least makes
            # another specchat, which had them all, give up its share.
            self._measure(now, least=math.ceil(self.most / 2))
        elif now - self._last_pass > _PAUSE_S:
            self._since, self._before = now, self._usage()
        return self.threads

    def after_pass(self) -> None:
        self._last_pass = self._clock()
        self._measure(self._last_pass)

    def _measure(self, now: float, least: int = 1) -> None:
        if (seconds := now - self._since) < _WINDOW_S:
            return
        usage, before = self._usage(), self._before
        if self._last_pass is not None and usage.switches - before.switches < _CROWDED_SWITCHES:
            least = self.threads  # Whatever else ran, it was not in the way.
        free = usage.processors - (usage.others_s - before.others_s) / seconds
        self.threads = max(least, min(math.floor(free + _SHARED), self.most))
        self._since, self._before = now, usage


@cache
def thread_budget(most: int) -> ThreadBudget | None:
    """All of a process's models share it. None where the count of threads cannot change."""
    return ThreadBudget(most) if most > 1 and psutil.POSIX else None
