"""A loaded pair, and the four things that can be asked of it."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, Unpack, cast

from specchat.api.options import FilePath, LoadOptions, ReplyOptions, with_options
from specchat.api.stream import Stream
from specchat.decoding.events import Request
from specchat.errors import ResidentLostError, UsageError
from specchat.reporting import Logged, Reporter
from specchat.settings.defaults import KEEP_ALIVE
from specchat.settings.options import SHAPE, LoadSettings, Settings, names_in
from specchat.settings.sources import load_settings
from specchat.storage.files import TextFile, files_to_edit, read_file
from specchat.tasks.requests import ChatRequest
from specchat.text.messages import Message, Tool

if TYPE_CHECKING:  # A command that uses the resident process imports no model's code.
    from specchat.api.edits import EditStream
    from specchat.api.files import CompletionStream
    from specchat.api.host import Host
    from specchat.runtime.pair import Pair
    from specchat.runtime.scheduler import Scheduler
    from specchat.text.tokenizer import Tokenizer

__all__ = ["LLM", "ChatRequest", "load"]

_STREAMS = 8  # That a program's LLM, or the resident process, decodes at once.

Text: TypeAlias = str | os.PathLike[str] | TextFile
"""A string is the text itself, and a path names a file."""
Files: TypeAlias = Iterable[FilePath | TextFile]


def load(model: FilePath | None = None, **options: Unpack[LoadOptions]) -> "LLM":
    """Load a pair's name, a GGUF file, a model folder or a repository, downloading what it needs.

    An option that is left out comes from the environment or `settings.toml`, as for the commands.
    """
    settings = load_settings({} if model is None else {"model": os.fspath(model)})
    settings = with_options(settings, options, LoadOptions)
    llm = LLM.resident(settings, Logged()) or LLM.open(settings, Logged(), _shared(settings))
    if options.get("prompt_cache"):  # A program's prompts go to disk only if it asks.
        llm.keep_prompts()
    return llm


class LLM:
    """A target model with its drafters. Close it, or use it in a `with` block, to free them."""

    def __init__(self, host: "Host", settings: Settings) -> None:
        self.host, self._settings, self.reporter = host, settings, host.reporter
        self.name, self.weights_name, self.capacity = host.name, host.weights_name, host.capacity

    @classmethod
    def open(
        cls,
        settings: Settings,
        reporter: Reporter,
        loading: LoadSettings | None = None,
        make_room: Callable[[], None] = lambda: None,
    ) -> Self:
        """Load the pair in this process. `make_room` is called once its files are in hand."""
        from specchat.api.host import Host
        from specchat.api.resident import control
        from specchat.runtime.pair import Pair
        from specchat.runtime.scheduler import Scheduler

        def free_others(is_short: Callable[[], bool]) -> None:
            make_room()
            while is_short() and control.free():
                pass

        pair = Pair(loading or settings.for_loading(), reporter, free_others)
        return cls(Host(Scheduler(pair)), settings)

    @classmethod
    def resident(
        cls, settings: Settings, reporter: Reporter, attended: bool = False, private: bool = False
    ) -> Self | None:
        """Use the pair in the resident process. None if that is not wanted, or cannot be had.

        It is wanted by default if someone has `attended` to the command at a terminal.
        A `private` user leaves nothing of its prompts there.
        """
        keep_s = KEEP_ALIVE * attended if settings.keep_alive is None else settings.keep_alive
        # A worker serves one process at a time, and a log is of the process that writes it.
        if not keep_s or settings.rpc or settings.verbose or sys.platform == "win32":
            return None
        from specchat.api.resident.client import Remote, announce

        try:
            host = Remote(_shared(settings), keep_s, private or not settings.prompt_cache, reporter)
        except ResidentLostError:
            return None
        if settings.keep_alive is None:
            announce(keep_s, reporter)
        return cls(cast("Host", host), settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.host.close()

    @property
    def settings(self) -> Settings:
        """The defaults for replies. What concerns the pair is read from the pair."""
        return self._settings.with_loaded(self.host.loaded)

    @property
    def description(self) -> str:
        """The model, how it runs and what drafts for it, in one line."""
        return self.host.description()

    def generate(
        self, prompt: str, *, raw: bool = False, predict: str = "", **options: Unpack[ReplyOptions]
    ) -> Stream:
        """Answer one prompt, or continue it if `raw`. `predict` is text to draft from."""
        settings = self._settings_with(options)
        asked = ChatRequest([Message("user", prompt)], settings, predicted=predict)
        return self.continuation(prompt, asked) if raw else self.reply(asked)

    def chat(
        self,
        messages: Iterable[Message | Mapping[str, Any]],
        *,
        opening: str = "",
        tools: Iterable[Tool] = (),
        tool_choice: str = "auto",
        **options: Unpack[ReplyOptions],
    ) -> Stream:
        """Write the assistant's next reply, or the rest of one that begins with `opening`.

        `tool_choice` is "auto", "none", "required" or a tool's name. No tool is ever run.
        """
        is_name = tool_choice not in ("auto", "none", "required")
        asked = ChatRequest(
            _messages(messages),
            self._settings_with(options),
            opening,
            _tools(tools) if tool_choice != "none" else (),
            must_call=tool_choice not in ("auto", "none"),
            allowed=[tool_choice] * is_name,
            parallel_calls=not is_name,
        )
        return self.reply(asked)

    def complete(
        self,
        code: Text,
        *,
        line: int | None = None,
        column: int | None = None,
        suffix: str = "",
        name: str = "",
        context: Files = (),
        **options: Unpack[ReplyOptions],
    ) -> "CompletionStream":
        """Continue `code` at its end, or at a line and column, which count from 1.

        `suffix` is further text that follows it, and `name` a file name that tells its language.
        """
        from specchat.api.files import CompletionStream, cursor_offset

        settings = self._settings_with(_shapeless(options))
        text, file = self._text_of(code, settings)
        cursor = cursor_offset(text, line, column)
        around = text[:cursor], text[cursor:] + suffix
        name = name or (file.path.name if file else "")
        others = self._files(context, settings)
        job = self.host.completion(settings, around, name, others)
        return CompletionStream(self, settings, job, file)

    def edit(
        self,
        text: Text | Files,
        instruction: str,
        *,
        lines: str | None = None,
        name: str = "",
        context: Files = (),
        **options: Unpack[ReplyOptions],
    ) -> "EditStream":
        """Rewrite a text, a file or a list of files, which need not exist yet.

        `lines` is "A:B". By default, it is the definitions that the instruction names, or all.
        Nothing is written until the stream's `write` is called.
        """
        from specchat.api.edits import Edit, EditStream

        settings = self._settings_with(_shapeless(options))
        if isinstance(text, str):
            files, texts = {}, {name or "the text": text}
        else:
            given = [text] if isinstance(text, os.PathLike | TextFile) else text
            files = files_to_edit(given, settings.encoding, self.reporter.notice)
            files = {name if name and len(files) == 1 else key: f for key, f in files.items()}
            texts = {key: file.text for key, file in files.items()}
        edit = Edit.of(texts, instruction, lines)
        return EditStream(self, settings, edit, files, self._files(context, settings))

    # The rest is for front ends.

    @property
    def is_resident(self) -> bool:
        return not hasattr(self.host, "scheduler")

    @property
    def scheduler(self) -> "Scheduler":
        """This, the pair and the tokenizer are only for an `LLM` that was opened here."""
        return self.host.scheduler

    @property
    def pair(self) -> "Pair":
        return self.host.pair

    @property
    def tokenizer(self) -> "Tokenizer":
        return self.pair.tokenizer

    def reply(self, asked: ChatRequest) -> Stream:
        return Stream(self, asked.settings, self.host.chat_request(asked))

    def continuation(self, prompt: str | Sequence[int], asked: ChatRequest) -> Stream:
        """Go on from text or tokens with no template. Of `asked`, the messages are not used."""
        return Stream(self, asked.settings, self.host.text_request(prompt, asked))

    def stream(self, request: Request, **options: Unpack[ReplyOptions]) -> Stream:
        """Decode a request that is in tokens already."""
        return Stream(self, self._settings_with(options), self.host.checked(request))

    def prompt(self, asked: ChatRequest) -> str:
        """The text that the model would get."""
        return self.host.prompt(asked)

    def count(self, asked: ChatRequest) -> int:
        """The tokens of that text, whether or not they fit the context."""
        return len(self.host.tokens(asked))

    @property
    def thinks(self) -> bool:
        """Whether its template knows of thinking. A base model, which has none, is refused."""
        return self.host.thinks()

    @property
    def longest_context(self) -> int:
        """The most that `ctx_size` may be for this model."""
        return self.host.longest_context()

    @property
    def is_recurrent(self) -> bool:
        """Whether the target or its draft model has a state that cannot be cut short."""
        return self.host.is_recurrent()

    @property
    def saved_name(self) -> str:
        """Its name in a form that holds in any working folder."""
        return self.host.saved_name()

    @property
    def public_name(self) -> str:
        """Clients are not told where a model's file lies."""
        return self.host.public_name()

    def used_memory(self) -> int:
        """Of the process that has the pair."""
        return self.host.used_memory()

    def effective(self, settings: Settings) -> Settings:
        """With the sampling that the model recommends for a chat."""
        return settings.with_loaded(self.host.loaded).with_recommended(self.host.sampling())

    def keep_prompts(self, saving: bool = True) -> None:
        """Use the prompt cache, unless the settings turn it off. It is written at `close`."""
        if (own := self._settings).prompt_cache:
            self.host.keep_prompts(own.prompt_cache_size * 1e9, own.prompt_cache_after, saving)

    def remember(self, texts: Sequence[str]) -> None:
        """Let lookup draft from these texts too."""
        self.host.remember(texts)

    def relieve_memory(self) -> None:
        self.host.relieve_memory()

    def use_draft(self, draft: str) -> None:
        self.host.use_draft(draft)

    def use_draft_length(self, length: int | None) -> None:
        self.host.use_draft_length(length)

    def newly_idle(self, draft: str) -> str | None:
        """The name of the draft model, the first time that it is found not to pay."""
        return self.host.newly_idle(draft)

    def _settings_with(self, options: ReplyOptions) -> Settings:
        self.host.check_open()
        return with_options(self.settings, options, ReplyOptions)

    def _text_of(self, text: Text, settings: Settings) -> tuple[str, TextFile | None]:
        if isinstance(text, str):
            return text, None
        (file,) = self._files([text], settings)
        return file.text, file

    def _files(self, files: Files, settings: Settings) -> list[TextFile]:
        notice = self.reporter.notice
        return [
            file if isinstance(file, TextFile) else read_file(Path(file), settings.encoding, notice)
            for file in ([files] if isinstance(files, str | os.PathLike) else files)
        ]


