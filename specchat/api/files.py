"""A stream whose reply goes into a file at the cursor."""

import time
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

from specchat.api.options import DraftOptions, with_options
from specchat.api.stream import Stream
from specchat.decoding.events import Event, Reading, Request, Round
from specchat.errors import UserError
from specchat.settings.options import Settings
from specchat.storage.files import TextFile, no_file
from specchat.tasks.completion import Completion, cursor_offset
from specchat.tasks.syntax.indents import indent_unit, margin_of, next_margin
from specchat.tasks.syntax.parsing import syntax_error

if TYPE_CHECKING:
    from specchat.api.llm import LLM

__all__ = ["cursor_offset", "indent_unit", "margin_of", "next_margin"]

_TRIED_TOKENS = 200  # Of all further tries together.


class CompletionStream(Stream):
    """Its text is what goes in at the cursor. Where code follows, it comes once it is chosen."""

    def __init__(
        self, llm: "LLM", settings: Settings, completion: Completion, file: TextFile | None
    ) -> None:
        super().__init__(llm, settings, completion.request)
        self._completion, self._file = completion, file
        self._fitted: Iterator[Event] | None = None
        self.notices = completion.notices
        """What the model could not be shown, in sentences for the user."""
        self.first_try = ""
        """So far as it is written, before it is known to fit."""

    @property
    def new_text(self) -> str:
        """The whole code, with the completion in its place."""
        return self._completion.before + self.text + self._completion.after

    @property
    def syntax_broken(self) -> str | None:
        """Why the new text does not parse, if it does not."""
        return error[0] if (error := self._syntax_error()) else None

    def held_back(self, force: bool = False) -> str | None:
        """Why it is not to be written. An error that lay elsewhere before is no reason."""
        if not self.text.strip():
            return "The model has nothing to add here."
        error = None if force else self._syntax_error()
        return f"With this, the code {error[0]}." if error and not error[1] else None

    def write(self, force: bool = False) -> None:
        """Insert the completion in the file. `specchat undo` takes that back."""
        if self._file is None:
            raise no_file()
        if reason := self.held_back(force):
            fix = " To write it even so, pass force=True." * bool(self.text.strip())
            raise UserError(reason + fix)
        self._file.rewrite(self.new_text)

    def again(self, **options: Unpack[DraftOptions]) -> "CompletionStream":
        settings = with_options(self.settings, options, DraftOptions)
        return CompletionStream(self.llm, settings, self._completion, self._file)

    def _syntax_error(self) -> tuple[str, bool] | None:
        own = self._completion
        return syntax_error(own.name, own.before, self.text, own.after)

    def _next_event(self) -> Event | None:
        if not self._completion.is_fitted or self._failure:
            return super()._next_event()
        self._fitted = self._fitted or self._fit()
        return next(self._fitted, None)

    def _fit(self) -> Iterator[Event]:
        """The rounds of the likeliest try that fits, or else those of the first."""
        started, asked = time.perf_counter(), self.request
        first = rounds = yield from self._try(asked, started)
        untried, left = [], _TRIED_TOKENS
        while rounds and not self._completion.fits("".join(round_.text for round_ in rounds)):
            places = [place for round_ in rounds for place in round_.logprobs]
            untried += self.llm.host.beginnings(self.request, places)
            if left <= 0 or not untried:
                self.request, rounds = asked, first
                break
            untried.remove(best := max(untried))
            rounds = yield from self._try(replace(asked, forced=best[1]), started)
            left -= sum(len(round_.tokens) for round_ in rounds) + 1
        yield from rounds

    def _try(self, request: Request, started: float) -> Generator[Event, None, list[Round]]:
        """Its reader hears of each pass as a `Reading`, and may stop at any."""
        self.request, self._job, rounds = request, None, list[Round]()
        waited = time.perf_counter() - started
        while not (rounds and rounds[-1].finish_reason):
            if (event := super()._next_event()) is None:
                return []
            if isinstance(event, Round):
                rounds.append(replace(event, elapsed_s=waited + event.elapsed_s))
                self.first_try += "" if request.forced else event.text
                event = Reading(len(request.prompt), len(request.prompt))
            yield event
        return rounds
