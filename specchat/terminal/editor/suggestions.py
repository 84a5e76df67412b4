"""Runs completions behind an editor: the one on show, and then the one that would follow it."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeAlias

from specchat.api.completions import CompletionStream
from specchat.errors import UserError, explained
from specchat.tasks.task import Fitting
from specchat.terminal.panel import Panel

_log = logging.getLogger(__name__)

Build: TypeAlias = Callable[[str], CompletionStream]
"""Takes the text that earlier suggestions have put in at the cursor."""


@dataclass
class Suggestion:
    cancelled: threading.Event
    panel: Panel | None = None
    earlier: str = ""
    text: str = ""
    taken: int = 0
    """How much of the text the user has accepted or typed."""
    done: bool = False
    message: str = ""

    @property
    def ghost(self) -> str:
        return "" if self.cancelled.is_set() else self.text[self.taken :]


class Suggester:
    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._worker = ThreadPoolExecutor(1)
        self._failures: dict[str, Exception] = {}
        self._shown = self._ahead = Suggestion(threading.Event())

    @property
    def current(self) -> Suggestion:
        """Once all of one is taken, the next takes its place."""
        shown = self._shown
        if shown.done and 0 < len(shown.text) <= shown.taken and not shown.cancelled.is_set():
            self._show(self._ahead)
        return self._shown

    def start(self, build: Build, delay: float = 0) -> None:
        """Cancel the current suggestion, and begin another unless typing goes on within `delay`."""
        self.cancel()
        self._build, first = build, Suggestion(threading.Event())
        self._worker.submit(self._run, first, build, delay)
        self._show(first)

    def cancel(self) -> None:
        self._shown.cancelled.set()

    def close(self) -> None:
        """Failures are logged only now, since the editor has had the screen."""
        self.cancel()
        self._worker.shutdown()
        for message, error in self._failures.items():
            _log.error("%s", message, exc_info=error)

    def _show(self, suggestion: Suggestion) -> None:
        suggestion.panel = suggestion.panel or self._shown.panel
        self._shown, self._ahead = suggestion, Suggestion(suggestion.cancelled)
        self._worker.submit(self._write_ahead, suggestion, self._ahead, self._build)

    def _write_ahead(self, last: Suggestion, ahead: Suggestion, build: Build) -> None:
        if last.text:
            ahead.earlier = last.earlier + last.text
            self._run(ahead, build)

    def _run(self, suggestion: Suggestion, build: Build, delay: float = 0) -> None:
        if suggestion.cancelled.wait(delay):
            return
        try:
            stream = build(suggestion.earlier)
            suggestion.message = " ".join(stream.notices)
            suggestion.panel = Panel(stream.llm.info, stream.tally, stream.settings.stats)
            for event in stream.events():
                if isinstance(event, Fitting):
                    suggestion.text = event.first_try
                elif not isinstance(stream.tally.reading, Fitting):
                    suggestion.text = stream.tally.text
                self._changed()
                if suggestion.cancelled.is_set():
                    stream.close()
                    return
            # A later try takes the first one's place, unless the user has taken another way.
            taken = suggestion.text[: suggestion.taken]
            suggestion.text = stream.text if stream.text.startswith(taken) else taken
        except UserError as error:
            suggestion.message = str(error)
        except Exception as error:
            suggestion.message = f"The suggestion failed: {explained(error)}"
            self._failures[suggestion.message] = error
        suggestion.done = True
        self._changed()
