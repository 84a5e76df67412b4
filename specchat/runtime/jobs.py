"""A reply's place in the scheduler."""

import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from specchat.decoding.events import Event, Reading, Request, Round
from specchat.decoding.reply import Reply
from specchat.decoding.tally import Tally
from specchat.runtime.prompt_cache import PromptCache


@dataclass(frozen=True)
class Drafting:
    """Jobs share a pass if they are drafted alike."""

    draft: str
    length: int | None = None
    lookup: bool | None = None


class Job:
    def __init__(
        self,
        request: Request,
        label: str = "",
        deliver: Callable[[Round | Exception], None] | None = None,
        drafting: Drafting | None = None,
    ) -> None:
        """`deliver` is called within a step, and must not block. Without it, events wait here.

        By default, the job is drafted as the pair was loaded.
        """
        self.label, self.drafting, self._deliver = label, drafting, deliver
        self.tally = Tally(request)
        self.submitted = time.perf_counter()
        self.unread: deque[Event | Exception] = deque()
        self.reply: Reply | None = None
        self.index = 0
        """Its place among the replies to one prompt."""
        self.leader: Job | None = None
        """The first of those. This job waits for it to read the prompt, and takes a copy."""
        self.user: object = None
        """Who submitted it, where several share a pair."""
        self.prompts: PromptCache | None = None
        """That user's prompt cache. By default, the scheduler's is used."""
        self.reading: Reading | None = None
        self.cancelled = False
        """Set from any thread. The job's slot is free by the next round."""

    @property
    def cached(self) -> int:
        """Tokens of the prompt that needed no reading."""
        return self.tally.cached

    def deliver(self, event: Event | Exception) -> None:
        if isinstance(event, Reading):
            self.reading = event
        if self._deliver is None:
            self.unread.append(event)
        elif not isinstance(event, Reading):
            self._deliver(event)


@dataclass
class Totals:
    tokens: int = 0
    drafted: int = 0
    accepted: int = 0
    endings: Counter[str] = field(default_factory=Counter)
    """Requests that have left, by "stop", "length", "cancelled", "failed" and "refused"."""
