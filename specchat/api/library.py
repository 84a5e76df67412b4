"""The downloaded pairs, for a server that loads the one that a request names."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace

from specchat.api.host import Host
from specchat.api.llm import LLM
from specchat.errors import UserError
from specchat.models.names import resolve_pair
from specchat.models.registry import load_registry
from specchat.models.store import Store
from specchat.reporting import Reporter
from specchat.runtime.holder import Held, Holder
from specchat.runtime.jobs import Job, Totals
from specchat.settings.defaults import KEEP_ALIVE
from specchat.settings.options import LoadSettings, Settings


class Library:
    """To the server it is as one scheduler, but for `borrow` and `names`."""

    lost = None  # It uses no workers.

    def __init__(
        self, settings: Settings, loading: LoadSettings, reporter: Reporter, queue: int, save: bool
    ) -> None:
        self._settings, self._loading, self._reporter = settings, loading, reporter
        self._queue, self._save = queue, save
        self._holder, self._closing = Holder(self._start), False
        self.totals, self.slots = Totals(), loading.slots
        self.default = load_registry().default

    @property
    def name(self) -> str:
        return ", ".join(held.scheduler.name for held in self._holder.held)

    def names(self) -> list[str]:
        """The default comes first."""
        others = (name for name in load_registry().pairs if self._is_other(name))
        return [self.default, *others]

    @contextlib.contextmanager
    def borrow(self, name: object, may_download: bool = False) -> Iterator[LLM]:
        """Any name but a downloaded pair's stands for the default."""
        loading = replace(self._loading, offline=self._loading.offline or not may_download)
        keep_s = math.inf
        if self._is_other(name):  # A draft model and a template that were named are the default's.
            draft = loading.draft if loading.draft in ("none", "lookup") else "auto"
            loading = replace(loading, model=str(name), draft=draft, chat_template=None)
            keep_s = KEEP_ALIVE if self._settings.keep_alive is None else self._settings.keep_alive
        held = self._holder.take(loading, self._reporter)
        try:
            yield LLM(Host(held.scheduler), self._settings)
        finally:
            self._holder.give_back(held, keep_s)

    def load(self) -> tuple[list[Job], int]:
        loads = [held.scheduler.load() for held in self._holder.held]
        return [job for jobs, _ in loads for job in jobs], sum(waiting for _, waiting in loads)

    def run(self, on_lost: Callable[[], None]) -> None:
        self._holder.expire_until(lambda: self._closing)

    def close(self) -> None:
        with self._holder.changed:
            self._closing = True
            self._holder.changed.notify_all()

    def shut_down(self) -> None:
        for held in self._holder.held:
            held.closing.close()

    def _is_other(self, name: object) -> bool:
        registry = load_registry()
        if not isinstance(name, str) or name == self.default or name not in registry.pairs:
            return False
        try:
            source = resolve_pair(name, registry)[0]
        except UserError:  # Its file has moved.
            return False
        return Store(offline=True).ready(source, self._loading.backend) is not None

    def _start(self, held: Held) -> None:
        scheduler = held.scheduler
        scheduler.totals, scheduler.queue_limit = self.totals, self._queue
        LLM(Host(scheduler), self._settings).keep_prompts(self._save)
        (decoding := threading.Thread(target=scheduler.run)).start()
        held.closing.callback(decoding.join)
        held.closing.callback(scheduler.close)
