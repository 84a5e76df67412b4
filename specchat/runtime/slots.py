"""Shares a context among jobs: a slot for each, and room for its tokens."""

from specchat.decoding.limits import MAX_DRAFT
from specchat.decoding.tokens import Tokens, shared_prefix
from specchat.loading.pair import Pair
from specchat.runtime.jobs import Job

_GROWTH = 256  # Tokens that every live reply can still add when another job is let in.
_LEAST_COPIED = 64  # Tokens. Fewer are quicker to read than to wait for.
_OPENING, _LONG = 64, 512  # Tokens. A long prompt is not given up to save reading an opening.


class Slots:
    def __init__(self, pair: Pair) -> None:
        self._context, self._forget = pair.context, pair.forget
        self.free = list(range(pair.settings.slots))
        """The longest unused first."""
        self.jobs: dict[Job, int] = {}
        """With their slots, the oldest first."""
        self._private: dict[int, object] = {}  # The users whose tokens must not outlive them.
        self._long: set[int] = set()

    def has_room_for(self, job: Job) -> bool:
        return bool(self.free) and (not self.jobs or self._fit([*self.jobs, job], _GROWTH))

    def choose(self, tokens: Tokens, user: object, is_private: bool) -> int:
        """The free slot that has read most of `tokens`, unless that saves next to nothing.

        Another's private slot is taken only if no other is free, and is emptied first.
        """
        usable = [slot for slot in self.free if self._private.get(slot, user) is user]
        if not usable:
            self._forget(usable := self.free[:1])
        cached = {slot: self._context.cached(tokens, slot) for slot in usable}
        if max(cached.values()) <= _OPENING:
            cached = {slot: n for slot, n in cached.items() if slot not in self._long} or cached
        most = max(cached.values())
        slot = next(slot for slot, n in cached.items() if n >= most - min(most // 4, 32))
        self._private.pop(slot, None)
        self._private |= {slot: user} if is_private else {}
        self._long = self._long | {slot} if len(tokens) > _LONG else self._long - {slot}
        return slot

    def forget(self, user: object) -> None:
        """Empty a private user's slots."""
        own = [slot for slot, owner in self._private.items() if owner is user]
        self._private = {slot: owner for slot, owner in self._private.items() if slot not in own}
        self._long -= {*own}
        self._forget(own)

    def twin(self, job: Job) -> tuple[int, bool] | None:
        """The slot of a live job with much the same prompt, and whether it has read that."""
        for other, slot in self.jobs.items():
            shared = shared_prefix(job.prompt, other.prompt)
            is_open = other is not job and self._private.get(slot, job.user) is job.user
            if is_open and shared > max(len(other.prompt) / 2, _LEAST_COPIED):
                return slot, bool(other.written) or self._context.cached(job.prompt, slot) >= shared
        return None

    def give(self, job: Job) -> None:
        tokens = job.reply.tokens if job.reply else job.prompt
        slot = self.choose(tokens[:-1], job.user, job.settings.keeps == "nothing")
        self.free.remove(slot)
        self.jobs[job] = slot
        if job.reply:
            job.reply.slot, job.reply.is_read = slot, False

    def take_back(self, job: Job) -> int:
        self.free.append(slot := self.jobs.pop(job))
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
            request = job.request
            longest = len(request.prompt) + (request.max_tokens or context.capacity)
            length = min(len(request.prompt) + job.written + growth, longest)
            needed += min(length + MAX_DRAFT + context.max_rivals, context.capacity)
        return needed <= context.total_capacity
