"""What a front end asks for, and what it hears beside the engine's events. All is plain data."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from specchat.decoding.events import Event, Outline, Reading
from specchat.settings.options import Settings
from specchat.storage.files import TextFile
from specchat.text.messages import Message, Tool

if TYPE_CHECKING:
    from specchat.tasks.editing.edit import Edit


@dataclass(frozen=True)
class Task:
    settings: Settings
    """The model and its draft, the sampling and the shape, and what may be fetched and kept."""
    _: KW_ONLY
    predicted: str = ""
    """Text that the reply should resemble, to draft from."""
    recalled: Sequence[str] = ()
    """The user's earlier replies, to draft from."""
    first_block: bool = False
    """Whether to give only the first block of code."""
    logprobs: int | None = None
    bias: tuple[tuple[int, float], ...] = ()
    line_limits: tuple[int, float] | None = None
    """llama.cpp's least indent and longest time. The text is then not parsed for thinking."""


@dataclass(frozen=True)
class ChatTask(Task):
    messages: Sequence[Message]
    opening: str = ""
    """The start of the reply, which is to be continued."""
    tools: Sequence[Tool] = ()
    must_call: bool = False
    allowed: Sequence[str] = ()
    """The only tools that may be called. By default, any may."""
    parallel_calls: bool = True
    variables: Mapping[str, object] = field(default_factory=dict)
    """For the chat template."""

    @property
    def is_bound(self) -> bool:
        """Whether a grammar holds the whole answer."""
        return self.settings.has_shape or self.must_call

    @property
    def thinks(self) -> bool:
        """Thinking is on by default, as in llama.cpp, unless the reply is bound."""
        usual = self.settings.think != "off" if self.settings.think else not self.is_bound
        return bool(self.variables.get("enable_thinking", usual))


@dataclass(frozen=True)
class TextTask(Task):
    """Text or tokens to continue, with no chat template."""

    prompt: str | Sequence[int]
    is_rendered: bool = False
    """Whether the client has applied a template, so that control tokens' names are those tokens."""


@dataclass(frozen=True)
class CompletionTask(Task):
    before: str
    after: str = ""
    name: str = ""
    """The file's, which tells its language."""
    context: Sequence[TextFile] = ()

    @property
    def is_fitted(self) -> bool:
        """Whether a reply that does not fit the code below gives way to another."""
        return self.settings.extent == "auto" and bool(self.after.strip())


@dataclass(frozen=True)
class EditTask(Task):
    edit: "Edit"
    context: Sequence[TextFile] = ()


@dataclass(frozen=True)
class Fitting(Reading):
    """A pass in the search for a completion that fits."""

    first_try: str
    """So far as it is written."""


@dataclass(frozen=True)
class Edited:
    """The model has written one more part of an edit."""

    edit: "Edit"


TaskEvent: TypeAlias = Outline | Event | Edited


def new_seed(settings: Settings) -> int:
    return secrets.randbits(32) if settings.seed is None else settings.seed
