"""A stream whose reply goes into a file at the cursor."""

import math
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Unpack

from specchat.api.options import DraftOptions, with_options
from specchat.api.stream import Stream
from specchat.decoding.events import Event, Logprobs, Reading, Request, Round
from specchat.errors import UserError
from specchat.settings.options import Settings
from specchat.storage.files import TextFile, no_file
from specchat.tasks.completion import Completion, cursor_offset
from specchat.tasks.syntax.indents import indent_unit, margin_of, next_margin
from specchat.tasks.syntax.parsing import syntax_error

if TYPE_CHECKING:
    from specchat.api.llm import LLM
    from specchat.tasks.tries import Beginning

__all__ = ["cursor_offset", "indent_unit", "margin_of", "next_margin"]

_TRIED_TOKENS = 200  # Of all further tries together.
_RANKED = 3  # The most lines that are compared.
# Log-probabilities of the code below: a line needs no rival, or the code says nothing of it.
_EXPECTED, _HOPELESS = -2, -20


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
        return error[0] if (error := self._syntax_error) else None

    def held_back(self, force: bool = False) -> str | None:
        """Why it is not to be written. An error that lay elsewhere before is no reason."""
        if not self.text.strip():
            return "The model has nothing to add here."
        error = None if force else self._syntax_error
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

    @cached_property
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
        own, started = self._completion, time.perf_counter()
        request, left = own.request, _TRIED_TOKENS
        untried: list[Beginning] = []
        tried: list[tuple[float, Request, list[Round]]] = []
        while rounds := (yield from self._hidden(request)):
            text, score, leads_on = "".join(round_.text for round_ in rounds), -math.inf, False
            fitting = sum(each[0] > -math.inf for each in tried)
            if own.fits(text):
                if own.is_ranked and "\n" not in text.strip():
                    score, leads_on = yield from self._score(text, rounds)
                elif not fitting:  # Several lines would always lose to one.
                    score, leads_on = 0, True
            left -= sum(len(round_.tokens) for round_ in rounds) + 1 if tried else 0
            tried.append((score, request, rounds))
            if leads_on or left <= 0 or fitting + (score > -math.inf) == _RANKED:
                break
            untried += self.llm.host.beginnings(request, _places(rounds))
            if not untried:
                break
            untried.remove(best := max(untried))
            request = replace(own.request, forced=best[1])
        if tried and not self._closed:
            _, self.request, rounds = max(tried, key=lambda each: each[0])
            waited = time.perf_counter() - started - rounds[-1].elapsed_s
            yield from (replace(each, elapsed_s=waited + each.elapsed_s) for each in rounds)

    def _score(self, text: str, rounds: list[Round]) -> Generator[Event, None, tuple[float, bool]]:
        """The log-probability of a line with the code below, and whether that code is expected."""
        own, written = self._completion, [place.token for place in _places(rounds)]
        request, count = self.llm.host.scoring(own.request, written, text, own.after)
        logprobs = [place.logprob for place in _places((yield from self._hidden(request)))]
        below = max(sum(logprobs[count:]), _HOPELESS)
        return sum(logprobs[:count]) + below, below > _EXPECTED

    def _hidden(self, request: Request) -> Generator[Event, None, list[Round]]:
        """Decode a request. The reader hears of each pass as a `Reading`, and may stop at any."""
        self.request, self._job, rounds = request, None, list[Round]()
        cached = self.tally.cached
        while not (rounds and rounds[-1].finish_reason):
            if (event := super()._next_event()) is None:
                return []
            if request.forced:  # It was the first try that read the prompt.
                self.tally.cached = cached
            elif isinstance(event, Round):
                self.first_try += event.text
            if isinstance(event, Round):
                rounds.append(event)
                event = Reading(len(request.prompt), len(request.prompt))
            yield event
        return rounds


def _places(rounds: Sequence[Round]) -> list[Logprobs]:
    return [place for round_ in rounds for place in round_.logprobs]
