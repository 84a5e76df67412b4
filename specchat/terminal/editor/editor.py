"""The completion REPL: a buffer in which the model's suggestion streams in as grey text."""

import os
import re
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from prompt_toolkit import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import ConditionalContainer, HSplit, Layout, Window
from prompt_toolkit.layout.controls import FormattedTextControl
from prompt_toolkit.lexers import PygmentsLexer
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import TextArea

from specchat.api.llm import LLM
from specchat.errors import UserError, explained
from specchat.settings.defaults import PROSE_TEMP
from specchat.storage.files import TextFile, new_file
from specchat.storage.recall import keep_for_recall
from specchat.tasks.syntax.indents import indent_unit, margin_of, next_margin
from specchat.terminal.editor.ghost import GhostWindow
from specchat.terminal.editor.suggestions import Suggester
from specchat.terminal.live import as_ansi
from specchat.terminal.output import console_for, log_to_stderr
from specchat.terminal.panel import CALM_HEIGHT, FULL_HEIGHT
from specchat.text.visible import one_line

_PAUSE = 0.3  # Seconds without a key before a suggestion starts.
_KEYS = "Tab all · ^E line · ^F word · ^N another · ^S save · ^Q quit"
_STYLE = {
    "ghost": "fg:ansibrightblack italic",
    "pygments": "fg:default",
    "pygments.keyword": "fg:ansimagenta nobold",
    "pygments.operator": "fg:default",
    "pygments.literal.string": "fg:ansigreen",
    "pygments.literal.number": "fg:ansicyan",
    "pygments.name.builtin": "fg:ansicyan",
    "pygments.name.function": "bold",
    "pygments.comment": "fg:ansiblue",
}


