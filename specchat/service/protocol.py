"""All that the API, the commands and the server ask of a model. Only plain data goes in and out."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from specchat.settings.options import Settings
from specchat.tasks.task import ChatTask, Task, TaskEvent


@dataclass(frozen=True)
class Info:
    name: str
    weights_name: str
    path: Path
    description: str
    """The model, how it runs and what drafts for it, in one line."""
    draft: str | None
    capacity: int
    longest_context: int
    """The most that `ctx_size` may be."""
    sampling: Mapping[str, float]
    """What the model's makers recommend."""
    pid: int
    """Of the process that has it."""


@dataclass(frozen=True)
class Rendered:
    text: str
    tokens: int
    thinks: bool
    """Whether the template knows of thinking."""


class Service(Protocol):
    """It serves one client, from any of its threads.

    Each call's settings name a model, which is loaded if need be and stays in use until another
    is named. One whose files have changed is loaded again.
    """

    def info(self, settings: Settings) -> Info: ...

    def run(self, task: Task) -> Generator[TaskEvent, None, None]:
        """An `Outline`, and then the events of each pass as they are read. Closing cancels it."""

    def render(self, task: ChatTask) -> Rendered: ...

    def tokenize(self, settings: Settings, text: str) -> list[int]: ...

    def prefill(self, task: ChatTask, typed: str) -> Generator[None, None, None]:
        """Read ahead, while the last message goes on with `typed`. It pauses after each pass.

        It loads no model.
        """

    def store(self, task: ChatTask, conversation: str, now: bool) -> None:
        """Put what that has read in the prompt cache: `now`, or when this closes."""

    def close(self) -> None: ...
