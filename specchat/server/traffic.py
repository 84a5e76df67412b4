"""The requests in hand, each reply with a thread that reads it, and the totals of all so far."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

from specchat.decoding.events import Round
from specchat.decoding.tally import Tally
from specchat.errors import WorkerLostError
from specchat.server.dialects.exchange import Exchange
from specchat.server.refusals import RefusalError

Deliver: TypeAlias = Callable[[int, Round | Exception], None]
"""Takes a reply's place among its request's, and its next round. It must not block."""


class Traffic:
    def __init__(self, slots: int, queue: int) -> None:
        self.slots, self._queue = slots, queue
        self.totals: Counter[str] = Counter()
        """Tokens "generated", "drafted", "tried" and "accepted"; and requests, by their ending."""
        self.lost: WorkerLostError | None = None
        """Set once a worker is gone, after which every request fails."""
        self.on_lost: Callable[[], None] = lambda: None
        self._exchanges: list[Exchange] = []
        self._counting = threading.Lock()

    def load(self) -> tuple[list[tuple[str, Tally]], int]:
        """The replies that have a slot, each with its request's label, and how many wait."""
        every = [(e.label, r.tally) for e in self._exchanges for r in e.replies if not r.is_over]
        live = [(label, tally) for label, tally in every if tally.has_started]
        return live, len(every) - len(live)

    def start(self, exchange: Exchange, deliver: Deliver) -> None:
        """Each model has a queue of its own, where all of a request's replies take one place."""
        self._exchanges = [e for e in self._exchanges if not all(r.is_over for r in e.replies)]
        ahead = sum(other.llm.info.name == exchange.llm.info.name for other in self._exchanges)
        if ahead >= self.slots + self._queue:
            self._count(refused=1)
            message = "The server's queue is full. Try again shortly."
            raise RefusalError(429, message, code="queue_full")
        self._exchanges.append(exchange)
        for index in range(len(exchange.replies)):
            threading.Thread(
                target=self._read, args=[exchange, index, deliver], daemon=True
            ).start()

    def _read(self, exchange: Exchange, index: int, deliver: Deliver) -> None:
        reply = exchange.replies[index]
        try:
            for event in reply.events():
                if isinstance(event, Round):
                    ending = {event.finish_reason: 1} if event.finish_reason else {}
                    drafts = {"drafted": event.drafted, "accepted": event.accepted}
                    drafts["tried"] = len(event.tried)
                    self._count(generated=len(event.tokens), **drafts, **ending)
                    deliver(index, event)
            self._count(cancelled=not reply.tally.finish_reason)
        except Exception as error:
            self._count(cancelled=reply.is_over, failed=not reply.is_over)
            reply.close()
            deliver(index, error)
            if isinstance(error, WorkerLostError):
                self.lost = error
                self.on_lost()

    def _count(self, **counts: int) -> None:
        with self._counting:
            self.totals.update(counts)
