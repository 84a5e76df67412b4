"""The workers that hold a target's layers, through llama.cpp's RPC backend.

That backend aborts the process when a worker is lost. So calls that reach a worker run on a thread
of their own. The abort is stopped on its way, that thread is left waiting, and the caller goes on
with an error.
"""

import contextlib
import ctypes
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import cache
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

import psutil

from specchat.backends.llamacpp import ggml
from specchat.errors import UserError, WorkerLostError

Result = TypeVar("Result")

_GREETING = 10  # Seconds to wait for a worker's first answer.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}
_AbortCallback = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
_lost: Future[None] = Future()


def rpc_function(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    try:
        return ggml.function(name, result, *arguments)
    except AttributeError:
        raise UserError(
            "This build of llama.cpp has no RPC. In a checkout, delete .venv and use scripts/run. "
            "Else run: CMAKE_ARGS=-DGGML_RPC=on pip install --force-reinstall --no-cache-dir "
            "llama-cpp-python==0.3.38"
        ) from None


class Caller(Protocol):
    def __call__(self, work: Callable[[], Result]) -> Result: ...


def directly(work: Callable[[], Result]) -> Result:
    """What stands for `Workers.call` where there are none."""
    return work()


class Workers:
    def __init__(self, addresses: Sequence[str]) -> None:
        if _lost.done():
            raise WorkerLostError(
                "This process has lost a worker, and llama.cpp cannot connect to any after that. "
                "Restart the process."
            )
        self.addresses = addresses
        self._add = rpc_function("ggml_backend_rpc_add_server", ggml.ADDRESS, ctypes.c_char_p)
        _intercept_aborts()
        self._connected: dict[str, tuple[str, int]] = {}
        self.devices = [device for address in addresses for device in self._devices_of(address)]

    @property
    def lost(self) -> bool:
        return _lost.done()

    def free_memory(self) -> int:
        return self._greet(lambda: sum(map(ggml.free_memory_of, self.devices)), self.addresses)

    def call(self, work: Callable[[], Result], timeout: float | None = None) -> Result:
        done: Future[Result] = Future()
        if not self.lost:
            _calls().put((work, done))
            either: list[Future[Any]] = [done, _lost]
            try:
                wait(either, timeout, FIRST_COMPLETED)
            except KeyboardInterrupt:  # Nothing may be freed while the call still runs.
                wait(either, timeout, FIRST_COMPLETED)
                raise
        if self.lost:
            raise WorkerLostError(
                f"The connection to {self._gone()} was lost. Start that worker again, "
                "and then specchat."
            )
        if not done.done():
            _calls.cache_clear()  # That thread is stuck.
        return done.result(0)

    def watch(self) -> None:
        """Have the system notice a worker whose machine vanishes with no word."""
        for connection in self._connections():
            with (
                contextlib.suppress(OSError),
                socket.fromfd(connection.fd, socket.AF_INET, socket.SOCK_STREAM) as copy,
            ):
                copy.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                for name in _KEEP_ALIVE.keys() & vars(socket):
                    copy.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEP_ALIVE[name])

    def _devices_of(self, address: str) -> list[int]:
        host, _, port = address.rpartition(":")
        try:
            place = self._connected[address] = (socket.gethostbyname(host), int(port))
            socket.create_connection(place, _GREETING).close()
        except (OSError, UnicodeError) as error:
            raise UserError(
                f"Cannot reach the worker {address}: {getattr(error, 'strerror', None) or error}. "
                "Start `specchat worker` there, and check the address and any tunnel."
            ) from None
        registry = self._greet(lambda: self._add(address.encode()), [address])
        if not registry:
            raise UserError(
                f"{address} is no worker, or has another release of llama.cpp. "
                "Run this release's `specchat worker` there."
            )
        count = ggml.function("ggml_backend_reg_dev_count", ggml.SIZE, ggml.ADDRESS)(registry)
        get = ggml.function("ggml_backend_reg_dev_get", ggml.ADDRESS, ggml.ADDRESS, ggml.SIZE)
        return [get(registry, index) for index in range(count)]

    def _greet(self, work: Callable[[], Result], addresses: Sequence[str]) -> Result:
        try:
            return self.call(work, _GREETING)
        except TimeoutError:
            raise UserError(
                f"The worker {' or '.join(addresses)} does not answer. A worker serves one client "
                "at a time, so end the other, or check the address."
            ) from None

    def _connections(self) -> list[Any]:
        every = psutil.Process().net_connections("tcp4")
        return [
            c for c in every if c.raddr in self._connected.values() and c.status == "ESTABLISHED"
        ]

    def _gone(self) -> str:
        alive = {connection.raddr for connection in self._connections()}
        gone = [address for address, place in self._connected.items() if place not in alive]
        return " or ".join(gone or self.addresses)


@cache
def _calls() -> "SimpleQueue[tuple[Callable[[], Any], Future[Any]]]":
    calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()

    def serve() -> None:
        while True:
            work, done = calls.get()
            try:
                done.set_result(work())
            except Exception as error:
                done.set_exception(error)

    threading.Thread(target=serve, daemon=True).start()  # A pool would wait for it at the exit.
    return calls


@cache
def _intercept_aborts() -> object:
    def aborting(message: bytes) -> None:
        if b"Remote RPC server" not in message:
            print(message.decode(errors="replace"), file=sys.stderr, flush=True)
            return
        if not _lost.done():
            _lost.set_result(None)
        threading.Event().wait()

    callback = _AbortCallback(aborting)
    ggml.function("ggml_set_abort_callback", ggml.ADDRESS, _AbortCallback)(callback)
    return callback  # The cache keeps it alive.
