"""The service of the resident process, as a command sees it. It starts one if there is none."""

import contextlib
import os
import socket
import threading
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from specchat.errors import ResidentLostError, UserError, closed
from specchat.reporting import Reporter
from specchat.service.protocol import Info, Rendered
from specchat.service.resident import control
from specchat.service.resident.address import BROKEN, is_answered
from specchat.service.resident.starting import admitted
from specchat.settings.options import Settings
from specchat.tasks.task import ChatTask, Task, TaskEvent

_CUT = "The resident process has ended, so the reply was cut. Ask again."
_MOST_OPEN = 64  # Connections. A program may make any number of streams before it reads one.
_open: set[Connection] = set()  # So that none is collected before its stream has said goodbye.


class RemoteService:
    """A `Service`. After the process is lost, the next call starts another."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._lock = reporter, threading.Lock()
        self._socket: socket.socket | None = None
        self._name: str | None = None
        self._closed = False
        self._anywhere = cache(_anywhere)  # A name keeps its meaning if the program changes folder.

    def info(self, settings: Settings) -> Info:
        info: Info = self._value("info", settings)
        return info

    def run(self, task: Task) -> Generator[TaskEvent, None, None]:
        with contextlib.closing(self._call("run", task)) as events:
            outline = next(events)
            if len(_open) <= _MOST_OPEN:
                yield outline
                yield from events
                return
        yield outline
        yield from islice(self._call("run", task), 1, None)

    def render(self, task: ChatTask) -> Rendered:
        rendered: Rendered = self._value("render", task)
        return rendered

    def tokenize(self, settings: Settings, text: str) -> list[int]:
        return [*self._value("tokenize", settings, text)]

    def prefill(self, task: ChatTask, typed: str) -> Generator[None, None, None]:
        return self._call("prefill", task, typed)

    def store(self, task: ChatTask, conversation: str, now: bool) -> None:
        self._value("store", task, conversation, now)

    def close(self) -> None:
        with contextlib.suppress(UserError):
            self._closed = True
            self._value("close")
        if self._socket:
            self._socket.close()

    def _value(self, method: str, *arguments: object) -> Any:
        with contextlib.closing(self._call(method, *arguments)) as values:
            return next(values)

    def _call(self, method: str, *arguments: object) -> Generator[Any, None, None]:
        """The process works on only when it is asked to, as a generator does."""
        try:
            with self._connection(may_start=not self._closed) as connection:
                connection.send((method, *map(self._absolute, arguments)))
                while (answer := self._answer(connection))[0] == "value":
                    try:
                        yield answer[1]
                    except GeneratorExit:  # Its slot must be free for the next call.
                        with contextlib.suppress(*BROKEN):
                            connection.send(False)
                            connection.poll(1)
                        raise
                    connection.send(True)
        except BROKEN as error:
            if isinstance(error, TimeoutError):
                control.stop()
            raise closed(self._name) if self._closed else ResidentLostError(_CUT) from None
        if answer[0] == "error":
            raise answer[1]

    @contextlib.contextmanager
    def _connection(self, may_start: bool) -> Iterator[Connection]:
        with self._lock:
            try:
                connection = _passed_down(self._socket)
            except (ConnectionError, EOFError):
                if not may_start:
                    raise
                self._socket = admitted()
                connection = _passed_down(self._socket)
        _open.add(connection)
        try:
            yield connection
        finally:
            _open.discard(connection)
            connection.close()

    def _answer(self, connection: Connection) -> tuple[str, Any]:
        """What comes before it is for the reporter."""
        with contextlib.ExitStack() as all_bars:
            bars = []
            while True:
                while not is_answered(connection):  # It may only be busy, if it takes a new call.
                    with self._connection(may_start=False):
                        pass
                kind, value = connection.recv()
                if kind == "notice":
                    self._reporter.notice(value)
                elif kind == "begin":
                    bar = all_bars.enter_context(contextlib.ExitStack())
                    bars.append((bar, bar.enter_context(self._reporter.progress(value))))
                elif kind == "share":
                    bars[-1][1](value)
                elif kind == "done":
                    bars.pop()[0].close()
                else:
                    return kind, value

    def _absolute(self, value: object) -> object:
        """The resident process has another working folder."""
        if isinstance(value, Task):
            return replace(value, settings=self._settings(value.settings))
        return self._settings(value) if isinstance(value, Settings) else value

    def _settings(self, own: Settings) -> Settings:
        self._name, draft = own.model and self._anywhere(own.model), self._anywhere(own.draft)
        template, mmproj = (
            path and Path(self._anywhere(os.path.join(".", path)))
            for path in (own.chat_template, own.mmproj)
        )
        return replace(own, model=self._name, draft=draft, chat_template=template, mmproj=mmproj)


def _passed_down(main: socket.socket | None) -> Connection:
    """A connection for one call, once the process has said that it has the other end."""
    if main is None:
        raise EOFError
    ours, theirs = Pipe()
    with theirs:
        socket.send_fds(main, [b"+"], [theirs.fileno()])
    if not is_answered(ours):
        raise TimeoutError
    ours.recv()
    return ours


def _anywhere(name: str) -> str:
    if name.startswith(("..", "./", "/")):
        return os.path.abspath(name)
    if not (os.path.exists(name) or os.path.exists(name.rpartition(":")[0])):
        return name
    # The registry's names come before a file's.
    from specchat.models.names import lasting, names_weights

    return lasting(name) if name != "auto" and names_weights(name) else name
