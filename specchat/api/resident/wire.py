"""Sends values over a socket. What cannot travel stays where it is, and goes by a number."""

import io
import pickle
import socket
import threading
from collections.abc import Callable
from typing import Any

BROKEN = (OSError, EOFError, pickle.UnpicklingError)
"""What a lost or silent peer raises."""


class Wire:
    def __init__(self, connection: socket.socket) -> None:
        self.connection, self._reader = connection, connection.makefile("rb")
        self._sending = threading.Lock()

    def send_line(self, text: str) -> None:
        """A connection opens with a line each way, which any release can read."""
        self.connection.sendall(f"{text}\n".encode())

    def receive_line(self) -> str:
        line = self._reader.readline()
        if not line.endswith(b"\n"):
            raise EOFError
        return line.decode().removesuffix("\n")

    def send(self, value: object, number_of: Callable[[Any], int | None] = lambda _: None) -> None:
        data = io.BytesIO()
        pickler = _Pickler(data)
        pickler.number_of = number_of
        pickler.dump(value)
        with self._sending:
            self.connection.sendall(data.getbuffer())

    def receive(self, numbered: Callable[[int], object]) -> Any:
        unpickler = _Unpickler(self._reader)
        unpickler.numbered = numbered
        return unpickler.load()

    def close(self) -> None:
        self._reader.close()
        self.connection.close()


class _Pickler(pickle.Pickler):
    number_of: Callable[[Any], int | None]

    def persistent_id(self, value: Any) -> int | None:
        return self.number_of(value)


class _Unpickler(pickle.Unpickler):
    numbered: Callable[[int], object]

    def persistent_load(self, number: int) -> object:
        return self.numbered(number)
