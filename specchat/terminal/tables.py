"""Tables on stdout. A pipe gets every cell whole, however wide."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich import box
from rich.table import Table
from rich.text import Text

from specchat.errors import UserError
from specchat.storage.conversation import saved_conversations
from specchat.terminal.output import console_for, say
from specchat.text.visible import visible


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(Text(visible(heading)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(visible(cell)) for cell in row))
    console = console_for(sys.stdout)
    if not sys.stdout.isatty():
        console.width = 1000
    console.print(table)


def print_conversations(words: Sequence[str] = ()) -> None:
    """Those that have all of the words. Each keeps its number."""
    saved, problems = saved_conversations()
    for problem in problems:
        say(problem, "")
    if not saved:
        say("No conversation has been saved yet.", "")
        return
    rows = [
        (
            str(number),
            c.id,
            f"{datetime.fromtimestamp(c.path.stat().st_mtime):%d %b %H:%M}",
            str(len(c.messages)),
            c.title,
        )
        for number, c in enumerate(saved, 1)
        if not words or c.has_words(words)
    ]
    if not rows:
        raise UserError("No conversation has all of those words. Try fewer.")
    print_table(("#", "id", "changed", "messages", "title"), rows)


def print_lines(*lines: str, wrap: bool = True) -> None:
    console = console_for(sys.stdout)
    for line in lines:
        console.print(Text(visible(line)), soft_wrap=not (wrap and sys.stdout.isatty()))