class Editor:
    def __init__(
        self,
        llm: LLM,
        file: TextFile | None,
        cursor: int,
        context: Sequence[TextFile],
        keeps: bool = True,
    ) -> None:
        self._llm, self._file, self._context = llm, file, context
        self._keeps = keeps and llm.settings.recall
        self._suggester = Suggester(lambda: self._app.invalidate())
        self._buffer = Buffer(document=Document(file.text if file else "", cursor))
        self._buffer.on_text_changed += self._typed
        self._buffer.on_cursor_position_changed += self._moved
        self._seen = self._buffer.document
        self._message, self._warned = "", False
        self._accepted: list[tuple[str, str]] = []
        """Since the last save, with the text before each."""
        self._console = console_for(sys.stdout)
        self._name_field = TextArea(
            prompt="Save as: ", multiline=False, accept_handler=self._save_as
        )

        lexer = PygmentsLexer.from_filename(self._name or "code.py", sync_from_start=False)
        self._window = GhostWindow(self._buffer, lambda: self._suggester.current.ghost, lexer)
        layout = HSplit(
            [
                self._window,
                ConditionalContainer(self._name_field, has_focus(self._name_field)),
                Window(FormattedTextControl(self._panel), height=self._panel_height),
                Window(
                    FormattedTextControl(self._status),
                    dont_extend_height=True,
                    wrap_lines=True,
                    style="reverse",
                ),
            ]
        )
        self._app: Application[None] = Application(
            Layout(layout, self._window),
            Style.from_dict(_STYLE),
            include_default_pygments_style=False,
            key_bindings=self._keys(),
            full_screen=True,
            min_redraw_interval=0.05,
        )

    def run(self) -> None:
        log_to_stderr()
        try:
            self._app.run(pre_run=self._suggest)
        finally:
            self._suggester.close()

    @property
    def _name(self) -> str:
        return self._file.path.name if self._file else ""

    @property
    def _unsaved(self) -> bool:
        return self._buffer.text != (self._file.text if self._file else "")

    @property
    def _indent(self) -> str:
        return indent_unit(self._name, self._buffer.text)

    def _keys(self) -> KeyBindings:
        keys, editing = KeyBindings(), has_focus(self._buffer)
        offered = editing & Condition(lambda: bool(self._suggester.current.ghost))
        keys.add("enter", filter=editing)(self._new_line)
        keys.add("s-tab", filter=editing)(self._dedent)
        keys.add("tab", filter=editing)(lambda _: self._buffer.insert_text(self._indent))
        keys.add("tab", filter=offered)(partial(self._accept, r"(?s).*"))
        keys.add("c-e", filter=offered)(partial(self._accept, r"\n*[^\n]*"))
        keys.add("c-f", filter=offered)(partial(self._accept, r"\s*(?:\w+|[^\w\s]+|$)"))
        keys.add("c-n", filter=editing)(lambda _: self._suggest(another=True))
        keys.add("c-z", filter=editing, save_before=lambda _: False)(lambda _: self._buffer.undo())
        keys.add("escape")(self._dismiss)
        keys.add("c-s", filter=editing)(lambda _: self._save())
        keys.add("c-q")(self._quit)
        keys.add("c-c")(self._quit)
        return keys

    def _suggest(self, delay: float = 0, another: bool = False) -> None:
        self._seen = document = self._buffer.document
        if not document.text_before_cursor.strip():
            self._suggester.cancel()
            return
        before, after = document.text_before_cursor, document.text_after_cursor
        complete = partial(self._llm.complete, suffix=after, name=self._name, context=self._context)
        if another:  # Greedy decoding has only one answer.
            complete = partial(complete, temp=self._llm.settings.temp or PROSE_TEMP, seed=None)
        self._suggester.start(lambda earlier: complete(before + earlier), delay)

    def _typed(self, buffer: Buffer) -> None:
        """What is accepted, or typed as suggested, leaves the rest of the suggestion."""
        self._message, self._warned = "", False
        seen, suggestion = self._seen, self._suggester.current
        part = suggestion.ghost[: max(len(buffer.text) - len(seen.text), 0)]
        before = seen.text_before_cursor + part
        if part and buffer.document == Document(before + seen.text_after_cursor, len(before)):
            self._seen = buffer.document
            suggestion.taken += len(part)
        else:
            self._suggest(_PAUSE)

    def _moved(self, buffer: Buffer) -> None:
        if buffer.document != self._seen:
            self._suggester.cancel()

    def _accept(self, pattern: str, _: KeyPressEvent) -> None:
        if (match := re.match(pattern, self._window.ghost_in_sight)) and match[0]:
            self._accepted.append((self._buffer.document.text_before_cursor, match[0]))
            self._buffer.insert_text(match[0])

    def _new_line(self, _: KeyPressEvent) -> None:
        """A line that is left with only its indentation loses that."""
        document = self._buffer.document
        line = document.current_line_before_cursor
        margin = next_margin(self._name, line, self._indent)
        if line.isspace():
            self._buffer.delete_before_cursor(len(line))
        self._buffer.insert_text(f"\n{margin}")

    def _dedent(self, _: KeyPressEvent) -> None:
        document = self._buffer.document
        if not (margin := margin_of(document.current_line)):
            return
        width = len(self._indent.expandtabs(4))
        step = 1 if margin.endswith("\t") else (len(margin) - 1) % width + 1
        start = document.cursor_position - document.cursor_position_col
        end, cursor = start + len(margin), max(document.cursor_position - step, start)
        self._buffer.document = Document(document.text[: end - step] + document.text[end:], cursor)

    def _dismiss(self, event: KeyPressEvent) -> None:
        self._suggester.cancel()
        event.app.layout.focus(self._buffer)

    def _save(self, file: TextFile | None = None) -> None:
        file = file or self._file
        if file is None:
            self._app.layout.focus(self._name_field)
            return
        try:
            self._file = file.rewrite(self._buffer.text)
            self._message = f"Saved {file.path}."
            accepted, self._accepted = self._accepted, []
            for before, part in accepted if self._keeps else ():
                if part in self._buffer.text:
                    keep_for_recall(before, part)
        except (UserError, OSError) as error:  # Offer another name, so that no work is lost.
            self._message = explained(error)
            self._app.layout.focus(self._name_field)

    def _save_as(self, field: Buffer) -> bool:
        path = Path(os.path.expanduser(field.text.strip()))
        if os.path.exists(path):
            self._message = f"{path} exists already. Choose another name."
        else:
            self._app.layout.focus(self._buffer)
            self._save(new_file(path, self._llm.settings.encoding))
        return False

    def _quit(self, event: KeyPressEvent) -> None:
        if self._unsaved and not self._warned:
            self._message, self._warned = "Not saved. ^S saves; ^Q again discards.", True
        else:
            event.app.exit()

    def _panel_height(self) -> int:
        """A quarter of the screen at most, and nothing if that is less than a frame and a row."""
        most = FULL_HEIGHT if self._llm.settings.stats else CALM_HEIGHT
        height = min(self._app.output.get_size().rows // 4, most)
        return height if self._llm.settings.panel and height >= 3 else 0

    def _panel(self) -> ANSI:
        panel, columns = self._suggester.current.panel, self._app.output.get_size().columns
        rows = panel.rows(columns, self._panel_height()) if panel else []
        return ANSI("\n".join(as_ansi(self._console, row) for row in rows))

    def _status(self) -> str:
        place = f"{self._name or 'unnamed'}:{self._buffer.document.cursor_position_row + 1}"
        return one_line(f"{place} · {self._message or self._suggester.current.message or _KEYS}")
