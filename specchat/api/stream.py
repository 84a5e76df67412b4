"""A reply as it is written. This is the one place where a caller's loop meets the engine's."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Unpack

from specchat.api.options import DraftOptions, with_options
from specchat.decoding.engine import Engine
from specchat.decoding.events import Event, FinishReason, Request, Round
from specchat.decoding.reply import check_prompt
from specchat.decoding.tally import Tally
from specchat.decoding.tokens import as_tokens
from specchat.runtime.pair import Pair
from specchat.settings.options import Settings
from specchat.tasks.thinking import ThinkingSplitter

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """A reply that has ended, with its figures."""

    text: str
    tokens: tuple[int, ...] = field(repr=False)
    finish_reason: FinishReason | None
    """None if the stream was closed before the reply's end."""
    seed: int
    prompt_tokens: int
    ttft_s: float | None
    """Seconds to the first token."""
    tokens_per_s: float | None
    """After the first token, by the wall clock. The caller's time between rounds counts too."""
    acceptance: float | None
    """The share of drafted tokens that the target accepted."""
    tokens_per_pass: float | None
    rounds: tuple[Round, ...] = field(repr=False)


class Stream:
    """Iterate it for text, or `events()` for rounds. The model runs only while it is being read."""

    _failure: Exception | None = None

    def __init__(self, pair: Pair, settings: Settings, request: Request) -> None:
        check_prompt(request.prompt, pair.context.capacity)
        self.pair, self.settings, self.request = pair, settings, request
        self.tally = Tally(request)
        self._events: Iterator[Event] | None = None

    def __iter__(self) -> Iterator[str]:
        return (event.text for event in self.events() if isinstance(event, Round) and event.text)

    def events(self) -> Iterator[Event]:
        """A `Reading` for each chunk of a long prompt, and then a `Round` for each pass."""
        while not self.tally.finish_reason and (event := self._next_event()):
            self.tally.add(event)
            if self.tally.finish_reason:
                _log.info("Replied with %s", self.tally)
            yield event

    def result(self) -> Result:
        """Write what is left of the reply, and return all of it."""
        for _ in self.events():
            pass
        tally = self.tally
        return Result(
            text=tally.text,
            tokens=tuple(tally.tokens),
            finish_reason=tally.finish_reason,
            seed=self.request.seed,
            prompt_tokens=len(self.request.prompt),
            ttft_s=tally.ttft_s,
            tokens_per_s=tally.tokens_per_s,
            acceptance=tally.acceptance,
            tokens_per_pass=tally.tokens_per_pass,
            rounds=tuple(tally.rounds),
        )

    @property
    def text(self) -> str:
        """Short for `result().text`."""
        return self.result().text

    @property
    def answer(self) -> str:
        """The text without a reasoning model's thinking."""
        splitter = ThinkingSplitter(self.request.resumes_thinking)
        return splitter.feed(self.text)[1] + splitter.flush()[1]

    def close(self) -> None:
        """End the reply here. The result holds what was written so far."""
        self._events, self._failure = iter(()), None

    def again(self, **options: Unpack[DraftOptions]) -> "Stream":
        """The same reply, with the same seed, to be drafted in another way."""
        return Stream(self.pair, with_options(self.settings, options, DraftOptions), self.request)

    def _next_event(self) -> Event | None:
        if self._failure:  # The part that was written must not pass for the reply.
            raise self._failure
        if self._events is None:
            chosen = self.settings
            with self.pair.exclusive():
                engine = self.pair.engine(chosen.draft, chosen.draft_length, chosen.lookup)
            self._events = self._one_round_at_a_time(self._decode(engine))
        return next(self._events, None)

    def _decode(self, engine: Engine) -> Iterator[Event]:
        started = time.perf_counter()
        prompt = self.request.prompt[:-1]  # The last token must be scored anyway.
        if self.pair.prompts:
            self.pair.prompts.restore(prompt)
        self.tally.cached = self.pair.context.cached(as_tokens(prompt))
        yield from engine.generate(self.request, time.perf_counter() - started)

    def _one_round_at_a_time(self, events: Iterator[Event]) -> Iterator[Event]:
        """Other streams of the pair, on any thread, may take their turns in between."""
        while True:
            with self.pair.exclusive():
                try:
                    event = next(events, None)
                except BaseException as error:  # Even Ctrl-C may leave a pass half recorded.
                    self._failure = error if isinstance(error, Exception) else None
                    self.pair.clear_caches()
                    raise
            if event is None:
                return
            yield event
