"""Stand-ins for a model, a drafter and a clock, to put the engine through chosen situations."""

import random

import numpy as np

from specchat.backends.cache import PrefixCache
from specchat.decoding.contracts import Guess, Node, Proposal
from specchat.decoding.engine import Engine
from specchat.decoding.tally import Tally
from specchat.decoding.tokens import joined


def run(engine, request):
    tally = Tally(request)
    for event in engine.generate(request):
        tally.add(event)
    return tally


def rival(depth, token):
    return Node(Guess(token, "", "", 1), depth, 1, 1)


def random_rivals(luck, length, count):
    """Second choices beside a draft of this length."""
    return [rival(luck.randrange(length + 1), token) for token in luck.sample(range(256), count)]


def rival_paths(feed):
    return [[*feed.draft[: node.depth], node.token] for node in feed.rivals]


class Clock:
    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now


class Formula(PrefixCache):
    """A model whose logits are a function of the tokens so far."""

    def __init__(self, logits_after, capacity=4096, slots=1):
        super().__init__(capacity, slots, 64, recurrent=False, max_rivals=4)
        self._logits_after = logits_after

    def _run(self, runs):
        return [self._rows(run) for run in runs]

    def _rows(self, run):
        whole = joined(self._slots[run.slot].held, run.tokens)
        pasts = [whole[:end] for end in range(len(whole) - run.rows + 1, len(whole) + 1)]
        pasts += [joined(whole[: node.depth], [node.token]) for node in run.rivals]
        return np.array([self._logits_after(past) for past in pasts], np.float32)

    def close(self):
        pass

    def _truncate(self, slot, length):
        return True

    def _promote(self, slot, rival, position):
        pass


def reciting(sequence, size=262, **options):
    """A model that is sure of each token of `sequence`, whatever came before."""
    return Formula(lambda past: 50 * (np.arange(size) == sequence[len(past)]), **options)


class Timed:
    """A context on a simulated machine, where a pass of n tokens takes `cost(n)`."""

    def __init__(self, context, cost=lambda width: 1.0):
        self._context, self._cost = context, cost
        self.clock, self.passes = Clock(), []
        self.rewind_s = 0.0

    def __getattr__(self, name):
        return getattr(self._context, name)

    def score(self, feeds):
        self.passes.append(feeds)
        self.clock.now += self._cost(sum(1 + len(f.draft) + len(f.rivals) for f in feeds))
        return self._context.score(feeds)

    def engine(self, tokenizer, drafters, pacer=None, length=None):
        return Engine(self, tokenizer, drafters, pacer, length, self.clock)


class Guesser:
    """A draft model that knows `sequence`, and errs on purpose. Its rival is then often right."""

    name = "guesser"

    def __init__(self, sequence, acceptance, clock=None, step=0.02, rivals=True):
        """`acceptance` is a chance, or a function from a position to one."""
        self.weight, self.steps = step, 0
        self._sequence, self._clock, self._rivals = sequence, clock or Clock(), rivals
        self._acceptance = acceptance if callable(acceptance) else lambda _: acceptance

    def backlog(self, ask):
        return 1

    def forget(self, slot):
        pass

    def propose(self, asks):
        self._clock.now += self.weight
        self.steps += 1
        return [self._propose(len(ask.tokens) + len(ask.path)) for ask in asks]

    def _propose(self, position):
        truth, luck = (
            self._sequence[min(position, len(self._sequence) - 1)],
            random.Random(position),
        )
        first, second = truth, (truth + 1) % 256
        if luck.random() >= self._acceptance(position):
            first, second = (truth + 2) % 256, truth if luck.random() < 0.5 else second
        rivals = [Guess(second, self.name, "second", 0.15)] * self._rivals
        return Proposal([Guess(first, self.name, "first", 0.6)], rivals)
