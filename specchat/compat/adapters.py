"""The first release's functions and classes whose successors take other arguments.

Most took a pair, which then had what an `LLM` has now.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from specchat.api import chat
from specchat.api.files import CompletionStream
from specchat.api.host import Host
from specchat.api.llm import LLM
from specchat.backends.placement import Placement
from specchat.decoding.contracts import Guess, Node
from specchat.decoding.engine import Engine
from specchat.decoding.events import Event, Request
from specchat.decoding.pacer import acceptance, pacer
from specchat.decoding.reply import check_prompt
from specchat.decoding.tally import Tally
from specchat.runtime import loading, pair, scheduler
from specchat.runtime.jobs import Drafting
from specchat.runtime.profiles import save_profile
from specchat.settings.options import Backend, LoadSettings, Settings
from specchat.tasks.chat import chat_request, format_of
from specchat.tasks.formats.parser import Expected, ReplyParser, split_thinking
from specchat.tasks.requests import ChatRequest
from specchat.terminal import display
from specchat.terminal.editor import editor, suggestions
from specchat.text.messages import Message, joined_text
from specchat.text.template import ChatTemplate


class Pair(pair.Pair):
    def __init__(self, choice: LoadSettings, reporter: Any = None) -> None:
        super().__init__(choice, reporter)
        self.scheduler = scheduler.Scheduler(self)
        self.scheduler.pacer = Pacer(self.scheduler.pacer.profile)

    choice = property(lambda self: self.settings)
    has_template = property(lambda self: bool(self.tokenizer.chat_template))
    pacer = property(lambda s: s.scheduler.pacer, lambda s, new: setattr(s.scheduler, "pacer", new))
    draft = property(pair.Pair.draft.fget, lambda self, name: self._set(draft=name))  # type: ignore[attr-defined]
    draft_length = property(lambda s: s.settings.draft_length, lambda s, n: s._set(draft_length=n))

    @property
    def template(self) -> ChatTemplate:
        return format_of(self).template

    def engine(self, draft: Any = None, length: Any = None, lookup: Any = None) -> Engine:
        if draft is None:
            draft, length = self.draft, self.draft_length
        return self.scheduler.engine(Drafting(draft, length, lookup))

    def close(self) -> None:
        if not self.closed:
            self.scheduler.save_profile()
        super().close()

    def _set(self, **changes: Any) -> None:
        self.settings = replace(self.settings, **changes)


def llm_of(pair: Pair | LLM, settings: Settings | None = None) -> LLM:
    return LLM(Host(pair.scheduler), settings or Settings())


class Scheduler(scheduler.Scheduler):
    def __init__(self, pair: Pair, queue_limit: int) -> None:
        super().__init__(pair, queue_limit)
        self.pacer = pair.pacer


@dataclass(frozen=True, init=False)
class Weights(loading.Weights):
    def __init__(
        self, name: str, path: Path, placement: Placement, backend: Backend | None = None
    ) -> None:
        backend = backend or ("pytorch" if path.is_dir() else "llamacpp")
        super().__init__(name, path, placement, backend)


def Rival(depth: int, token: int) -> Node:  # noqa: N802
    return Node(Guess(token, "", "", 1), depth, 1, 1)


class Form(acceptance.DraftModelHealth):
    def __init__(
        self,
        acceptance: Any = None,
        guesses: Any = None,
        misses: Any = None,
        rest_left: Any = None,
        next_rest: Any = None,
    ) -> None:
        names = ("acceptance", "guesses", "misses", "pause_left", "next_pause")
        given = zip(names, (acceptance, guesses, misses, rest_left, next_rest), strict=True)
        super().__init__(**{name: value for name, value in given if value is not None})


class Pace(pacer.ReplyPacing):
    def __init__(self, experience: pacer.PacerProfile, max_tokens: int) -> None:
        super().__init__(experience, max_tokens)


class Pacer(pacer.Pacer):
    def __init__(self, experience: pacer.PacerProfile | None = None) -> None:
        super().__init__(experience)

    def allowance(
        self, pace: Any, name: str, weight: float, backlog: int, prices: Any, *more: Any
    ) -> int:
        return super().allowance(pace, name, weight, backlog, prices, *more)

    def observe_reply(self, tokens: int, cut_short: bool) -> None:
        """The pacer no longer learns from a reply's length."""


def save_experience(path: Path, experience: pacer.PacerProfile) -> None:
    save_profile(path, experience)


def reply_request(
    pair: Pair, settings: Settings, messages: Sequence[Message], opening: str = "", **variables: Any
) -> Request:
    settings = replace(settings, system_prompt=None)
    return chat_request(pair, ChatRequest(messages, settings, opening, variables=variables))


def one_reply(
    pair: Pair, settings: Settings, prompt: str, raw: bool = False, predicted: str = ""
) -> Request:
    return llm_of(pair, settings).generate(prompt, raw=raw, predict=predicted).request


def opens_thinking(pair: Pair, request: Request) -> bool:
    """A reply's text now has the tag that its prompt took, unless it goes on with a thought."""
    said = request.parser().feed("a", last=True) if request.parser else []
    return bool(said) and said[0].kind == "thinking"


class Chat(chat.Chat):
    def __init__(self, pair: Pair, settings: Settings, conversation: Any) -> None:
        super().__init__(llm_of(pair, settings), settings, conversation)
        self.pair = pair

    def request(self, messages: Sequence[Message], opening: str = "") -> Request:
        return self.reply(messages, opening).request


def answer_of(reply: str) -> str:
    return split_thinking(reply)[1]


class ThinkingSplitter:
    def __init__(self, already_thinking: bool = False) -> None:
        self._parser = ReplyParser(Expected(phase="thinking" if already_thinking else "start"))

    def feed(self, text: str, last: bool = False) -> tuple[str, str]:
        deltas = self._parser.feed(text, last)
        return joined_text(deltas, "thinking"), joined_text(deltas, "answer")

    def flush(self) -> tuple[str, str]:
        return self.feed("", last=True)


def check_length(pair: Pair, request: Request) -> None:
    check_prompt(request.prompt, pair.context.capacity)


def show_reply(
    pair: Pair,
    request: Request,
    settings: Settings,
    kind: display.Kind,
    tally: Tally | None = None,
    events: Iterable[Event] | None = None,
) -> Tally:
    stream = llm_of(pair, settings).stream(request)
    stream.tally = tally or stream.tally
    if events:
        given = iter(events)
        vars(stream)["_next_event"] = lambda: next(given, None)
    return display.show(stream, kind)


class Editor(editor.Editor):
    def __init__(
        self, pair: Pair, settings: Settings, file: Any, cursor: int, context: Any
    ) -> None:
        super().__init__(llm_of(pair, settings), file, cursor, context)


class Suggester(suggestions.Suggester):
    def __init__(self, pair: Pair, changed: Callable[[], None]) -> None:
        super().__init__(changed)
        self._llm = llm_of(pair)

    def start(self, build: Callable[[], Any], delay: float = 0) -> None:
        llm = self._llm
        super().start(lambda: CompletionStream(llm, llm.settings, build(), ("", ""), None), delay)
