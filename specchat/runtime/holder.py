"""Keeps pairs loaded between their uses, for the resident process and the server."""

import contextlib
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path

from specchat.models.names import resolve_pair
from specchat.models.registry import load_registry, user_file
from specchat.reporting import Reporter
from specchat.runtime.pair import Pair
from specchat.runtime.scheduler import Scheduler
from specchat.settings.options import LoadSettings
from specchat.storage import tuned
from specchat.storage.cache import file_identity


@dataclass(eq=False)
class Held:
    scheduler: Scheduler
    model: Hashable
    options: LoadSettings
    stamps: dict[Path, str]
    """Of the files that it was loaded from."""
    closing: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    users: int = 1
    used_at: float = 0
    kept_until: float = 0

    @property
    def is_stale(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self.stamps.items())


class Holder:
    """A pair that no one uses is closed when its time is up, or another needs its memory."""

    def __init__(self, on_load: Callable[[Held], None] = lambda _: None) -> None:
        self._on_load = on_load
        self.held: list[Held] = []
        """Replaced and never changed, so that any thread can read it."""
        self.changed = threading.Condition()
        self._model_locks: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)
        self._fitting = threading.Lock()  # Two loads must not count on the same free memory.

    def take(self, settings: LoadSettings, reporter: Reporter) -> Held:
        """Load the pair, unless it is here already. Each `take` needs a `give_back`."""
        model = repr(resolve_pair(settings.model, load_registry()))
        options = replace(
            settings, model=None, draft="", draft_length=None, lookup=True, offline=False
        )
        with self.changed:
            lock = self._model_locks[model]
        with lock:
            with self.changed:
                for held in self.held:
                    if (held.model, held.options) == (model, options) and not held.is_stale:
                        held.users += 1
                        return held
            return self._load(model, options, settings, reporter)

    def give_back(self, held: Held, keep_s: float) -> None:
        with self.changed:
            pair = held.scheduler.pair
            held.stamps = {path: _stamp(path) for path in pair.files} | held.stamps
            held.users, held.used_at = held.users - 1, time.monotonic()
            held.kept_until = held.used_at + keep_s
            self.changed.notify_all()

    def free(self, chosen: Callable[[Held], bool], most: int | None = None) -> bool:
        """Close idle pairs, the longest unused first. Returns whether there were any."""
        with self.changed:
            idle = [held for held in self.held if not held.users and chosen(held)]
            idle = sorted(idle, key=lambda held: held.used_at)[:most]
            self.held = [held for held in self.held if held not in idle]
            self.changed.notify_all()
        for held in idle:
            held.closing.close()
        return bool(idle)

    def expire_until(self, done: Callable[[], bool]) -> None:
        """`done` is asked, under `changed`, whenever that is notified."""
        while True:
            self.free(lambda held: held.kept_until <= time.monotonic())
            with self.changed:
                if done():
                    return
                times = [held.kept_until for held in self.held if not held.users]
                left = min(times, default=math.inf) - time.monotonic()
                self.changed.wait(min(left, threading.TIMEOUT_MAX))

    def _load(
        self, model: Hashable, options: LoadSettings, settings: LoadSettings, reporter: Reporter
    ) -> Held:
        def make_room(is_short: Callable[[], bool]) -> None:
            loading.enter_context(self._fitting)
            self.free(lambda held: held.model == model or held.is_stale)
            while is_short() and self.free(lambda _: True, most=1):
                pass

        with contextlib.ExitStack() as loading:
            pair = Pair(settings, reporter, make_room)
            files = *pair.files, user_file(), tuned.record_path(pair.weights.name)
            stamps = {path: _stamp(path) for path in files}
            held = Held(Scheduler(pair), model, options, stamps)
            held.closing.callback(held.scheduler.shut_down)
            self._on_load(held)
            with self.changed:
                self.held = [*self.held, held]
            return held


def _stamp(path: Path) -> str:
    try:
        return "".join(map(file_identity, sorted(path.iterdir()) if path.is_dir() else [path]))
    except OSError:
        return ""
