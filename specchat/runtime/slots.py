"""Shares a context among jobs: a slot for each, and room for its tokens."""

from functools import partial

from specchat.decoding.limits import MAX_DRAFT
from specchat.decoding.tokens import Tokens, shared_prefix
from specchat.loading.pair import Pair
from specchat.runtime.jobs import Job

_GROWTH = 256  # Tokens that every live reply can still add when another job is let in.
_LEAST_COPIED = 64  # Tokens. Fewer are quicker to read than to wait for.
_REWRITTEN = 512  # Tokens at a prompt's end that the next of the same conversation may change.
_FADING = 0.9  # What a slot's tokens are worth, after each request that has passed it over.


class Slots:
    def __init__(self, pair: Pair) -> None:
        self._context, self._forget = pair.context, pair.forget
        self.free = list(range(pair.settings.slots))
        """The longest unused first."""
        self.jobs: dict[Job, int] = {}
        """With their slots, the oldest first."""
        self._private: dict[int, object] = {}  # The users whose tokens must not outlive them.
        self._settled = dict.fromkeys(self.free, 0)  # What the conversation's next prompt keeps.
        self._worth = dict.fromkeys(self.free, 1.0)

    def has_room_for(self, job: Job) -> bool:
        return bool(self.free) and (not self.jobs or self._fit([*self.jobs, job], _GROWTH))

    def choose(self, tokens: Tokens, user: object, is_private: bool) -> int:
        """The free slot that these tokens go on from, or else the one where least is lost.

        Another's private slot is taken only if no other is free, and is emptied first.
        """
        usable = [slot for slot in self.free if slot in self.open_to(user)]
        if not usable:
            self._forget(usable := self.free[:1])
        slot = min(usable, key=partial(self._cost, tokens))
        self._worth = {other: worth * _FADING for other, worth in self._worth.items()} | {slot: 1}
        self._settled[slot] = len(tokens) - min(_REWRITTEN, len(tokens) // 5)
        self._private.pop(slot, None)
        self._private |= {slot: user} if is_private else {}
        return slot

    def forget(self, user: object) -> None:
        """Empty a private user's slots."""
        own = [slot for slot, owner in self._private.items() if owner is user]
        self._private = {slot: owner for slot, owner in self._private.items() if slot not in own}
        self._forget(own)

    def open_to(self, user: object) -> list[int]:
        """All slots but others' private ones."""
        return [slot for slot in self._settled if self._private.get(slot, user) is user]

    def waits_for_twin(self, job: Job) -> bool:
        """Whether a live job is reading much the same prompt, which this one can then take."""
        for other, slot in self.jobs.items():
            shared = shared_prefix(job.prompt, other.prompt)
            is_alike = shared > max(len(other.prompt) / 2, _LEAST_COPIED)
            if is_alike and not other.written and slot in self.open_to(job.user):
                return self._context.cached(job.prompt, slot) < shared
        return False

    def give(self, job: Job) -> None:
        tokens = job.reply.tokens if job.reply else job.prompt
        slot = self.choose(tokens[:-1], job.user, job.settings.keeps == "nothing")
        for through_question in job.request.checkpoints[1:2]:
            self._settled[slot] = through_question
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

    def _cost(self, tokens: Tokens, slot: int) -> tuple[float, int]:
        """In tokens to read, now or by the slot's last user. The draft's cache breaks ties."""
        context, kept = self._context, self._context.reusable(tokens, slot)
        goes_on = context.cached(tokens, slot) >= self._settled[slot]
        lost = 0 if goes_on else self._worth[slot] * context.loss(tokens, slot)
        return lost - kept * (not context.shares_cells), -kept

    def _fit(self, jobs: list[Job], growth: int) -> bool:
        context, needed = self._context, 0
        for job in jobs:
            request = job.request
            longest = len(request.prompt) + (request.max_tokens or context.capacity)
            length = min(len(request.prompt) + job.written + growth, longest)
            needed += min(length + MAX_DRAFT + context.max_rivals, context.capacity)
        return needed <= context.total_capacity
