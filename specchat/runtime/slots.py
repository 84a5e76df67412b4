"""Shares a context among jobs: a slot for each, and room for its tokens."""

from specchat.decoding.contracts import Context
from specchat.decoding.limits import MAX_DRAFT
from specchat.decoding.tokens import Tokens, as_tokens
from specchat.runtime.jobs import Job

_GROWTH = 256  # Tokens that every live reply can still add when another job is let in.
_OPENING, _LONG = 64, 512  # Tokens. A long prompt is not given up to save reading an opening.


class Slots:
    def __init__(self, context: Context, count: int) -> None:
        self._context = context
        self._free = list(range(count))  # The longest unused first.
        self.jobs: dict[Job, int] = {}
        """With their slots, the oldest first."""
        self._users: dict[int, object] = {}
        self._long: set[int] = set()

    def has_room_for(self, job: Job) -> bool:
        return bool(self._free) and (not self.jobs or self._fit([*self.jobs, job], _GROWTH))

    def choose(self, tokens: Tokens, user: object) -> int | None:
        """The free slot that has read most of `tokens`, unless that saves next to nothing."""
        cached = {slot: self._context.cached(tokens, slot) for slot in self._free}
        if not cached:
            return None
        if max(cached.values()) <= _OPENING:
            cached = {slot: n for slot, n in cached.items() if slot not in self._long} or cached
        most = max(cached.values())
        slot = next(slot for slot, n in cached.items() if n >= most - min(most // 4, 32))
        self._users[slot] = user
        self._long = self._long | {slot} if len(tokens) > _LONG else self._long - {slot}
        return slot

    def idle(self, user: object = None) -> list[int]:
        """The free slots, or those of them that hold this user's tokens."""
        return [slot for slot in self._free if user is None or self._users.get(slot) is user]

    def give(self, job: Job) -> None:
        slot = self.choose(_tokens_of(job)[:-1], job.user)
        assert slot is not None
        self._free.remove(slot)
        self.jobs[job] = slot
        if job.reply:
            job.reply.slot, job.reply.is_read = slot, False

    def take_back(self, job: Job) -> int:
        self._free.append(slot := self.jobs.pop(job))
        return slot

    def preempt(self) -> list[Job]:
        """If the next round might not fit, the newest jobs lose their slots, the newest first.

        They go on later from where they were. The oldest never does, so every reply ends.
        """
        preempted = []
        while len(self.jobs) > 1 and not self._fit([*self.jobs], 0):
            preempted.append(job := next(reversed(self.jobs)))
            self.take_back(job)
        return preempted

    def _fit(self, jobs: list[Job], growth: int) -> bool:
        context, needed = self._context, 0
        for job in jobs:
            request = job.tally.request
            longest = len(request.prompt) + (request.max_tokens or context.capacity)
            length = min(len(request.prompt) + len(job.tally.tokens) + growth, longest)
            needed += min(length + MAX_DRAFT + context.max_rivals, context.capacity)
        return needed <= context.total_capacity


def _tokens_of(job: Job) -> Tokens:
    return job.reply.tokens if job.reply else as_tokens(job.tally.request.prompt)
