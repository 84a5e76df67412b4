"""A reply's place in the scheduler."""

import time
from queue import SimpleQueue

from specchat.decoding.events import Event, Request
from specchat.decoding.reply import Reply
from specchat.decoding.tokens import as_tokens
from specchat.loading.pair import Drafting
from specchat.settings.options import Settings

_UNCACHED = Settings(prompt_cache=False)


class Job:
    def __init__(
        self,
        request: Request,
        drafting: Drafting,
        settings: Settings = _UNCACHED,
        user: object = None,
    ) -> None:
        """`settings` say what may be restored and kept, and `user` is who it is kept for."""
        self.request, self.drafting, self.settings, self.user = request, drafting, settings, user
        self.prompt, self.submitted = as_tokens(request.prompt), time.perf_counter()
        self.unread: SimpleQueue[Event | Exception] = SimpleQueue()
        self.reply: Reply | None = None
        self.written = 0
        """Tokens that have been delivered."""
        self.is_awaited = self.cancelled = False
        """Set from any thread. A cancelled job's slot is free by the next round."""
