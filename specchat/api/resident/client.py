"""Stands in for a `Host` that is in the resident process, which it starts if there is none."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from specchat.api.resident import control
from specchat.api.resident.address import MODULE, PATIENCE, connect, identity, socket_path
from specchat.api.resident.wire import BROKEN, Wire
from specchat.errors import ResidentLostError, UserError
from specchat.reporting import Reporter
from specchat.settings.options import LoadSettings
from specchat.storage.cache import is_first_time

_ATTEMPTS = 4  # A stale process may step down, and its successor be about to end.
_CUT = "The resident process has ended, so the reply was cut. Ask again."


class Handle:
    """Stands for an object that has stayed in the resident process, for as long as it is held."""

    def __init__(self, wire: Wire, number: int) -> None:
        self.wire, self.number = wire, number


class Remote:
    """Any method that is not here is the `Host`'s. After a loss, the next call opens it anew."""

    def __init__(
        self, settings: LoadSettings, keep_s: float, private: bool, reporter: Reporter
    ) -> None:
        template = settings.chat_template
        template = template.absolute() if template and os.path.exists(template) else template
        model, draft = settings.model and _anywhere(settings.model), _anywhere(settings.draft)
        self.loaded = replace(settings, model=model, draft=draft, chat_template=template)
        self.reporter, self._keep_s, self._private = reporter, keep_s, private
        self._wire: Wire | None = None
        self._lock, self._closed = threading.RLock(), False
        self._dropped: deque[int] = deque()
        self._prompt_cache: tuple[float, float, bool] | None = None
        self._open()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method in ("pair", "scheduler"):
            raise AttributeError(f"The {method} is in the resident process. Use keep_alive=0.")
        return partial(self._call, method)

    def used_memory(self) -> int:
        import psutil

        with contextlib.suppress(psutil.Error):
            return int(psutil.Process(self._pid).memory_info().rss)
        return 0

    def keep_prompts(self, limit: float, least_s: float, saving: bool) -> None:
        self._call("keep_prompts", limit, least_s, saving)
        self._prompt_cache = limit, least_s, saving

    def submit(self, request: object, settings: Any) -> Any:
        return self._call("submit", request, replace(settings, draft=_anywhere(settings.draft)))

    def use_draft(self, draft: str) -> None:
        self._call("use_draft", draft := _anywhere(draft))
        self.loaded = replace(self.loaded, draft=draft)

    def use_draft_length(self, length: int | None) -> None:
        self.loaded = replace(self.loaded, draft_length=length)

    def cancel(self, job: Handle) -> None:
        with contextlib.suppress(UserError):
            self._call("cancel", job, reopen=False)

    def next_event(self, job: Handle) -> Any:
        return self._call("next_event", job, reopen=False)

    def close(self) -> None:
        with self._lock:
            with contextlib.suppress(UserError):
                self._call("close", reopen=False)
            self._closed = True
            self._hang_up()

    def _open(self) -> None:
        try:
            self._wire = _admitted()
        except BROKEN as error:
            _stop_if_hung(error)
            raise ResidentLostError(f"No resident process can be reached: {error}.") from None
        try:
            opened = self._exchange("open", self.loaded, self._keep_s, self._private)
        except UserError:
            self._hang_up()
            raise
        self.name, self.weights_name, self.capacity, self._pid = opened
        if self._prompt_cache:
            self._exchange("keep_prompts", *self._prompt_cache)

    def _call(self, method: str, *arguments: object, reopen: bool = True) -> Any:
        with self._lock:
            if self._closed:
                raise UserError(f"{self.name} has been closed. Read its replies before closing it.")
            try:
                return self._exchange(method, *arguments)
            except ResidentLostError:
                if not reopen or self._wire:
                    raise
            self._open()
            return self._exchange(method, *arguments)

    def _exchange(self, method: str, *arguments: object) -> Any:
        if self._wire is None:
            raise ResidentLostError(_CUT)
        dropped = [self._dropped.popleft() for _ in range(len(self._dropped))]
        try:
            self._wire.send((method, arguments, dropped), self._number_of)
            failed, value = self._answer(self._wire)
        except BROKEN as error:
            self._hang_up()
            _stop_if_hung(error)
            raise ResidentLostError(_CUT) from None
        except KeyboardInterrupt:  # The answer is still to come, and would pass for the next.
            self._hang_up()
            raise
        if failed:
            raise value
        return value

    def _answer(self, wire: Wire) -> tuple[bool, Any]:
        """What comes before it is for the reporter, or only shows that the process lives."""
        with contextlib.ExitStack() as all_bars:
            bars = []
            while True:
                kind, value = wire.receive(self._handle)
                if kind in ("value", "error"):
                    return kind == "error", value
                if kind == "notice":
                    self.reporter.notice(value)
                elif kind == "begin":
                    bar = all_bars.enter_context(contextlib.ExitStack())
                    bars.append((bar, bar.enter_context(self.reporter.progress(value))))
                elif kind == "share":
                    bars[-1][1](value)
                elif kind == "end":
                    bars.pop()[0].close()

    def _handle(self, number: int) -> Handle:
        assert self._wire is not None
        weakref.finalize(handle := Handle(self._wire, number), self._dropped.append, number)
        return handle

    def _number_of(self, value: object) -> int | None:
        if not isinstance(value, Handle):
            return None
        if value.wire is not self._wire:
            raise ResidentLostError(_CUT)
        return value.number

    def _hang_up(self) -> None:
        if self._wire:
            self._wire.close()
        self._wire, self._dropped = None, deque()


