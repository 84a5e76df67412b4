"""Drives every reply. Jobs join and leave between rounds, and one pass serves them all."""

import contextlib
import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from specchat.decoding.engine import Engine
from specchat.decoding.events import Event, Reading, Round
from specchat.decoding.pacer.pacer import Pacer
from specchat.decoding.reply import Reply
from specchat.decoding.tokens import Tokens
from specchat.errors import QueueFullError, UserError, WorkerLostError
from specchat.runtime.jobs import Drafting, Job, Totals
from specchat.runtime.pair import Pair
from specchat.runtime.profiles import load_profile, profile_path, save_profile
from specchat.runtime.prompt_cache import PromptCache
from specchat.runtime.slots import Slots

_log = logging.getLogger(__name__)
_FOCUS_EVERY = 8  # Rounds. A slot that is taken again sooner is never set aside.
_IDLE = 2  # Seconds with no request, after which prompts are stored.
_MOST_UNREAD = 8  # Events. A job that is further ahead of its reader sits out.


class Scheduler:
    """A server steps it on a thread, with `run`. Otherwise whoever wants an event steps it."""

    def __init__(self, pair: Pair, queue_limit: int | None = None) -> None:
        """Only a server has a limit to its queue."""
        self.pair, self.queue_limit, self.totals = pair, queue_limit, Totals()
        self.name, self.slots = pair.weights.name, pair.settings.slots
        self._profile_path = profile_path(pair.weights.path, pair.target.setup)
        self.pacer = Pacer(load_profile(self._profile_path))
        self.prompts: PromptCache | None = None
        self.lost: WorkerLostError | None = None
        """Set once a worker is gone, after which every request fails."""
        self._waiting: deque[Job] = deque()
        self._slots = Slots(pair.context, self.slots)
        self._changed = threading.Condition()  # It guards the queue and the slots.
        self._turn = threading.RLock()  # It guards the models.
        self._rounds, self._stepping, self._closing = 0, False, False

    def submit(self, job: Job, *others: Job) -> None:
        """`others` are further replies to the same prompt. They need no place in the queue."""
        with self._changed:
            self.check_room()
            for index, other in enumerate(others, 1):
                other.index, other.leader = index, job
            self._waiting += [job, *others]
            self._changed.notify_all()

    def check_room(self) -> None:
        with self._changed:
            jobs = (job for job in (*self._waiting, *self._slots.jobs) if not job.cancelled)
            queued = len({job.leader or job for job in jobs}) - self.slots
            if self.queue_limit is not None and queued >= self.queue_limit:
                self.totals.endings["refused"] += 1
                raise QueueFullError("The server's queue is full. Try again shortly.")

    def load(self) -> tuple[list[Job], int]:
        """The live jobs, and how many are waiting."""
        with self._changed:
            return [*self._slots.jobs], len(self._waiting)

    def next_event(self, job: Job, patience: float | None = None) -> Event | Exception | None:
        """Step, or wait for the thread that is stepping, until the job has an event.

        One that has waited `patience` seconds for a slot gives a `Reading` of nothing.
        """
        started = time.monotonic()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: job.unread or not self._stepping, patience)
                if job.unread or job.cancelled:
                    return None if job.cancelled else job.unread.popleft()
                if patience and time.monotonic() - started > patience and job in self._waiting:
                    return Reading(0, len(job.tally.request.prompt))
                if self._stepping:
                    continue
                self._stepping = True
            try:
                self.step()
            finally:
                with self._changed:
                    self._stepping = False
                    self._changed.notify_all()

    def run(self, on_lost: Callable[[], None] = lambda: None) -> None:
        """Serve until `close`."""
        while self._wait():
            self.step()
            if self.lost:
                on_lost()

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()

    def step(self) -> None:
        with self.exclusive():
            with self._changed:
                new, jobs = self._admit(), [*self._slots.jobs]
                # One that waits for a slot gets it only when another has finished.
                due = [job for job in jobs if self._waiting or len(job.unread) < _MOST_UNREAD]
            self._rounds += 1
            batches = defaultdict(list)
            for job in due:
                batches[self._drafting_of(job)].append(job)
            for drafting, batch in batches.items():
                self._guarded(drafting, batch, [job for job in new if job in batch])

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold this around a use of the models, if other threads may use or close them."""
        with self._turn:
            self.pair.check_open()
            yield

    @contextlib.contextmanager
    def idle_slot(self, tokens: Tokens, user: object) -> Iterator[int | None]:
        """Hold the models, and give the free slot that suits `tokens`, if there is one."""
        with self.exclusive():
            with self._changed:
                self._end_cancelled()
                slot = self._slots.choose(tokens, user)
            yield slot

    def dismiss(self, user: object, prompts: PromptCache | None, forget: bool) -> None:
        """One of several users is done. End its jobs, and keep or drop what it has read."""
        with self.exclusive():
            with self._changed:
                for job in (*self._waiting, *self._slots.jobs):
                    job.cancelled |= job.user is user
                self._end_cancelled()
            self.save_profile()
            if prompts:
                prompts.store(self._slots.idle(user))
            if forget:
                self.forget(user)
            if not self._slots.jobs:
                self.pair.remember(())
        if prompts:
            prompts.close()

    def forget(self, user: object = None) -> None:
        """Drop what has been read for replies that have ended: all, or one user's."""
        with self._turn:
            if not self.pair.closed:
                self.pair.forget(self._slots.idle(user))

    def engine(self, drafting: Drafting | None = None) -> Engine:
        pair, drafting = self.pair, drafting or self._usual_drafting()
        drafters = pair.drafters(drafting.draft, drafting.lookup)
        return Engine(pair.context, pair.tokenizer, drafters, self.pacer, drafting.length)

    def save_profile(self) -> None:
        save_profile(self._profile_path, self.pacer.profile)

    def shut_down(self) -> None:
        """Keep what the pacer has learned and what has been read, and close the pair."""
        with self._turn, contextlib.ExitStack() as closing:
            prompts, self.prompts = self.prompts, None
            if prompts:
                closing.callback(prompts.close)
            closing.callback(self.pair.close)
            if not self.pair.closed:
                self.save_profile()
            if prompts:
                self.pair.release_weights()
                prompts.store()

    def _usual_drafting(self) -> Drafting:
        return Drafting(self.pair.settings.draft, self.pair.settings.draft_length)

    def _drafting_of(self, job: Job) -> Drafting:
        drafting = job.drafting or self._usual_drafting()
        if job.tally.request.is_code and drafting.draft == "auto" and self.pair.draft != "lookup":
            return replace(drafting, draft=self.pair.code_draft)
        return drafting

    def _wait(self) -> bool:
        if self.prompts and self.prompts.has_news and not self._wait_for_work(_IDLE):
            try:
                with self.exclusive():
                    self.prompts.store()
            except Exception:  # The server must outlive it.
                _log.exception("A prompt could not be stored")
        self._wait_for_work(None)
        return not self._closing

    def _wait_for_work(self, seconds: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(
                lambda: bool(self._waiting or self._slots.jobs or self._closing), seconds
            )

    def _end_cancelled(self) -> None:
        for job in [job for job in (*self._waiting, *self._slots.jobs) if job.cancelled]:
            self._end(job, "cancelled")

    def _admit(self) -> list[Job]:
        """Returns the jobs that have just got a slot."""
        self._end_cancelled()
        self._waiting.extendleft(self._slots.preempt())
        admitted = []
        for job in [*self._waiting]:
            if job.leader in self._slots.jobs and job.leader and not job.leader.tally.rounds:
                continue
            if not self._slots.has_room_for(job):
                break
            self._waiting.remove(job)
            self._slots.give(job)
            admitted.append(job)
        return admitted

    def _guarded(self, drafting: Drafting, jobs: Sequence[Job], new: Sequence[Job]) -> None:
        """If a round fails, each job takes one alone, so that only the culprit is lost."""
        try:
            self._round(self.engine(drafting), jobs, new)
        except Exception as error:
            if isinstance(error, WorkerLostError):
                self.lost = error
            for job in [job for job in jobs if job in self._slots.jobs]:
                if len(jobs) > 1 and _is_intact(job):
                    self._guarded(drafting, [job], [job] if job in new else [])
                else:
                    self._fail(job, error)
        except BaseException:  # Ctrl-C may leave a pass half recorded.
            self.pair.clear_caches()
            for job in [*self._slots.jobs]:
                if not _is_intact(job):
                    self._fail(job, UserError("The reply was interrupted. Ask again."))
                elif job.reply:
                    job.reply.is_read = False
            raise

    def _round(self, engine: Engine, jobs: Sequence[Job], new: Sequence[Job]) -> None:
        if new or self._rounds % _FOCUS_EVERY == 0:
            self.pair.focus([*self._slots.jobs.values()])
        replies: dict[Reply, Job] = {}
        for job in jobs:
            if job.reply is None:
                job.reply = engine.begin(job.tally.request, self._slots.jobs[job])
                job.reply.started = job.submitted
                self._restore(job, job.reply)
            replies[job.reply] = job
        for reply, event in engine.step([*replies]):
            if isinstance(event, Round):
                self._record(replies[reply], event)
            replies[reply].deliver(event)

    def _restore(self, job: Job, reply: Reply) -> None:
        context, prompt = self.pair.prefiller.context, reply.tokens[:-1]
        if context.takes_checkpoints:  # The slot may have to go further back than the prompts part.
            context.cut_back(prompt, reply.slot)
            context.set_checkpoints(reply.request.checkpoints, reply.slot)
        if job.leader in self._slots.jobs and job.leader:
            context.copy_slot(prompt, self._slots.jobs[job.leader], reply.slot)
        if prompts := job.prompts if job.user else self.prompts:
            prompts.restore(reply.request.prompt[:-1], reply.slot)
        job.tally.cached = context.cached(prompt, reply.slot)

    def _record(self, job: Job, round_: Round) -> None:
        job.tally.add(round_)
        self.totals.tokens += len(round_.tokens)
        self.totals.drafted += round_.drafted
        self.totals.accepted += round_.accepted
        if round_.finish_reason:
            self._end(job, round_.finish_reason)

    def _fail(self, job: Job, error: Exception) -> None:
        self._end(job, "failed")
        job.deliver(error)

    def _end(self, job: Job, ending: str) -> None:
        with self._changed:
            self.totals.endings[ending] += 1
            if job in self._waiting:
                self._waiting.remove(job)
                return
            slot = self._slots.take_back(job)
            # A server's client sends the reply back with its next turn.
            if self.prompts and job.reply and self.queue_limit is not None:
                self.prompts.expect(job.reply.tokens[:-1], slot)


def _is_intact(job: Job) -> bool:
    """Whether all that the reply has emitted has been delivered."""
    reply = job.reply
    return not reply or (not reply.finish_reason and reply.emitted == len(job.tally.tokens))
