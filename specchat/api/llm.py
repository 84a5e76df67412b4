"""A loaded pair, and what can be asked of it."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, Unpack

from specchat.api.options import FilePath, LoadOptions, ReplyOptions, with_options
from specchat.api.stream import Stream
from specchat.errors import ResidentLostError, UsageError
from specchat.reporting import Logged, Reporter
from specchat.service.protocol import Service
from specchat.settings.defaults import MAX_STEPS, STREAMS
from specchat.settings.options import SHAPE, Keeps, Settings, names_in
from specchat.settings.sources import load_settings
from specchat.storage.attachments import read_attachment
from specchat.storage.files import TextFile, files_to_edit, read_file
from specchat.tasks.task import ChatTask, CompletionTask, EditTask, TextTask
from specchat.text.messages import Message, Tool

if TYPE_CHECKING:  # They are slow to import, and a chat does without them.
    from specchat.api.completions import CompletionStream
    from specchat.api.edits import EditStream
    from specchat.api.tools import Transcript

Text: TypeAlias = str | os.PathLike[str] | TextFile
"""A string is the text itself, and a path names a file."""
Files: TypeAlias = Iterable[FilePath | TextFile]


def load(model: FilePath | None = None, **options: Unpack[LoadOptions]) -> "LLM":
    """Load a pair's name, a GGUF file, a model folder or a repository, downloading what it needs.

    An option that is left out comes from the environment or `settings.toml`, as for the commands.
    """
    settings = load_settings({} if model is None else {"model": os.fspath(model)})
    settings = with_options(settings, options, LoadOptions)
    if options.get("prompt_cache"):
        settings = replace(settings, keeps="prompt")
    else:  # A program's prompts go to disk only if it asks.
        keeps: Keeps = "memory" if settings.prompt_cache else "nothing"
        settings = replace(settings, keeps=keeps, prompt_cache=False)
    return LLM.resident(settings, Logged()) or LLM.here(settings, Logged(), STREAMS)


class LLM:
    """A target model with its drafters. Close it, or use it in a `with` block, to free them."""

    def __init__(self, service: Service, settings: Settings, reporter: Reporter) -> None:
        self.service, self.reporter = service, reporter
        self.recalled: Sequence[str] = ()
        """Texts that every reply may draft from."""
        try:
            self.use(settings)
        except BaseException:
            service.close()
            raise

    @classmethod
    def here(cls, settings: Settings, reporter: Reporter, streams: int = 1) -> Self:
        """Load the pair in this process."""
        from specchat.service.local import LocalService
        from specchat.service.pool import ModelPool

        service = LocalService(ModelPool(slots=streams, shares_context=True), reporter)
        return cls(service, replace(settings, keep_alive=0), reporter)

    @classmethod
    def resident(cls, settings: Settings, reporter: Reporter) -> Self | None:
        """Use the pair in the resident process. None if that is not wanted, or cannot be had."""
        # A worker serves one process at a time, and a log is of the process that writes it.
        if not settings.keep_alive or settings.rpc or settings.verbose or sys.platform == "win32":
            return None
        from specchat.service.resident.client import RemoteService

        try:
            return cls(RemoteService(reporter), settings, reporter)
        except ResidentLostError:
            return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.service.close()

    def use(self, settings: Settings) -> None:
        """Take these as the defaults, and load what they name. If that fails, the old ones stay."""
        self.info, self.settings = self.service.info(settings), settings

    def generate(
        self,
        prompt: str,
        *,
        images: Iterable[FilePath | bytes] = (),
        raw: bool = False,
        predict: str = "",
        **options: Unpack[ReplyOptions],
    ) -> Stream:
        """Answer one prompt, or continue it if `raw`. `predict` is text to draft from."""
        settings, asked = (
            self._settings_with(options),
            Message("user", prompt, images=_images(images)),
        )
        if raw and asked.images:
            raise UsageError("A raw prompt has no place for an image. Leave out `raw`.")
        task = TextTask(settings, prompt) if raw else ChatTask(settings, [asked])
        return Stream(self, replace(task, predicted=predict))

    def chat(
        self,
        messages: Iterable[Message | Mapping[str, Any]],
        *,
        opening: str = "",
        tools: Iterable[Tool | Callable[..., object]] = (),
        tool_choice: str = "auto",
        **options: Unpack[ReplyOptions],
    ) -> Stream:
        """Write the assistant's next reply, or the rest of one that begins with `opening`.

        `tool_choice` is "auto", "none", "required" or a tool's name. No tool is ever run.
        """
        is_name = tool_choice not in ("auto", "none", "required")
        task = ChatTask(
            self._settings_with(options),
            _messages(messages),
            opening,
            _tools(tools) if tool_choice != "none" else (),
            must_call=tool_choice not in ("auto", "none"),
            allowed=[tool_choice] * is_name,
            parallel_calls=not is_name,
        )
        return Stream(self, task)

    def run_tools(
        self,
        messages: str | Iterable[Message | Mapping[str, Any]],
        tools: Iterable[Callable[..., object]],
        *,
        max_steps: int = MAX_STEPS,
        **options: Unpack[ReplyOptions],
    ) -> "Transcript":
        """Chat, and run the functions that the model calls, for `max_steps` replies at most."""
        from specchat.api.tools import Function, Transcript, follow_calls

        if max_steps < 1:
            raise UsageError("max_steps must be 1 or more.")
        functions, results = {one.name: one for one in map(Function.of, tools)}, []

        def reply(so_far: Sequence[Message]) -> list[Message]:
            offers = [function.offer for function in functions.values()]
            results.append(self.chat(so_far, tools=offers, **options).result())
            return [*so_far, results[-1].message]

        given = [Message("user", messages)] if isinstance(messages, str) else _messages(messages)
        every = follow_calls(
            reply(given), lambda call: functions[call.name].run(call.arguments), reply, max_steps
        )
        return Transcript(every, results[-1])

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
        from specchat.api.completions import CompletionStream
        from specchat.tasks.syntax.indents import cursor_offset

        settings = self._settings_with(_shapeless(options))
        text, file = self._text_of(code, settings)
        cursor = cursor_offset(text, line, column)
        around = text[:cursor], text[cursor:] + suffix
        name = name or (file.path.name if file else "")
        task = CompletionTask(settings, *around, name, self._files(context, settings))
        return CompletionStream(self, task, file)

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
        from specchat.api.edits import EditStream
        from specchat.tasks.editing.edit import Edit

        settings = self._settings_with(_shapeless(options))
        if isinstance(text, str):
            files, texts = {}, {name or "the text": text}
        else:
            given = [text] if isinstance(text, os.PathLike | TextFile) else text
            files = files_to_edit(given, settings.encoding, self.reporter.notice)
            files = {name if name and len(files) == 1 else key: f for key, f in files.items()}
            texts = {key: file.text for key, file in files.items()}
        edit = Edit.of(texts, instruction, lines)
        return EditStream(self, EditTask(settings, edit, self._files(context, settings)), files)

    def _settings_with(self, options: ReplyOptions) -> Settings:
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
    return [replace(message, images=_images(message.images)) for message in messages]


def _images(given: Iterable[FilePath | bytes]) -> tuple[bytes, ...]:
    """Each is a file's name or its bytes."""

    def read(path: Path) -> bytes:
        if not (image := read_attachment(path).image):
            raise UsageError(f"{path} is not a PNG, JPEG, GIF or WebP file. Convert it to one.")
        return image

    listed = [given] if isinstance(given, str | bytes | os.PathLike) else given
    return tuple(one if isinstance(one, bytes) else read(Path(one)) for one in listed)


def _tools(given: Iterable[Tool | Callable[..., object]]) -> list[Tool]:
    """A function may come without the object around it."""
    from specchat.api.tools import Function

    tools: list[Tool] = [
        tool
        if isinstance(tool, Mapping) and "function" in tool
        else {"type": "function", "function": tool}
        for tool in (Function.of(one).offer if callable(one) else one for one in given)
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
