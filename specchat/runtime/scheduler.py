"""Continuous batching: requests join and leave between rounds, and one pass serves them all."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from specchat.decoding.events import Reading, Request, Round
from specchat.decoding.reply import Reply
from specchat.decoding.tally import Tally
from specchat.decoding.tokens import as_tokens
from specchat.errors import UserError, WorkerLostError
from specchat.runtime.pair import Pair

_log = logging.getLogger(__name__)
_FOCUS_EVERY = 8  # Rounds. A slot that is taken again sooner is never set aside.
_IDLE = 2  # Seconds with no request, after which prompts are stored.


class QueueFullError(UserError):
    """Every slot and every place in the queue is taken."""


class Job:
    def __init__(
        self, request: Request, label: str, deliver: Callable[[Round | Exception], None]
    ) -> None:
        """`deliver` is called on the scheduler's thread, and must not block."""
        self.label, self.deliver = label, deliver
        self.tally = Tally(request)
        self.submitted = time.perf_counter()
        self.cached = 0
        """Tokens of the prompt that needed no reading."""
        self.index = 0
        """Its place among the replies to one prompt."""
        self.leader: Job | None = None
        """The first of those. This job waits for it to read the prompt, and takes a copy."""
        self.reading: Reading | None = None
        self.cancelled = False
        """Set from any thread. The job's slot is free by the next round."""


@dataclass
class Totals:
    tokens: int = 0
    drafted: int = 0
    accepted: int = 0
    endings: Counter[str] = field(default_factory=Counter)
    """Requests that have left, by "stop", "length", "cancelled", "failed" and "refused"."""


class Scheduler:
    def __init__(self, pair: Pair, queue_limit: int) -> None:
        self.pair, self.totals = pair, Totals()
        self._places = pair.choice.slots + queue_limit
        self._engine = pair.engine()
        self._waiting: deque[Job] = deque()
        self._live: dict[Reply, Job] = {}
        self._free = list(range(pair.choice.slots))  # The longest unused first.
        self._changed = threading.Condition()
        self._rounds = 0
        self._closing = False
        self.lost: WorkerLostError | None = None
        """Set once a worker is gone, after which every request fails."""

    def submit(self, job: Job, *others: Job) -> None:
        """`others` are further replies to the same prompt. They need no place in the queue."""
        with self._changed:
            self.check_room()
            for index, other in enumerate(others, 1):
                other.index, other.leader = index, job
            self._waiting += [job, *others]
            self._changed.notify()

    def check_room(self) -> None:
        with self._changed:
            self._drop_cancelled()
            requests = {job.leader or job for job in (*self._waiting, *self._live.values())}
            if len(requests) >= self._places:
                self.totals.endings["refused"] += 1
                raise QueueFullError("The server's queue is full. Try again shortly.")

    def load(self) -> tuple[list[Job], int]:
        """The live jobs, and how many are waiting."""
        with self._changed:
            return list(self._live.values()), len(self._waiting)

    def run(self, on_lost: Callable[[], None] = lambda: None) -> None:
        """Serve until `close`."""
        while self._wait():
            self.step()
            if self.lost:
                on_lost()

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()

    def step(self) -> None:
        admitted = self._admit()
        self._rounds += 1
        if self._live:
            focus = bool(admitted) or self._rounds % _FOCUS_EVERY == 0
            self._guarded(list(self._live), focus, admitted)

    def _wait(self) -> bool:
        prompts = self.pair.prompts
        if prompts and prompts.has_news and not self._wait_for_work(_IDLE):
            try:
                prompts.store()
            except Exception:  # The server must outlive it.
                _log.exception("A prompt could not be stored")
        self._wait_for_work(None)
        return not self._closing

    def _wait_for_work(self, seconds: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(
                lambda: bool(self._waiting or self._live or self._closing), seconds
            )

    def _admit(self) -> list[Reply]:
        admitted = []
        with self._changed:
            self._drop_cancelled()
            for reply in [reply for reply, job in self._live.items() if job.cancelled]:
                self._release(reply, "cancelled")
            for job in list(self._waiting):
                if not self._free or self._is_reading(job.leader):
                    continue
                self._waiting.remove(job)
                try:
                    admitted.append(self._begin(job))
                except Exception as error:
                    self.totals.endings["failed"] += 1
                    job.deliver(error)
        return admitted

    def _begin(self, job: Job) -> Reply:
        """Take the slot that has read most of the prompt, unless that saves next to nothing."""
        request = job.tally.request
        prompt = as_tokens(request.prompt[:-1])
        cached = {slot: self.pair.context.cached(prompt, slot) for slot in self._free}
        most = max(cached.values())
        slot = next(slot for slot in self._free if cached[slot] >= most - min(most // 4, 32))
        reply = self._engine.begin(request, slot)
        reply.started, job.cached = job.submitted, cached[slot]
        self._free.remove(slot)
        self._live[reply] = job
        return reply

    def _is_reading(self, job: Job | None) -> bool:
        return job in self._live.values() and job is not None and not job.tally.rounds

    def _restore(self, reply: Reply) -> None:
        job, prompt = self._live[reply], reply.tokens[:-1]
        for other, leader in self._live.items():
            if leader is job.leader:
                self.pair.copy_slot(prompt, other.slot, reply.slot)
        if self.pair.prompts:
            self.pair.prompts.restore(reply.request.prompt[:-1], reply.slot)
        job.cached = self.pair.context.cached(prompt, reply.slot)

    def _guarded(
        self, replies: list[Reply], focus: bool = False, new: Sequence[Reply] = ()
    ) -> None:
        """If a round fails, each request takes one alone, so that only the culprit is lost."""
        try:
            if focus:
                self.pair.focus([reply.slot for reply in replies])
            for reply in new:
                self._restore(reply)
            for reply, event in self._engine.step(replies):
                self._record(reply, event)
        except Exception as error:
            if isinstance(error, WorkerLostError):
                self.lost = error
            for reply in [reply for reply in replies if reply in self._live]:
                job = self._live[reply]
                intact = not reply.finish_reason and reply.emitted == len(job.tally.tokens)
                if intact and len(replies) > 1:
                    self._guarded([reply])
                else:
                    self._release(reply, "failed")
                    job.deliver(error)

    def _record(self, reply: Reply, event: Reading | Round) -> None:
        job = self._live[reply]
        if isinstance(event, Reading):
            job.reading = event
            return
        job.tally.add(event)
        self.totals.tokens += len(event.tokens)
        self.totals.drafted += event.drafted
        self.totals.accepted += event.accepted
        if event.finish_reason:
            self._release(reply, event.finish_reason)
        job.deliver(event)

    def _release(self, reply: Reply, ending: str) -> None:
        with self._changed:
            del self._live[reply]
            self._free.append(reply.slot)
            if self.pair.prompts:
                self.pair.prompts.expect(reply.tokens[:-1], reply.slot)
            self.totals.endings[ending] += 1

    def _drop_cancelled(self) -> None:
        for job in [job for job in self._waiting if job.cancelled]:
            self._waiting.remove(job)
            self.totals.endings["cancelled"] += 1
