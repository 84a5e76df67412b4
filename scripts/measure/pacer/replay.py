"""Runs the real engine and pacer on recorded guesses, with a simulated target and clock."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from specchat.backends.cache import PrefixCache, Run
from specchat.decoding.contracts import Ask, Drafter, Proposal
from specchat.decoding.engine import Engine
from specchat.decoding.events import Request
from specchat.decoding.limits import MAX_DRAFT
from specchat.decoding.pacer.pacer import Pacer
from specchat.decoding.tally import Tally
from specchat.decoding.tokens import Ranking
from specchat.drafters.lookup import LookupDrafter
from specchat.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Trace:
    """A reply of the target, with what each drafter would guess at each of its positions."""

    kind: str
    request: Request
    reply: list[int]
    modelled: list[Proposal]
    looked_up: list[Proposal]


@dataclass(frozen=True)
class Machine:
    """Costs, in plain passes of the target."""

    passes: dict[int, float]
    """By width. Other widths lie on a line between these."""
    step: float
    read: float
    """Of the draft model: for a step, and for each further token that it reads."""
    attention: float = 0
    """What a thousand tokens of context add to a pass. Each further token adds a quarter of it."""
    rivals: int = 4
    """How many second choices a pass may have."""

    def cost(self, width: int, context: int = 0) -> float:
        return self._by_width[width] + self.attention * context / 1000 * (3 + width) / 4

    @cached_property
    def _by_width(self) -> list[float]:
        known, costs = zip(*self.passes.items(), strict=True)
        widths = np.arange(2 * MAX_DRAFT)
        return [*map(float, np.interp(widths, known, costs) * np.maximum(widths / known[-1], 1))]


@dataclass(frozen=True)
class Recording:
    traces: list[Trace]
    machine: Machine
    pieces: Sequence[bytes]
    ends: frozenset[int]

    @staticmethod
    def read(path: Path) -> "Recording":
        """The file is a pickle, so read only your own."""
        recording: Recording = pickle.loads(path.read_bytes())
        return recording

    @property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(lambda *_: [], self.pieces, {}, self.ends)


class Replay(PrefixCache):
    """Stands in for the target, the draft model and the clock."""

    name = "model"

    def __init__(
        self, trace: Trace, machine: Machine, end: int, noise: Callable[[], float]
    ) -> None:
        super().__init__(1 << 14, 1, 1 << 14, recurrent=False, max_rivals=machine.rivals)
        self.weight = machine.step / 2
        self.now = self.spent = 0.0
        """The time that the pacer sees, and the same without noise and the prompt's pass."""
        self._trace, self._machine, self._noise = trace, machine, noise
        self._reply = [*trace.reply, end]  # The pacer cannot see the end coming.
        self._seen = 0

    def backlog(self, ask: Ask) -> int:
        return max(len(ask.tokens) + len(ask.path) - self._seen, 1)

    def propose(self, asks: Sequence[Ask]) -> list[Proposal]:
        (ask,) = asks
        read = min(self.backlog(ask), ask.allowance)
        self._spend(self._machine.step + self._machine.read * (read - 1))
        self._seen = len(ask.tokens) + len(ask.path)
        # Guesses were recorded only along the reply. A path that has left it gets them too.
        emitted, modelled = len(ask.tokens) - ask.sampler.origin, self._trace.modelled
        at = emitted + len(ask.path)
        return [modelled[at] if at < len(modelled) else Proposal()]

    def close(self) -> None:
        pass

    def _spend(self, cost: float) -> None:
        self.now += cost * self._noise()
        self.spent += cost

    def _run(self, runs: Sequence[Run]) -> list[list[Ranking]]:
        (run,) = runs
        end = run.start + len(run.tokens)
        if run.start:
            self._spend(self._machine.cost(run.rows + len(run.rivals), run.start))
        following = [*range(end - run.rows + 1, end + 1), *(r.depth + 1 for r in run.rivals)]
        reply, origin = self._reply, len(self._trace.request.prompt)
        return [[[(reply[min(at - origin, len(reply) - 1)], 1.0)] for at in following]]

    def _truncate(self, slot: int, length: int) -> bool:
        return True

    def _promote(self, slot: int, rival: int, position: int) -> None:
        pass


def speedup(
    trace: Trace,
    machine: Machine,
    tokenizer: Tokenizer,
    pacer: Pacer,
    noise: Callable[[], float] = lambda: 1,
    lookup: bool = True,
) -> float:
    """The pacer's rate on one trace, over plain decoding's."""
    replay = Replay(trace, machine, min(tokenizer.ends), noise)
    drafters: list[Drafter] = [replay, LookupDrafter()] if lookup else [replay]
    tally = Tally(trace.request)
    for event in Engine(replay, tokenizer, drafters, pacer, clock=lambda: replay.now).generate(
        trace.request
    ):
        tally.add(event)
    assert tally.tokens == trace.reply
    origin, written = len(trace.request.prompt), sum(len(r.spans) for r in tally.rounds[1:])
    return sum(machine.cost(1, origin + n) for n in range(written)) / replay.spent
