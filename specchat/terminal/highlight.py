"""Colours code a line at a time, in the terminal's own palette so that any background suits."""

from typing import Any

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String
from pygments.util import ClassNotFound
from rich.text import Text

_STYLES = (
    (Comment, "dim"),
    (Keyword, "magenta"),
    (Operator.Word, "magenta"),
    (String, "green"),
    (Number, "cyan"),
    (Name.Builtin, "cyan"),
    (Name.Decorator, "cyan"),
    (Name.Function, "bold"),
    (Name.Class, "bold"),
    (Name.Tag, "magenta"),
    (Generic.Inserted, "green"),
    (Generic.Deleted, "red"),
)
_LONGEST_STRING = 30  # Lines of an open string or comment that are read again for each new line.


class Highlighter:
    def __init__(self, language: str) -> None:
        self._lexer: Lexer | None
        try:
            self._lexer = get_lexer_by_name(language, stripnl=False)
        except ClassNotFound:
            self._lexer = None
        self._open: list[str] = []

    def line(self, code: str, finished: bool) -> Text:
        text = Text(code)
        if self._lexer is None:
            return text
        above = "".join(self._open)
        kind: Any = None
        for start, kind, value in self._lexer.get_tokens_unprocessed(f"{above}{code}\n"):
            end = start - len(above) + len(value)
            if end > 0 and (style := next((s for family, s in _STYLES if kind in family), None)):
                text.stylize(style, max(start - len(above), 0), end)
        if finished:
            still_open = kind is not None and (kind in String or kind in Comment.Multiline)
            lines = [*self._open, code + "\n"] if still_open else []
            self._open = lines[:1] + lines[1:][-_LONGEST_STRING:]
        return text
