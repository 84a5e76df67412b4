import os
import subprocess
import sys
import time

import pytest

from specchat.backends.thread_budget import ThreadBudget, Usage, read_usage
from specchat.decoding.events import Request, Sampling
from specchat.loading.pair import Pair
from specchat.runtime.scheduler import Scheduler
from specchat.settings.options import LoadSettings
from tests.support.pairs import drafting_of, engine_of
from tests.support.simulation import run


class Machine:
    def __init__(self, processors):
        self.processors, self.now, self.others_s, self.switches = processors, 0, 0, 0

    def budget(self, most):
        def usage():
            return Usage(self.processors, self.others_s, self.switches)

        return ThreadBudget(most, usage, lambda: self.now)

    def wait(self, seconds, others):
        self.now += seconds
        self.others_s += seconds * others

    def passes(self, budget, others, count=10):
        """Returns the threads of the last. Others take that many processors, if they can."""
        for _ in range(count):
            threads = budget.before_pass()
            wanted = threads + others
            self.wait(0.08, others * min(self.processors / wanted, 1))
            self.switches += 20 * (wanted > self.processors)
            budget.after_pass()
        return threads


def test_it_follows_the_load_as_that_comes_and_goes():
    machine = Machine(8)
    budget = machine.budget(8)
    loads = (0, 1, 3, 0, 20, 0.2)
    assert [machine.passes(budget, load, count=16) for load in loads] == [8, 7, 5, 8, 1, 8]


def test_spare_processors_absorb_the_load():
    machine = Machine(16)
    assert machine.passes(machine.budget(8), others=6) == 8


@pytest.mark.parametrize(("processors", "threads"), [(2, 1), (8, 4)])
def test_the_first_pass_knows_the_load_of_the_loading_and_takes_a_fair_share(processors, threads):
    machine = Machine(processors)
    budget = machine.budget(processors)
    machine.wait(1, others=processors - 1)
    assert budget.before_pass() == threads


def test_what_ran_between_replies_or_while_it_was_stopped_does_not_count():
    machine = Machine(2)
    budget = machine.budget(2)
    machine.passes(budget, others=0)
    machine.wait(5, others=2)
    assert machine.passes(budget, others=0, count=2) == 2
    machine.wait(5, others=2)
    budget.after_pass()
    assert budget.threads == 2


def test_another_process_counts_as_load():
    before = read_usage()
    spin = "import time\nwhile time.process_time() < 0.3: pass"
    subprocess.run([sys.executable, "-c", spin], check=True)
    time.sleep(0.01)
    after = read_usage()
    assert after.others_s - before.others_s > 0.15 and after.switches > before.switches
    assert 1 <= after.processors <= os.cpu_count()


@pytest.mark.parametrize("backend", ["llamacpp", "pytorch"])
def test_a_reply_is_the_same_while_its_threads_come_and_go(tiny, backend, monkeypatch):
    import llama_cpp
    import torch

    class Changing(ThreadBudget):
        def after_pass(self):
            own = getattr(pair.context, "handle", None)
            used.append(llama_cpp.llama_n_threads(own) if own else torch.get_num_threads())
            self.threads = 1 + len(used) // 7 % 3

    monkeypatch.setattr("specchat.machine.usable_processors", lambda: 3)
    used, request = [], Request([*b"Once upon"], Sampling(0.8), seed=5, max_tokens=40)
    dtype = "float32" if backend == "pytorch" else "auto"
    with Pair(LoadSettings(str(tiny("full", backend)), "lookup", dtype=dtype, threads=3)) as pair:
        scheduler = Scheduler(pair)
        steady = run(engine_of(pair, "none"), request).tokens
        pair.context.budget = Changing(3)
        pair.context.budget.before_pass = lambda: pair.context.budget.threads
        assert run(scheduler.engine(drafting_of(pair)), request).tokens == steady
        assert {1, 2, 3} == set(used)
        assert set(scheduler.pacer.profile.costs) == {0, -1}  # Each has a curve of its own.
