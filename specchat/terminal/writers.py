"""Lay streamed text out in lines. Only the unfinished end is ever kept or drawn again."""

import re
from typing import TYPE_CHECKING, Protocol

from rich.cells import chop_cells
from rich.console import Console
from rich.text import Text

from specchat.terminal.markdown_table import Table
from specchat.terminal.output import wrapped_at_words

if TYPE_CHECKING:
    from specchat.terminal.highlight import Highlighter

_LIVE_ROWS = 3  # A paragraph's earlier rows go to the scrollback before it ends.
_LONGEST_SPAN = 200  # An opening mark with no partner within this many characters is just text.
_MEASURE = Console()

_FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*([^`\s]*)[^`]*")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *")
_UNDECIDED = re.compile(r"[\s#>*+\-_`~\d.)]*|\s*(```|~~~|\|).*")
_BLOCK = re.compile(
    r"(?P<heading>#{1,6} +)|(?P<quote>> ?)|(?P<bullet> *[-*+] +)|(?P<number> *\d{1,3}[.)] +)"
)
# Underscores, brackets and angle brackets are too common in code to be read as marks.
# So is an asterisk beside an ASCII word. Chinese puts no space round its marks.
_OPENING = re.compile(r"`+|(?<![A-Za-z0-9_*)\]/(,.])\*{1,3}(?=[^\s*,.)/]|$)")
_EMPHASIS = {"*": "italic", "**": "bold", "***": "bold italic"}


class Writer(Protocol):
    def write(self, text: str, width: int, style: str = "") -> list[Text]:
        """Take more text, and return the lines that it finishes."""

    def unfinished(self, width: int) -> list[Text]:
        """The rest, as rows that fit `width`."""

    def close(self, width: int) -> list[Text]: ...


class PlainWriter:
    """Text as written. A long line is left for the terminal to fold, so that it copies whole.

    Prose is better read in lines that end `at_words`.
    """

    def __init__(self, at_words: bool = False) -> None:
        self._line, self._at_words = Text(), at_words

    def write(self, text: str, width: int, style: str = "") -> list[Text]:
        finished = []
        for index, part in enumerate(text.split("\n")):
            if index:
                finished += self._rows(width) if self._at_words else [self._line]
                self._line = Text()
            self._line.append(part, style or None)
        if len(self._line) > 12 * width:
            *rows, self._line = self._rows(width)
            finished += rows
        return finished

    def unfinished(self, width: int) -> list[Text]:
        return self._rows(width)

    def close(self, width: int) -> list[Text]:
        return self.write("\n", width) if self._line else []

    def _rows(self, width: int) -> list[Text]:
        lines = wrapped_at_words(self._line, width - 1) if self._at_words else [self._line]
        return [row for line in lines for row in _folded(line, width)]


class MarkdownWriter:
    """Headings, lists, quotes, emphasis, tables and code. Anything else is shown as written."""

    def __init__(self) -> None:
        self._source = ""  # Of the current line, not yet formatted.
        self._paragraph: _Paragraph | None = None
        self._fence = ""
        self._code: Highlighter | None = None
        self._table = Table(lambda cell: _inline(cell, ended=True)[0])

    def write(self, text: str, width: int, style: str = "") -> list[Text]:
        finished = []
        for index, part in enumerate(text.split("\n")):
            if index:
                finished += self._end_line(width)
            self._source += part
        if not self._fence and (self._paragraph or not _UNDECIDED.fullmatch(self._source)):
            finished += self._table.take(width)
            finished += self._format(ended=False).overflow(width)
        return finished

    def unfinished(self, width: int) -> list[Text]:
        if self._paragraph:
            return self._paragraph.rows(width, self._source)
        end = self._source[-12 * width :]
        line = self._code.line(end, finished=False) if self._code else Text(end)
        return [*self._table.rows(width), *_folded(line, width)]

    def close(self, width: int) -> list[Text]:
        rows = self._end_line(width) if self._source or self._paragraph else []
        return [*rows, *self._table.take(width)]

    def _end_line(self, width: int) -> list[Text]:
        line = self._source
        if not (self._fence or self._paragraph) and line.lstrip().startswith("|"):
            self._source = ""
            return self._table.add(line, width)
        above = self._table.take(width)
        fence = None if self._paragraph else _FENCE.fullmatch(line)
        if fence and not self._fence:
            from specchat.terminal.highlight import Highlighter

            self._fence, self._code = fence[1], Highlighter(fence[2])
            rows = [Text(line, "dim")]
        elif fence and fence[1].startswith(self._fence) and not fence[2]:
            self._fence, self._code = "", None
            rows = [Text(line, "dim")]
        elif self._code:
            rows = [self._code.line(line, finished=True)]
        elif not self._paragraph and _RULE.fullmatch(line):
            rows = [Text("─" * min(width, 40), "dim")]
        else:
            rows = self._format(ended=True).rows(width)
        self._source, self._paragraph = "", None
        return [*above, *rows]

    def _format(self, ended: bool) -> "_Paragraph":
        if self._paragraph is None:
            block = _BLOCK.match(self._source)
            self._paragraph = _Paragraph(block)
            self._source = self._source[block.end() if block else 0 :]
        formatted, self._source = _inline(self._source, ended)
        self._paragraph.text.append_text(formatted)
        return self._paragraph


