"""Reads what the user types in a chat: history, search, several lines, and completion."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import is_searching
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output
from prompt_toolkit.shortcuts import CompleteStyle

from specchat.storage.home import data_dir
from specchat.terminal.output import screen

_QUOTES = '"""'
Choices = Callable[[str], Iterable[str]]


class Prompt:
    def __init__(self, commands: Mapping[str, Choices | None], remember: bool) -> None:
        """`commands` maps each name to a source of words for its argument."""
        keys = KeyBindings()

        @keys.add("escape", "enter")
        def _new_line(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text("\n")

        @keys.add("enter", filter=~is_searching)
        def _send_unless_quoted(event: KeyPressEvent) -> None:
            text = event.current_buffer.text.strip()
            if text.startswith(_QUOTES) and _QUOTES not in text[3:]:
                event.current_buffer.insert_text("\n")
            else:
                event.current_buffer.validate_and_handle()

        self._session: PromptSession[str] = PromptSession(
            [("bold", ">>> ")],
            prompt_continuation="... ",
            multiline=True,
            output=create_output(screen()),
            enable_suspend=True,
            key_bindings=keys,
            history=_history(remember),
            completer=_Commands(commands),
            complete_style=CompleteStyle.READLINE_LIKE,
        )
        self._typing: Callable[[str], None] = lambda _: None
        self._session.default_buffer.on_text_changed += lambda buffer: self._typing(buffer.text)

    def read(self, typing: Callable[[str], None] = lambda _: None) -> str | None:
        """None after Ctrl-D. Ctrl-C drops what was typed. `typing` hears the text as it changes."""
        self._typing = typing
        try:
            text = self._session.prompt()
        except KeyboardInterrupt:
            return ""
        except EOFError:
            return None
        bare = text.strip()
        if len(bare) >= 6 and bare.startswith(_QUOTES) and bare.endswith(_QUOTES):
            return bare[3:-3].strip("\n")
        return text


class _Commands(Completer):
    def __init__(self, commands: Mapping[str, Choices | None]) -> None:
        self._commands = commands

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterator[Completion]:
        name, space, typed = document.text_before_cursor.partition(" ")
        choices = self._commands.get(name)
        if not space:
            typed = name
        elif name == "/read" and not any(paths(typed)):
            typed = typed.rpartition(" ")[2]
        words = (choices(typed) if choices else ()) if space else self._commands if name else ()
        for word in words:
            if word.startswith(typed):
                yield Completion(word, -len(typed))


def paths(typed: str) -> Iterator[str]:
    for found in PathCompleter(expanduser=True).get_completions(Document(typed), CompleteEvent()):
        yield typed + found.text + "/" * found.display_text.endswith("/")


class _ForgivingHistory(FileHistory):
    def store_string(self, string: str) -> None:
        with contextlib.suppress(OSError):  # A full disk must not cost the message.
            super().store_string(string)


def _history(remember: bool) -> History:
    path = data_dir() / "history"
    if remember:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
            return _ForgivingHistory(path)
    return InMemoryHistory()
