"""A thread that does one piece of work after another.

The standard executor takes no work once the main thread has ended, when a program may still be
reading replies on other threads, or closing its model.
"""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class WorkQueue:
    def __init__(self) -> None:
        self._queue: SimpleQueue[Any] = SimpleQueue()
        threading.Thread(target=_work_through, args=[self._queue], daemon=True).start()
        weakref.finalize(self, self._queue.put, None).atexit = False

    def submit(self, work: Callable[[], _Result]) -> Future[_Result]:
        future: Future[_Result] = Future()
        self._queue.put((work, future))
        return future


def _work_through(queue: SimpleQueue[Any]) -> None:
    for work, future in iter(queue.get, None):
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
        del work, future  # They may hold a private prompt.
