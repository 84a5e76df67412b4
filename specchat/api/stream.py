"""A reply as it is written: the events of one task, and what they add up to."""

import contextlib
import copy
import logging
import secrets
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self, Unpack

from specchat.api.options import DraftOptions, with_options
from specchat.decoding.events import Event, FinishReason, Outline, Reading, Round
from specchat.decoding.tally import Tally
from specchat.tasks.task import Edited, Task, new_seed
from specchat.text.messages import Delta, Message, ToolCall, finished_calls, joined_text

if TYPE_CHECKING:
    from specchat.api.llm import LLM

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
    """Of the guesses whose turn came, the share that the target accepted."""
    tokens_per_pass: float | None
    rounds: tuple[Round, ...] = field(repr=False)
    thinking: str = field(default="", repr=False)
    answer: str = field(default="", repr=False)
    tool_calls: tuple[ToolCall, ...] = ()

    @property
    def message(self) -> Message:
        """The reply, as the next call of `chat` takes it."""
        return Message("assistant", self.answer, self.thinking, self.tool_calls)


class Stream:
    """Iterate it for text, or `events()` for rounds. The model runs only while it is being read."""

    def __init__(self, llm: "LLM", task: Task) -> None:
        """A task that cannot be run is refused here."""
        self.llm, self.settings = llm, replace(task.settings, seed=new_seed(task.settings))
        self.task = replace(task, settings=self.settings, recalled=llm.recalled)
        self._events = llm.service.run(self.task)
        outline = next(self._events)
        assert isinstance(outline, Outline)
        self.request, self.tally = outline, Tally(outline)
        self.is_over = False
        """Whether it has ended, or been closed."""
        self._edited: Edited | None = None
        self._call_id = f"call_{secrets.token_hex(8)}"
        self._failure: Exception | None = None

    def __iter__(self) -> Iterator[str]:
        return (event.text for event in self.events() if isinstance(event, Round) and event.text)

    async def __aiter__(self) -> AsyncIterator[str]:
        """Another thread waits for each round, so the event loop never does."""
        import asyncio

        texts = iter(self)
        try:
            while text := await asyncio.to_thread(next, texts, ""):
                yield text
        except asyncio.CancelledError:
            self.close()
            raise

    def events(self) -> Iterator[Reading | Round]:
        """A `Reading` for each chunk of a long prompt, and then a `Round` for each pass."""
        while not self.is_over:
            if self._failure:  # The part that was written must not pass for the reply.
                raise self._failure
            try:
                event = next(self._events, None)
            except Exception as error:
                self._failure = error
                raise
            except BaseException:
                self.close()
                raise
            if isinstance(event, Edited):
                self._edited = event
            elif isinstance(event, Event):
                self.tally.add(event)
            if self.tally.finish_reason:
                _log.info("Replied with %s", self.tally)
            if self.tally.finish_reason or self.is_over:
                self.close()
            if isinstance(event, Reading | Round):
                yield event

    def deltas(self) -> Iterator[Delta]:
        """The reply's parts as they arrive, each with what it is."""
        return (d for event in self.events() if isinstance(event, Round) for d in event.deltas)

    def result(self) -> Result:
        """Write what is left of the reply, and return all of it."""
        for _ in self.events():
            pass
        tally, deltas = self.tally, self.tally.deltas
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
            thinking=joined_text(deltas, "thinking"),
            answer=joined_text(deltas, "answer"),
            tool_calls=tuple(finished_calls(deltas, self._call_id)),
        )

    @property
    def text(self) -> str:
        """Short for `result().text`."""
        return self.result().text

    @property
    def answer(self) -> str:
        """The text without a reasoning model's thinking."""
        return self.result().answer

    def close(self) -> None:
        """End the reply here. The result holds what has been read so far."""
        self.is_over = True
        with contextlib.suppress(ValueError):  # Another thread is reading it, and will close it.
            self._events.close()

    def again(self, **options: Unpack[DraftOptions]) -> Self:
        """The same reply, with the same seed, to be drafted in another way."""
        twin, settings = copy.copy(self), with_options(self.settings, options, DraftOptions)
        Stream.__init__(twin, self.llm, replace(self.task, settings=settings))
        return twin
