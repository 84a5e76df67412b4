"""A protocol's part in one request: it words that as tasks, and their replies for the client."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from specchat.api.stream import Stream
from specchat.decoding.events import Outline, Round
from specchat.decoding.seeds import derive_seed
from specchat.decoding.tally import Tally
from specchat.server.bodies import Body
from specchat.server.models import ServedModel
from specchat.server.parts import unseen
from specchat.server.refusals import RefusalError
from specchat.settings.options import Settings
from specchat.tasks.task import Task, new_seed
from specchat.text.messages import Message

Chunk: TypeAlias = dict[str, Any]


class Exchange(ABC):
    label: str
    media_type = "text/event-stream"
    refusal: RefusalError | None = None
    """Set if the stream is only to say this."""
    has_left = False
    """Whether the client went away before the end."""

    def __init__(self, llm: ServedModel, tasks: Sequence[Task], stream: bool | None) -> None:
        """With no tasks, there is one empty reply."""
        self.llm, self.stream = llm, bool(stream)
        self.replies = [Stream(llm, task) for task in tasks]
        self.tallies = [reply.tally for reply in self.replies] or [Tally(Outline(()))]
        self.tally = self.tallies[0]

    @abstractmethod
    def whole(self) -> Any: ...

    @abstractmethod
    def chunks(self, index: int, round_: Round) -> list[Chunk | str]:
        """The server-sent events for one round of one of the replies."""

    def opening(self) -> list[Chunk | str]:
        """Those that are sent at once."""
        return []

    def keep_alive(self) -> Chunk | None:
        """The one that is sent during a silence. None is a comment."""
        return None

    def failure(self, refusal: RefusalError) -> Chunk:
        return refusal.body()

    def framed(self, chunk: Chunk | str | None) -> str:
        """As a server-sent event."""
        if not isinstance(chunk, dict):
            return f"data: {chunk}\n\n" if chunk else ": keep-alive\n\n"
        name = f"event: {chunk['type']}\n" if "type" in chunk else ""
        return f"{name}data: {json.dumps(chunk)}\n\n"


def for_model(llm: ServedModel, given: list[Message]) -> tuple[list[Message], str]:
    """The messages, and the reply's opening: a last message from the assistant is continued."""
    messages = given if llm.sees else [*map(unseen, given)]
    is_begun = messages[1:] and messages[-1].role == "assistant" and not messages[-1].tool_calls
    return (messages[:-1], messages[-1].content) if is_begun else (messages, "")


def variations(llm: ServedModel, body: Body, task: Task) -> list[Task]:
    """Replies to one prompt, each with a seed of its own."""
    first, bias = new_seed(task.settings), body.bias(len(llm.tokenizer.pieces))
    seeds = [first, *(derive_seed(first, n) for n in range(1, body.n or 1))]
    return [replace(task, settings=replace(task.settings, seed=seed), bias=bias) for seed in seeds]


def for_infill(llm: ServedModel, settings: Settings) -> Settings:
    """An editor has chosen the window itself, and trims the reply itself."""
    return replace(settings, extent="definition", window=8 * llm.info.capacity)
