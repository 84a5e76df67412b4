"""A loaded pair, and the four things that can be asked of it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, Self, TypeAlias, Unpack

from specchat.api.files import CompletionStream, EditStream, RenameStream
from specchat.api.options import FilePath, LoadOptions, ReplyOptions, with_options
from specchat.api.stream import Stream
from specchat.decoding.events import Request
from specchat.decoding.reply import check_prompt
from specchat.errors import UsageError
from specchat.models.names import lasting
from specchat.reporting import Logged, Reporter
from specchat.runtime.auto_draft import is_first_time
from specchat.runtime.pair import Pair
from specchat.runtime.prompt_cache import PromptCache
from specchat.runtime.scheduler import Scheduler
from specchat.settings.options import SHAPE, LoadSettings, Settings, names_in
from specchat.settings.sources import load_settings
from specchat.storage.files import TextFile, read_file
from specchat.tasks import completion
from specchat.tasks.chat import chat_request, format_of, prompt_for, text_request
from specchat.tasks.edit import Edit, edit_request
from specchat.tasks.requests import ChatRequest, refuse_if_huge
from specchat.text.messages import Message, Tool

__all__ = ["LLM", "ChatRequest", "load"]

_STREAMS = 8  # That a program's LLM decodes at once.

Text: TypeAlias = str | os.PathLike[str] | TextFile
"""A string is the text itself, and a path names a file."""
Files: TypeAlias = Iterable[FilePath | TextFile]


def load(model: FilePath | None = None, **options: Unpack[LoadOptions]) -> "LLM":
    """Load a pair's name, a GGUF file, a model folder or a repository, downloading what it needs.

    An option that is left out comes from the environment or `settings.toml`, as for the commands.
    """
    settings = load_settings({} if model is None else {"model": os.fspath(model)})
    settings = with_options(settings, options, LoadOptions)
    loading = replace(settings.for_loading(_STREAMS), shares_context=True)
    llm = LLM.open(settings, Logged(), loading)
    if options.get("prompt_cache"):  # A program's prompts go to disk only if it asks.
        llm.keep_prompts()
    return llm


class LLM:
    """A target model with its drafters. Close it, or use it in a `with` block, to free them."""

    def __init__(self, scheduler: Scheduler, settings: Settings) -> None:
        self.scheduler, self.pair, self._settings = scheduler, scheduler.pair, settings
        pair = self.pair
        self.name, self.weights_name, self.reporter = pair.name, pair.weights.name, pair.reporter
        self.tokenizer, self.capacity = pair.tokenizer, pair.context.capacity

    @classmethod
    def open(
        cls,
        settings: Settings,
        reporter: Reporter,
        loading: LoadSettings | None = None,
        make_room: Callable[[], None] = lambda: None,
    ) -> Self:
        """`load`, for a front end that has its settings and its own way to show progress."""
        return cls(
            Scheduler(Pair(loading or settings.for_loading(), reporter, make_room)), settings
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.scheduler.shut_down()

    @property
    def settings(self) -> Settings:
        """The defaults for replies. What concerns the pair is read from the pair."""
        return self._settings.with_loaded(self.pair.settings)

    @property
    def description(self) -> str:
        """The model, how it runs and what drafts for it, in one line."""
        return self.pair.description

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
        whole_block: bool = True,
        **options: Unpack[ReplyOptions],
    ) -> CompletionStream:
        """Continue `code` at its end, or at a line and column, which count from 1.

        `suffix` is further text that follows it, and `name` a file name that tells its language.
        With `whole_block` off, the completion does not stop at the end of its block.
        """
        settings = self._settings_with(_shapeless(options))
        text, file = self._text_of(code, settings)
        cursor = completion.cursor_offset(text, line, column)
        around = text[:cursor], text[cursor:] + suffix
        name = name or (file.path.name if file else "")
        others = self._files(context, settings)
        job = completion.complete(self.pair, settings, *around, name, others, whole_block)
        return CompletionStream(self, settings, job, around, file)

    def edit(
        self,
        text: Text,
        instruction: str,
        *,
        lines: str | None = None,
        name: str = "",
        context: Files = (),
        **options: Unpack[ReplyOptions],
    ) -> EditStream:
        """Rewrite `text` as instructed. Nothing is written until the stream's `write` is called.

        `lines` is "A:B". By default it is the definition that the instruction names, or all.
        """
        settings = self._settings_with(_shapeless(options))
        old, file = self._text_of(text, settings)
        plan = Edit.of(old, instruction, name or (file.path.name if file else ""), lines)
        return self.rewrite(plan, file, self._files(context, settings), settings)

    # The rest is for front ends.

    def reply(self, asked: ChatRequest) -> Stream:
        return self._stream(chat_request(self.pair, asked), asked.settings)

    def continuation(self, prompt: str | Sequence[int], asked: ChatRequest) -> Stream:
        """Go on from text or tokens with no template. Of `asked`, the messages are not used."""
        if isinstance(prompt, str):
            if asked.settings.system_prompt:
                raise UsageError(
                    "--raw has no place for a system prompt. Put it in the prompt itself."
                )
            refuse_if_huge(self.pair, prompt)
            prompt = self.tokenizer.encode(prompt)
        return self._stream(text_request(self.pair, prompt, asked), asked.settings)

    def rewrite(
        self, plan: Edit, file: TextFile | None, context: Sequence[TextFile], settings: Settings
    ) -> EditStream:
        if plan.renamed:
            return RenameStream(self, settings, plan, file)
        wanted = plan.selection, plan.instruction, plan.name, context
        return EditStream(self, settings, edit_request(self.pair, settings, *wanted), plan, file)

    def stream(self, request: Request, **options: Unpack[ReplyOptions]) -> Stream:
        """Decode a request that is in tokens already."""
        return self._stream(request, self._settings_with(options))

    def prompt(self, asked: ChatRequest) -> str:
        """The text that the model would get."""
        chat_format = format_of(self.pair)
        return chat_format.template.unescaped(prompt_for(chat_format, asked).text)

    def count(self, asked: ChatRequest) -> int:
        """The tokens of that text, whether or not they fit the context."""
        chat_format = format_of(self.pair)
        return len(chat_format.template.tokens(prompt_for(chat_format, asked).text))

    @property
    def thinks(self) -> bool:
        """Whether its template knows of thinking. A base model, which has none, is refused."""
        return format_of(self.pair).markers.thinks

    @property
    def is_recurrent(self) -> bool:
        """Whether the target or its draft model has a state that cannot be cut short."""
        return any(model.context.recurrent for model in self.pair.prefillers())

    @property
    def saved_name(self) -> str:
        """Its name in a form that holds in any working folder."""
        return lasting(self.name)

    @property
    def public_name(self) -> str:
        """Clients are not told where a model's file lies."""
        return self.weights_name if PurePath(self.name).is_absolute() else self.name

    def effective(self, settings: Settings) -> Settings:
        """With the sampling that the model recommends for a chat."""
        return settings.with_loaded(self.pair.settings).with_recommended(self.pair.sampling)

    def keep_prompts(self, saving: bool = True) -> None:
        """Use the prompt cache, unless the settings turn it off. It is written at `close`."""
        settings, scheduler = self._settings, self.scheduler
        if settings.prompt_cache:
            limits = settings.prompt_cache_size * 1e9, settings.prompt_cache_after
            scheduler.prompts = scheduler.prompts or PromptCache(self.pair.prefillers, *limits)
            scheduler.prompts.saving = saving

    def remember(self, texts: Sequence[str]) -> None:
        """Let lookup draft from these texts too."""
        self.pair.remember(texts)

    def relieve_memory(self) -> None:
        self.pair.relieve_memory()

    def use_draft(self, draft: str) -> None:
        self.pair.use_draft(draft)

    def use_draft_length(self, length: int | None) -> None:
        self.pair.settings = replace(self.pair.settings, draft_length=length)

    def newly_idle(self, draft: str) -> str | None:
        """The name of the draft model, the first time that it is found not to pay."""
        name = self.pair.draft_model_name(draft)
        return name if is_first_time(str(name), self.pair.weights) else None

    def _stream(self, request: Request, settings: Settings) -> Stream:
        check_prompt(request.prompt, self.capacity)
        return Stream(self, settings, request)

    def _settings_with(self, options: ReplyOptions) -> Settings:
        self.pair.check_open()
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
