"""The part of a sequence that a draft model reads."""

from collections import defaultdict

from specchat.decoding.contracts import DraftContext
from specchat.decoding.limits import MAX_DRAFT
from specchat.decoding.tokens import Tokens


class Windows:
    """A draft model may skip the start of a sequence: to fit its context, or to catch up cheaply.

    That can lower acceptance, and can never change the reply.
    """

    def __init__(self, context: DraftContext) -> None:
        self._context = context
        self.starts: dict[int, int] = defaultdict(int)
        """By slot: where in its sequence the draft model's cache begins."""

    def backlog(self, sequence: Tokens, slot: int) -> int:
        return self._plan(sequence, slot, 1)[1]

    def view(self, sequence: Tokens, slot: int, allowance: int, sharing: int = 1) -> int:
        """Where the window starts, such that at most `allowance` tokens need reading.

        `sharing` is how many sequences must fit the context together.
        """
        start, backlog = self._plan(sequence, slot, sharing)
        self.starts[slot] = start if backlog <= allowance else len(sequence) - allowance
        return self.starts[slot]

    def _plan(self, sequence: Tokens, slot: int, sharing: int) -> tuple[int, int]:
        room = min(self._context.capacity, self._context.total_capacity // sharing)
        room -= min(MAX_DRAFT, room // 4)
        start = self.starts[slot]
        cached = self._context.cached(sequence[start:], slot)
        if cached < 8 and start:  # The window belongs to another sequence.
            start, cached = 0, 0
        if len(sequence) - start > room:
            start, cached = len(sequence) - room // 2, 0
        return start, max(len(sequence) - start - cached, 1)
