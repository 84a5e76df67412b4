"""Runs a worker on a thread, since llama.cpp's server cannot be told to stop."""

import socket
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass

import psutil

from specchat import machine
from specchat.errors import cannot_listen


@dataclass(frozen=True)
class RunningWorker:
    host: str
    port: int
    setup: str
    ended: Future[None]
    """It ends only with an error, or with the process."""


def start_worker(host: str, port: int, device: str, threads: int | None) -> RunningWorker:
    """Returns once it listens."""
    from specchat.backends.llamacpp.worker import Worker

    worker = Worker(device, min(threads or machine.default_threads(), machine.usable_processors()))
    try:
        with socket.create_server((host, port)) as probe:  # For its reasons, and to pick a port.
            host, port = probe.getsockname()
    except (OSError, UnicodeError, TypeError) as error:
        raise cannot_listen(host, port, error, "an IPv4 --host") from None
    ended: Future[None] = Future()

    def serve() -> None:
        try:
            worker.serve(host, port)
        except Exception as error:
            ended.set_exception(error)

    threading.Thread(target=serve, daemon=True).start()
    while not any(c.status == "LISTEN" for c in psutil.Process().net_connections("tcp4")):
        if ended.done():
            ended.result()
        time.sleep(0.01)
    return RunningWorker(host, port, worker.setup, ended)
