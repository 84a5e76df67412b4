"""Drives every reply. Jobs join and leave between rounds, and one pass serves them all."""

import contextlib
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from queue import Empty
from typing import TypeVar

from specchat.decoding.engine import Engine
from specchat.decoding.events import Event, Reading, Round, Started
from specchat.decoding.pacer.pacer import Pacer
from specchat.decoding.reply import Reply
from specchat.decoding.tokens import Tokens
from specchat.errors import closed
from specchat.loading.pair import Drafting, Pair
from specchat.runtime.jobs import Job
from specchat.runtime.profiles import load_profile, profile_path, save_profile
from specchat.runtime.prompt_cache import Expected, PromptCache
from specchat.runtime.slots import Slots
from specchat.runtime.work_queue import WorkQueue
from specchat.settings.options import Settings

_Result = TypeVar("_Result")
_FOCUS_EVERY = 8  # Rounds. A slot that is taken again sooner is never set aside.
_IDLE = 2  # Seconds with no request, after which replies are stored.
_PATIENCE = 0.5  # Seconds. A reader that waits for a slot must still be able to leave.
_MOST_UNREAD = 8  # Events. A job that is further ahead of its reader sits out.


class Scheduler:
    """One thread has the models to itself. It takes a round whenever a reader waits for one."""

    def __init__(self, pair: Pair) -> None:
        self.pair, self.prompts = pair, PromptCache(pair)
        self._profile_path = profile_path(pair.weights.path, pair.target.setup)
        self.pacer = Pacer(load_profile(self._profile_path))
        self._waiting: deque[Job] = deque()
        self._slots, self._rounds = Slots(pair), 0
        self._thread, self._due = WorkQueue(), threading.Lock()
        self._idling: threading.Timer | None = None

    @property
    def jobs(self) -> list[Job]:
        """The live ones, and then those that wait."""
        return [*self._slots.jobs, *self._waiting]

    def call(self, work: Callable[[], _Result]) -> _Result:
        """Do something with the models, between two rounds."""

        def if_open() -> _Result:
            if self.pair.closed:
                raise closed(self.pair.name)
            return work()

        return self._thread.submit(if_open).result()

    def submit(self, job: Job) -> None:
        self._waiting.append(job)

    def run(self, job: Job) -> Generator[Event, None, None]:
        """The job's events. While it waits for a slot, they are readings of nothing."""
        self.submit(job)
        try:
            while True:
                job.is_awaited = True
                self._wake()
                try:
                    event = job.unread.get(timeout=_PATIENCE)
                except Empty:
                    if job not in [*self._waiting]:
                        continue
                    event = Reading(0, len(job.prompt))
                job.is_awaited = False
                if isinstance(event, Exception):
                    raise event
                yield event
                if isinstance(event, Round) and event.finish_reason:
                    return
        finally:
            job.cancelled = True

    def step(self) -> None:
        new, batches = self._admit(), defaultdict(list)
        for job in self._slots.jobs:
            # One that waits for a slot gets it only when another has finished.
            if self._waiting or job.unread.qsize() < _MOST_UNREAD:
                batches[job.drafting].append(job)
        self._rounds += 1
        for batch in batches.values():
            self._guarded(batch, bool(new))

    def engine(self, drafting: Drafting) -> Engine:
        pair = self.pair
        drafters = pair.drafters(drafting)
        return Engine(pair.context, pair.tokenizer, drafters, self.pacer, drafting.length)

    def prefill(
        self, tokens: Tokens, drafting: Drafting, settings: Settings, user: object, restores: bool
    ) -> Iterator[None]:
        """Read `tokens` into a free slot, with a pause after each pass, while no job needs one."""

        def read_on(restores: bool) -> bool:
            self._end_cancelled()
            if self.jobs:
                return False
            slot = self._slots.choose(tokens, user, settings.keeps == "nothing")
            if restores:
                self._restore(tokens, slot, drafting, settings, user)
            models = self.pair.prefillers(drafting)
            return any(True for model in models for _ in model.read(tokens, slot))

        goes_on = self.call(lambda: read_on(restores))
        while goes_on:
            yield
            goes_on = self.call(lambda: read_on(restores=False))

    def store(self, wanted: Expected, now: bool) -> None:
        """Put what has been read of these tokens in the prompt cache, or do as its user goes."""
        self._end_cancelled()
        if self._slots.free:
            slot = self._slots.choose(wanted.tokens, wanted.user, is_private=False)
            self.prompts.expected[slot] = wanted
            self.prompts.store([slot] * now)

    def dismiss(self, user: object, stores: bool) -> None:
        """One of the pair's users is done. End its jobs, and keep or drop what it has read."""
        self._fail([job for job in self.jobs if job.user is user], closed(self.pair.name))
        self._slots.forget(user)
        if stores:
            expected = self.prompts.expected
            self.prompts.store([slot for slot in expected if expected[slot].user is user])
        if stores and not self.jobs:
            save_profile(self._profile_path, self.pacer.profile)

    def forget(self) -> None:
        """Drop all that has been read, but for the replies that are under way."""
        self._end_cancelled()
        self.pair.forget(self._slots.free)
        for slot in self._slots.free:
            self.prompts.expected.pop(slot, None)

    def close(self) -> None:
        """Keep what the pacer has learned and what has been read, and close the pair."""

        def finish() -> None:
            with contextlib.closing(self.pair):
                self._fail(self.jobs, closed(self.pair.name))
                save_profile(self._profile_path, self.pacer.profile)
                self.pair.target.release_weights()  # The prompts' states take their memory.
                self.prompts.store(self._slots.free)

        self.call(finish)
        self.prompts.wait()

    def _wake(self) -> None:
        if self._is_wanted() and self._due.acquire(blocking=False):
            self._thread.submit(self._serve)

    def _is_wanted(self) -> bool:
        return any(job.is_awaited and job.unread.empty() for job in self.jobs)

    def _serve(self) -> None:
        self._due.release()
        try:
            if self.pair.closed:
                raise closed(self.pair.name)
            if self._is_wanted():
                self.step()
        except Exception as error:
            self._fail(self.jobs, error)
        self._wake()

    def _end_cancelled(self) -> None:
        for job in self.jobs:
            if job.cancelled:
                self._end(job)

    def _admit(self) -> list[Job]:
        """Returns the jobs that have just got a slot."""
        self._end_cancelled()
        self._waiting.extendleft(self._slots.preempt())
        admitted = []
        for job in [*self._waiting]:
            if not self._slots.has_room_for(job):
                break
            if not self._slots.waits_for_twin(job):
                self._slots.give(job)
                self._waiting.remove(job)
                admitted.append(job)
        return admitted

    def _guarded(self, jobs: Sequence[Job], refocus: bool) -> None:
        """If a round fails, each job takes one alone, so that only the culprit is lost."""
        try:
            self._round(jobs, refocus)
        except Exception as error:
            for job in [job for job in jobs if job in self._slots.jobs]:
                reply = job.reply
                is_intact = not reply or (not reply.finish_reason and reply.emitted == job.written)
                if len(jobs) > 1 and is_intact:
                    self._guarded([job], refocus)
                else:
                    self._fail([job], error)

    def _round(self, jobs: Sequence[Job], refocus: bool) -> None:
        if refocus or self._rounds % _FOCUS_EVERY == 0:
            self.pair.focus([*self._slots.jobs.values()])
        engine = self.engine(jobs[0].drafting)
        replies = {job.reply or self._begin(job, engine): job for job in jobs}
        for reply, event in engine.step([*replies]):
            job = replies[reply]
            if isinstance(event, Round):
                job.written += len(event.tokens)
            if reply.finish_reason:
                self._end(job)
            job.unread.put(event)

    def _begin(self, job: Job, engine: Engine) -> Reply:
        context, prompt, slot = self.pair.context, job.prompt[:-1], self._slots.jobs[job]
        job.reply = reply = engine.begin(job.request, slot)
        reply.started = job.submitted
        if context.takes_checkpoints:  # The slot may have to go further back than the prompts part.
            context.cut_back(prompt, slot)
            context.set_checkpoints(job.request.checkpoints, slot)
        self._restore(prompt, slot, job.drafting, job.settings, job.user)
        job.unread.put(Started(context.cached(prompt, slot)))
        return reply

    def _restore(
        self, tokens: Tokens, slot: int, drafting: Drafting, settings: Settings, user: object
    ) -> None:
        """From another slot, or from disk."""
        self.pair.context.take_start(tokens, self._slots.open_to(user), slot)
        self.prompts.expected.pop(slot, None)
        if settings.prompt_cache:
            spare = self.prompts.restore(tokens, slot, drafting, settings.prompt_cache_after)
            if settings.keeps == "prompt":
                self.prompts.expected[slot] = Expected(tokens, settings, user, spare)

    def _fail(self, jobs: Sequence[Job], error: Exception) -> None:
        for job in jobs:
            self._end(job)
            job.unread.put(error)

    def _end(self, job: Job) -> None:
        if job not in self._slots.jobs:
            self._waiting.remove(job)
            return
        slot = self._slots.take_back(job)
        if job.reply and job.settings.prompt_cache and job.settings.keeps == "reply":
            self.prompts.expected[slot] = Expected(job.reply.tokens[:-1].copy(), job.settings)
            if self._idling:
                self._idling.cancel()
            self._idling = threading.Timer(_IDLE, self._thread.submit, [self._store_if_idle])
            self._idling.daemon = True
            self._idling.start()

    def _store_if_idle(self) -> None:
        if not (self.jobs or self.pair.closed):
            self.prompts.store(self._slots.free)