class _Paragraph:
    def __init__(self, block: re.Match[str] | None) -> None:
        kind, mark = (block.lastgroup, block[0]) if block else (None, "")
        self.text = Text(style="bold" if kind == "heading" else "")
        self._lead = {"heading": "", "quote": "│ ", "bullet": re.sub(r"[-*+]", "•", mark)}.get(
            kind or "", mark
        )
        self._hang = self._lead if kind == "quote" else " " * len(self._lead)

    def rows(self, width: int, pending: str = "") -> list[Text]:
        rows = self._wrapped(self.text + pending, width)
        for row in rows:
            row.rstrip()
        return [Text(self._hang if n else self._lead) + row for n, row in enumerate(rows)]

    def overflow(self, width: int) -> list[Text]:
        """Give up all rows but the last, once there are many."""
        if len(self.text) <= _LIVE_ROWS * width:
            return []
        *finished, _ = self.rows(width)
        last = self._wrapped(self.text, width)[-1].plain.rstrip()
        self.text = self.text[len(self.text.plain.rstrip()) - len(last) :]
        self._lead = self._hang
        return finished

    def _wrapped(self, text: Text, width: int) -> list[Text]:
        return list(text.wrap(_MEASURE, max(width - len(self._lead), 8), overflow="fold"))


def _inline(source: str, ended: bool) -> tuple[Text, str]:
    """Format all that is certain. Returns it, and the source that must wait for more."""
    text, at = Text(), 0
    while opening := _OPENING.search(source, at):
        mark, start = opening[0], opening.end()
        partner = (
            rf"(?<!`){mark}(?!`)"
            if "`" in mark
            else rf"(?<=[^\s*]){re.escape(mark)}(?![A-Za-z0-9_*])"
        )
        closing = re.compile(partner).search(source, start, start + _LONGEST_SPAN)
        if not ended and len(source) <= (closing.end() if closing else start + _LONGEST_SPAN):
            return text.append(source[at : opening.start()]), source[opening.start() :]
        if closing is None:
            text.append(source[at:start])
            at = start
            continue
        inner = source[start : closing.start()]
        span = Text(inner) if "`" in mark else _inline(inner, ended=True)[0]
        span.stylize_before(_EMPHASIS.get(mark, "cyan"))
        text.append(source[at : opening.start()]).append_text(span)
        at = closing.end()
    # The last word waits, because what it ends with decides whether a `*` after it is a mark.
    waiting = len(source) if ended else max(source.rfind(" ") + 1, at, len(source) - 40)
    return text.append(source[at:waiting]), source[waiting:]


def _folded(line: Text, width: int) -> list[Text]:
    if line.cell_len <= width and "\t" not in line.plain:
        return [line]
    line = line.copy()
    line.expand_tabs(8)
    ends = [0]
    for row in chop_cells(line.plain, width):
        ends.append(ends[-1] + len(row))
    return list(line.divide(ends[1:-1]))
