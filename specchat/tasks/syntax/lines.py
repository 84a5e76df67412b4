"""A file's lines, each with its code told from its comments."""

import re
from dataclasses import dataclass
from pathlib import Path

from specchat.tasks.syntax.brackets import PROSE, comment_marker
from specchat.tasks.syntax.parsing import encoded, is_comment, parse, rows_of, walk

# Nodes that hold several statements, and start where the first of those does.
_SEQUENCE = re.compile(r"module|program|source_file|translation_unit|block|statement_list|ERROR")


@dataclass(frozen=True)
class Line:
    number: int
    """Counted from 0."""
    text: str
    code: str
    """The text without its comments and docstrings."""
    end: int
    """The number of the first line after the statement that starts here."""

    @property
    def indent(self) -> int:
        return len(self.text) - len(self.text.lstrip())


def source_lines(name: str, text: str) -> list[Line]:
    rows = text.split("\n")
    ends = [*range(1, len(rows) + 1)]
    if root := parse(name, text):
        data = bytearray(encoded(text))
        for node in walk(root):
            if is_comment(node):
                span = slice(node.start_byte, node.end_byte)
                data[span] = re.sub(rb"[^\n]", b" ", data[span])
            if node.is_named and not _SEQUENCE.fullmatch(node.type):
                own = rows_of(node)
                ends[own[0]] = max(ends[own[0]], own.stop)
        code = data.decode(errors="surrogatepass").split("\n")
    elif Path(name).suffix.lower() in PROSE:
        code = rows
    else:
        code = ["" if row.lstrip().startswith(comment_marker(name)) else row for row in rows]
    return [Line(n, row, code[n].rstrip(), ends[n]) for n, row in enumerate(rows)]
