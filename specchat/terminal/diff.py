"""A coloured diff for people."""

import difflib
import sys

from rich.text import Text

from specchat.terminal.output import console_for
from specchat.text.visible import one_line

_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def print_diff(name: str, old: str, new: str) -> None:
    console = console_for(sys.stdout)
    before, after = (text.removesuffix("\n").split("\n") for text in (old, new))
    for number, line in enumerate(difflib.unified_diff(before, after, name, name, lineterm="")):
        style = "bold" if number < 2 else _STYLES.get(line[0], "")
        console.print(Text(one_line(line), style), soft_wrap=True)