def _shared(settings: Settings) -> LoadSettings:
    return replace(settings.for_loading(_STREAMS), shares_context=True)


def _shapeless(options: ReplyOptions) -> ReplyOptions:
    for name in names_in(SHAPE):
        if options.get(name):
            raise UsageError(f"{name} is not an option here. Use it with `generate` or `chat`.")
    return options


def _messages(given: Iterable[Message | Mapping[str, Any]]) -> list[Message]:
    try:
        messages = [m if isinstance(m, Message) else Message.of(m) for m in given]
    except (LookupError, TypeError, AttributeError):
        messages = []
    if not messages or not all(isinstance(message.content, str) for message in messages):
        raise UsageError(
            'A chat takes a list of messages, as in [{"role": "user", "content": "Hi"}].'
        )
    return messages


def _tools(given: Iterable[Tool]) -> list[Tool]:
    """A function may come without the object around it."""
    tools: list[Tool] = [
        tool
        if isinstance(tool, Mapping) and "function" in tool
        else {"type": "function", "function": tool}
        for tool in given
    ]
    for function in (tool["function"] for tool in tools):
        named = isinstance(function, Mapping) and isinstance(function.get("name"), str)
        if not (
            named and function["name"] and isinstance(function.get("parameters") or {}, Mapping)
        ):
            raise UsageError(
                'A tool is a dict, as in {"name": "weather", "parameters": {"type": "object"}}.'
            )
    return tools
