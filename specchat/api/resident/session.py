"""One command's connection, as the resident process sees it: calls to its `Host`, one by one."""

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from specchat.api.host import SharedHost
from specchat.api.resident.wire import Wire
from specchat.decoding.events import Request
from specchat.errors import UserError, explained
from specchat.runtime.holder import Holder
from specchat.runtime.jobs import Job
from specchat.settings.options import LoadSettings

_HEARTBEAT = 1  # Seconds.
_calling = threading.local()


class Session:
    def __init__(self, wire: Wire, holder: Holder) -> None:
        self._wire, self._holder = wire, holder
        self._host: SharedHost | None = None
        self._kept: dict[int, object] = {}
        self._numbers = itertools.count()
        self._busy, self._ended = threading.Event(), False

    def run(self) -> None:
        """Until the command closes its host, or goes away."""
        _calling.wire = self._wire
        threading.Thread(target=self._beat, daemon=True).start()
        try:
            while True:
                method, arguments, dropped = self._wire.receive(self._kept.__getitem__)
                for number in dropped:
                    if isinstance(job := self._kept.pop(number, None), Job):
                        job.cancelled = True
                self._busy.set()
                answer = self._answer(method, arguments)
                self._busy.clear()
                self._wire.send(answer, partial(self._number_of, set()))
        finally:
            self._ended = True
            self._busy.set()
            self._close()

    def _answer(self, method: str, arguments: tuple[Any, ...]) -> tuple[str, object]:
        try:
            own: dict[str, Callable[..., object]] = {"open": self._open, "close": self._close}
            return "value", (own.get(method) or getattr(self._host, method))(*arguments)
        except UserError as error:
            return "error", error
        except Exception as error:  # Its class may be one that the command cannot import.
            return "error", UserError(explained(error))

    def _open(self, settings: LoadSettings, keep_s: float, private: bool) -> tuple[object, ...]:
        held = self._holder.take(settings, _ToCaller())
        leave = partial(self._holder.give_back, held, keep_s)
        self._host = host = SharedHost(held.scheduler, settings, private, leave)
        if settings.draft != host.pair.settings.draft:
            host.use_draft(settings.draft)
        host.remember(())
        return settings.model or host.name, host.weights_name, host.capacity, os.getpid()

    def _close(self) -> None:
        host, self._host = self._host, None
        if host:
            host.close()

    def _number_of(self, staying: set[int], value: object) -> int | None:
        """A job stays here, and so do those parts of a request that are code."""
        if isinstance(value, Request):
            staying |= {id(part) for part in (value.rules, value.parser, value.grammar) if part}
        if not (isinstance(value, Job) or id(value) in staying):
            return None
        self._kept[number := next(self._numbers)] = value
        return number

    def _beat(self) -> None:
        with contextlib.suppress(OSError):
            while self._busy.wait() and not self._ended:
                time.sleep(_HEARTBEAT)
                if self._busy.is_set():
                    self._wire.send(("alive", None))


class _ToCaller:
    """A pair's reporter. It tells the command whose call is being answered on this thread."""

    def notice(self, text: str) -> None:
        self._tell("notice", text)

    @contextlib.contextmanager
    def progress(self, label: str) -> Iterator[Callable[[float], None]]:
        wire = vars(_calling).get("wire")

        def report(share: float) -> None:
            try:
                if wire:
                    wire.send(("share", share))
            except OSError:  # The command has gone, so its download stops as at Ctrl-C.
                raise KeyboardInterrupt from None

        self._tell("begin", label)
        try:
            yield report
        finally:
            self._tell("end", None)

    def _tell(self, kind: str, value: object) -> None:
        with contextlib.suppress(OSError, AttributeError):
            _calling.wire.send((kind, value))
