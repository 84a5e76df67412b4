"""Loads pairs, and keeps them loaded between their uses."""

import contextlib
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from specchat.errors import UserError
from specchat.loading.pair import Pair
from specchat.models.names import resolve_pair
from specchat.models.registry import load_registry
from specchat.reporting import Reporter
from specchat.runtime.scheduler import Scheduler
from specchat.service.resident import control
from specchat.settings.options import LoadSettings, Settings
from specchat.storage import tuned
from specchat.storage.cache import file_identity


def weights_of(settings: Settings) -> LoadSettings:
    """The settings that shape the loaded weights. All others are a task's own."""
    return replace(settings.for_loading(), draft="", draft_length=None, lookup=True, offline=False)


@dataclass(eq=False)
class LoadedModel:
    scheduler: Scheduler
    source: str
    """What its name stood for."""
    options: tuple[LoadSettings, str]
    users: int = 1
    used_at: float = 0
    kept_until: float = 0

    @property
    def has_changed(self) -> bool:
        """A file that has only been deleted is still whole in memory."""
        return any(path.exists() for path in self.scheduler.pair.changed_files())


class ModelPool:
    """A pair that no one uses is closed when its time is up, or another needs its memory."""

    def __init__(self, **room: int) -> None:
        """`room` has the further fields of `LoadSettings`, such as `slots`."""
        self.models: list[LoadedModel] = []
        """Replaced and never changed, so that any thread can read it."""
        self.changed = threading.Condition()
        self._room = room
        self._named: dict[str | None, tuple[str, str]] = {}
        self._model_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._fitting = threading.Lock()  # Two loads must not count on the same free memory.

    def take(self, settings: Settings, reporter: Reporter) -> LoadedModel:
        """Load the pair, unless it is here already. Each `take` needs a `give_back`."""
        source, tuning = self._resolved(settings.model)
        options = replace(weights_of(settings), model=None), tuning
        with self.changed:
            lock = self._model_locks[source]
        with lock, contextlib.ExitStack() as loading:
            with self.changed:
                for model in self.models:
                    if (model.source, model.options) == (source, options) and not model.has_changed:
                        model.users += 1
                        return model

            def make_room(is_short: Callable[[], bool]) -> None:
                loading.enter_context(self._fitting)
                self.free(lambda model: model.source == source or model.has_changed)
                self.expire()
                while is_short() and (self.free(lambda _: True, most=1) or control.free()):
                    pass

            pair = Pair(settings.for_loading(**self._room), reporter, make_room)
            with self.changed:
                self.models = [*self.models, model := LoadedModel(Scheduler(pair), source, options)]
            return model

    def give_back(self, model: LoadedModel, keep_s: float) -> None:
        with self.changed:
            model.users, model.used_at = model.users - 1, time.monotonic()
            model.kept_until = model.used_at + keep_s
            self.changed.notify_all()

    def free(self, chosen: Callable[[LoadedModel], bool], most: int | None = None) -> bool:
        """Close idle pairs, the longest unused first. Returns whether there were any."""
        with self.changed:
            idle = [model for model in self.models if not model.users and chosen(model)]
            idle = sorted(idle, key=lambda model: model.used_at)[:most]
            self.models = [model for model in self.models if model not in idle]
        for model in idle:
            model.scheduler.close()
        with self.changed:
            self.changed.notify_all()
        return bool(idle)

    def expire(self) -> None:
        self.free(lambda model: model.kept_until <= time.monotonic())

    def expire_until(self, done: Callable[[], bool]) -> None:
        """`done` is asked, under `changed`, whenever that is notified."""
        while True:
            self.expire()
            with self.changed:
                if done():
                    return
                times = [model.kept_until for model in self.models if not model.users]
                left = min(times, default=math.inf) - time.monotonic()
                self.changed.wait(min(left, threading.TIMEOUT_MAX))

    def _resolved(self, name: str | None) -> tuple[str, str]:
        """A name keeps its meaning while the registry has a mistake, so loaded models go on."""
        try:
            source, draft = resolve_pair(name, load_registry())
        except UserError:
            if name not in self._named:
                raise
        else:
            record = tuned.record_path(source.name)
            self._named[name] = (
                repr((source, draft)),
                file_identity(record) if record.exists() else "",
            )
        return self._named[name]
