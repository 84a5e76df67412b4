"""The editor's window, which shows a suggestion at the cursor that is not in the buffer."""

import os
from collections.abc import Callable

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.layout import ScrollOffsets, Window
from prompt_toolkit.layout.controls import BufferControl, UIContent
from prompt_toolkit.layout.processors import TabsProcessor
from prompt_toolkit.layout.utils import explode_text_fragments
from prompt_toolkit.lexers import Lexer

from specchat.text.visible import visible


class GhostWindow(Window):
    """Scrolls to bring the suggestion into sight, as far as the cursor can stay there too."""

    def __init__(self, buffer: Buffer, ghost: Callable[[], str], lexer: Lexer) -> None:
        self._control, self._ghost = _GhostControl(buffer, ghost, lexer), ghost
        offsets = ScrollOffsets(bottom=lambda: self._control.rows_below)
        super().__init__(self._control, wrap_lines=True, scroll_offsets=offsets)

    @property
    def ghost_in_sight(self) -> str:
        """The start of the suggestion that is on the screen now."""
        info, drawn = self.render_info, self._control.drawn
        if info is None:
            return ""
        row, lines = info.ui_content.cursor_position.y, drawn.split("\n")
        room = info.window_height + self.vertical_scroll_2
        room -= sum(map(info.get_height_for_line, range(info.vertical_scroll, row)))
        shown = []
        for number, line in enumerate(lines, row):
            if (room := room - info.get_height_for_line(number)) < 0:
                break
            shown.append(line)
        if not shown:  # The cursor's line is taller than the window. What follows it is in sight.
            shown = [lines[0][: info.window_width - info.cursor_position.x]]
        taken = self._control.buffer.cursor_position - self._control.drawn_at  # Since it was drawn.
        left = "\n".join(shown)[max(taken, 0) :]
        return os.path.commonprefix([left, self._ghost()])  # noqa: RUF071 - No paths.


class _GhostControl(BufferControl):
    def __init__(self, buffer: Buffer, ghost: Callable[[], str], lexer: Lexer) -> None:
        super().__init__(buffer, [TabsProcessor(char1=" ", char2=" ")], lexer=lexer)
        self._ghost = ghost
        self.drawn, self.drawn_at = "", 0
        self.rows_below = 0
        """How many rows of the screen the suggestion takes under the cursor's line."""

    def create_content(self, width: int, height: int, preview_search: bool = False) -> UIContent:
        content = super().create_content(width, height, preview_search)
        self.drawn, self.rows_below = self._ghost(), 0
        self.drawn_at = self.buffer.cursor_position
        if not self.drawn:
            return content
        column, row = content.cursor_position
        cells = explode_text_fragments(content.get_line(row))
        lines: list[StyleAndTextTuples] = [
            [("class:ghost", line)] for line in visible(self.drawn).expandtabs(4).split("\n")
        ]
        lines[0] = [*cells[:column], *lines[0]]
        lines[-1] += cells[column:]

        def line(index: int) -> StyleAndTextTuples:
            if row <= index < row + len(lines):
                return lines[index - row]
            return content.get_line(index if index < row else index - len(lines) + 1)

        shown = UIContent(line, content.line_count + len(lines) - 1, content.cursor_position)
        below = range(row + 1, row + len(lines))
        self.rows_below = sum(shown.get_height_for_line(n, width, None) for n in below)
        return shown
