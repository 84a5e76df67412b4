"""Runs completions behind an editor. Only the newest request matters."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from specchat.api.events import Reading
from specchat.api.files import CompletionStream
from specchat.errors import UserError, explained
from specchat.terminal.panel import Panel

_log = logging.getLogger(__name__)


@dataclass
class Suggestion:
    text: str = ""
    taken: int = 0
    """How much of the text the user has accepted."""
    done: bool = False
    message: str = ""
    panel: Panel | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)

    @property
    def ghost(self) -> str:
        return "" if self.cancelled.is_set() else self.text[self.taken :]


class Suggester:
    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._worker = ThreadPoolExecutor(1)
        self._failures: dict[str, Exception] = {}
        self.current = Suggestion()

    def start(self, build: Callable[[], CompletionStream], delay: float = 0) -> None:
        """Cancel the current suggestion, and begin another unless typing goes on within `delay`."""
        self.cancel()
        self.current = Suggestion(panel=self.current.panel)
        self._worker.submit(self._run, self.current, build, delay)

    def cancel(self) -> None:
        self.current.cancelled.set()

    def close(self) -> None:
        """Failures are logged only now, since the editor has had the screen."""
        self.cancel()
        self._worker.shutdown()
        for message, error in self._failures.items():
            _log.error("%s", message, exc_info=error)

    def _run(
        self, suggestion: Suggestion, build: Callable[[], CompletionStream], delay: float
    ) -> None:
        if suggestion.cancelled.wait(delay):
            return
        try:
            stream = build()
            suggestion.message = " ".join(stream.notices)
            llm = stream.llm
            suggestion.panel = Panel(llm.weights_name, llm.capacity, stream.tally, llm.used_memory)
            for event in stream.events():
                if isinstance(event, Reading):
                    suggestion.panel.reading = event
                else:
                    suggestion.text += event.text
                self._changed()
                if suggestion.cancelled.is_set():
                    stream.close()
                    return
        except UserError as error:
            suggestion.message = str(error)
        except Exception as error:
            suggestion.message = f"The suggestion failed: {explained(error)}"
            self._failures[suggestion.message] = error
        suggestion.done = True
        self._changed()