def announce(keep_s: float, reporter: Reporter) -> None:
    """Once, for a user who has not asked for it."""
    if is_first_time("resident"):
        reporter.notice(
            f"The model stays loaded for {keep_s / 60:.0f} minutes, so that the next command "
            "starts at once. `specchat stop` frees it, and --keep-alive 0 turns this off."
        )


def _anywhere(name: str) -> str:
    """The resident process has another working folder."""
    if name.startswith(("..", "./", "/")):
        return os.path.abspath(name)
    if not (os.path.exists(name) or os.path.exists(name.rpartition(":")[0])):
        return name
    # The registry's names come before a file's.
    from specchat.models.names import lasting, names_weights

    return lasting(name) if name != "auto" and names_weights(name) else name


def _stop_if_hung(error: Exception) -> None:
    if isinstance(error, TimeoutError):
        control.stop()


def _admitted() -> Wire:
    path, own = socket_path(), identity()
    for _ in range(_ATTEMPTS):
        with contextlib.ExitStack() as on_failure, contextlib.suppress(ConnectionError, EOFError):
            wire = Wire(_connected(path, own))
            on_failure.callback(wire.close)
            wire.send_line(json.dumps(["use", own]))
            if json.loads(wire.receive_line()):
                on_failure.pop_all()
                return wire
    raise ConnectionError("it ends as soon as it starts")


def _connected(path: Path, own: str) -> socket.socket:
    """Whoever finds no listener makes one, under a lock, and hands it to a new process."""
    with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
        return connect(path)
    with contextlib.ExitStack() as stack:
        folder = os.open(path.parent, os.O_RDONLY)
        stack.callback(os.close, folder)
        _lock(folder)
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            return connect(path)
        path.unlink(missing_ok=True)
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(path))
        listener.listen(128)
        connection = connect(path)
        folders = {
            name: os.path.abspath(os.path.expanduser(value))
            for name, value in os.environ.items()
            if value and name.endswith(("_HOME", "_CACHE", "_MODELS"))
        }
        modules = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path[1:]))}
        starter = subprocess.Popen(
            [sys.executable, "-m", MODULE, str(path), str(listener.fileno()), own],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
            cwd=path.parent,
            env={**os.environ, **folders, **modules},
        )
    threading.Thread(target=starter.wait, daemon=True).start()  # Or it would stay as a zombie.
    return connection


def _lock(folder: int) -> None:
    """Its holder may have been suspended."""
    import fcntl

    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)
