"""A loaded pair, and the four things that can be asked of it."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Self, TypeAlias, Unpack

from specchat.api.files import CompletionStream, EditStream, RenameStream
from specchat.api.options import FilePath, LoadOptions, ReplyOptions, with_options
from specchat.api.stream import Stream
from specchat.decoding.events import Request
from specchat.errors import UsageError
from specchat.reporting import Logged, Reporter
from specchat.runtime.pair import Pair
from specchat.settings.options import SHAPE, Settings, names_in
from specchat.settings.sources import load_settings
from specchat.storage.files import TextFile, read_file
from specchat.tasks import completion
from specchat.tasks.chat import chat_request, one_reply
from specchat.tasks.edit import Edit, edit_request
from specchat.text.template import Message

Text: TypeAlias = str | os.PathLike[str] | TextFile
"""A string is the text itself, and a path names a file."""
Files: TypeAlias = Iterable[FilePath | TextFile]


def load(model: FilePath | None = None, **options: Unpack[LoadOptions]) -> "LLM":
    """Load a pair's name, a GGUF file, a model folder or a repository, downloading what it needs.

    An option that is left out comes from the environment or `settings.toml`, as for the commands.
    """
    settings = load_settings({} if model is None else {"model": os.fspath(model)})
    llm = LLM.open(with_options(settings, options, LoadOptions), Logged())
    if options.get("prompt_cache"):  # A program's prompts go to disk only if it asks.
        llm.keep_prompts()
    return llm


class LLM:
    """A target model with its drafters. Close it, or use it in a `with` block, to free them."""

    def __init__(self, pair: Pair, settings: Settings) -> None:
        self.pair, self._settings = pair, settings

    @classmethod
    def open(
        cls,
        settings: Settings,
        reporter: Reporter,
        slots: int = 1,
        make_room: Callable[[], None] = lambda: None,
    ) -> Self:
        """`load`, for a front end that has its settings and its own way to show progress."""
        return cls(Pair(settings.choice(slots), reporter, make_room), settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.pair.close()

    def keep_prompts(self, saving: bool = True) -> None:
        """Use the prompt cache, unless the settings turn it off. It is written at `close`."""
        settings = self._settings
        if settings.prompt_cache:
            limit, least_s = settings.prompt_cache_size * 1e9, settings.prompt_cache_after
            self.pair.keep_prompts(limit, least_s).saving = saving

    @property
    def settings(self) -> Settings:
        """The defaults for replies. What concerns the pair is read from the pair."""
        return self._settings.with_choice(self.pair.choice)

    @property
    def description(self) -> str:
        """The model, how it runs and what drafts for it, in one line."""
        return self.pair.description

    def generate(
        self, prompt: str, *, raw: bool = False, predict: str = "", **options: Unpack[ReplyOptions]
    ) -> Stream:
        """Answer one prompt, or continue it if `raw`. `predict` is text to draft from."""
        settings = self._settings_with(options)
        return Stream(self.pair, settings, one_reply(self.pair, settings, prompt, raw, predict))

    def chat(
        self,
        messages: Iterable[Message | Mapping[str, str]],
        *,
        opening: str = "",
        **options: Unpack[ReplyOptions],
    ) -> Stream:
        """Write the assistant's next reply, or the rest of one that begins with `opening`."""
        settings = self._settings_with(options)
        request = chat_request(self.pair, settings, _messages(messages), opening)
        return Stream(self.pair, settings, request)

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
        return CompletionStream(self.pair, settings, job, around, file)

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
        edit = Edit.of(old, instruction, name or (file.path.name if file else ""), lines)
        others = self._files(context, settings)
        if edit.renamed:
            return RenameStream(self.pair, settings, edit, file)
        request = edit_request(self.pair, settings, edit.selection, instruction, edit.name, others)
        return EditStream(self.pair, settings, request, edit, file)

    def stream(self, request: Request, **options: Unpack[ReplyOptions]) -> Stream:
        """Decode a request that is in tokens already."""
        return Stream(self.pair, self._settings_with(options), request)

    def _settings_with(self, options: ReplyOptions) -> Settings:
        self.pair.check_open()
        return with_options(self.settings, options, ReplyOptions)

    def _text_of(self, text: Text, settings: Settings) -> tuple[str, TextFile | None]:
        if isinstance(text, str):
            return text, None
        (file,) = self._files([text], settings)
        return file.text, file

    def _files(self, files: Files, settings: Settings) -> list[TextFile]:
        notice = self.pair.reporter.notice
        return [
            file if isinstance(file, TextFile) else read_file(Path(file), settings.encoding, notice)
            for file in ([files] if isinstance(files, str | os.PathLike) else files)
        ]


def _shapeless(options: ReplyOptions) -> ReplyOptions:
    for name in names_in(SHAPE):
        if options.get(name):
            raise UsageError(f"{name} is not an option here. Use it with `generate` or `chat`.")
    return options


def _messages(given: Iterable[Message | Mapping[str, str]]) -> list[Message]:
    try:
        messages = [
            m if isinstance(m, Message) else Message(m["role"], m["content"]) for m in given
        ]
    except (KeyError, TypeError):
        messages = []
    if not messages or not all(isinstance(message.content, str) for message in messages):
        raise UsageError(
            'A chat takes a list of messages, as in [{"role": "user", "content": "Hi"}].'
        )
    return messages
