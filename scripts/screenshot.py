"""Photograph a real chat in the middle of a reply, as an SVG file.

python scripts/screenshot.py docs/chat.svg [--columns 80] [--light] [-- OPTIONS OF THE CHAT]
"""

import argparse
import io
import os
import re
import sys
from itertools import groupby
from pathlib import Path

import pexpect
import pyte
from rich.console import Console
from rich.style import Style
from rich.terminal_theme import DEFAULT_TERMINAL_THEME, MONOKAI
from rich.text import Text

MESSAGE = "Write a Python function that checks whether a string is a palindrome, with examples."


def style_of(cell: pyte.screens.Char) -> Style:
    colour = cell.fg.replace("brown", "yellow").replace("bright", "bright_")
    return Style(color=None if colour == "default" else colour, bold=cell.bold, italic=cell.italics)


def photograph(options: list[str], columns: int, lines: int) -> list[Text]:
    screen = pyte.Screen(columns, 40)
    stream = pyte.ByteStream(screen)
    variables = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    chat = pexpect.spawn(
        sys.executable,
        ["-m", "specchat", "chat", "--no-save", "--temp", "0", *options],
        env={**variables, "TERM": "xterm-256color", "PROMPT_TOOLKIT_NO_CPR": "1"},
        dimensions=(40, columns),
    )

    def read_until(pattern: str) -> re.Match[str]:
        while True:
            # The emulator has no faint text, so that is drawn grey.
            stream.feed(chat.read_nonblocking(1 << 16, 900).replace(b"\x1b[2m", b"\x1b[90m"))
            if match := re.search(pattern, "\n".join(screen.display)):
                return match

    read_until(">>>")
    chat.send(MESSAGE + "\r")
    read_until(rf">>>(.*\n){{{lines},}}╭(.*\n)+.*╯")
    chat.close(force=True)
    rows = []
    for row in range(max(n for n, line in enumerate(screen.display) if line.strip()) + 1):
        runs = groupby((screen.buffer[row][x] for x in range(columns)), style_of)
        rows.append(Text.assemble(*(("".join(c.data for c in run), style) for style, run in runs)))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("path", type=Path)
    parser.add_argument("--columns", type=int, default=92)
    parser.add_argument("--light", action="store_true")
    parser.add_argument("--lines", type=int, default=12, help="Stop at this many of the reply.")
    options, chat_options = parser.parse_known_args()
    console = Console(file=io.StringIO(), record=True, width=options.columns)
    for row in photograph([o for o in chat_options if o != "--"], options.columns, options.lines):
        console.print(row)
    theme = DEFAULT_TERMINAL_THEME if options.light else MONOKAI
    picture = console.export_svg(title="specchat chat", theme=theme)
    options.path.write_text(re.sub(r"(?s)@font-face \{.*?\}\s*", "", picture), "utf-8")


if __name__ == "__main__":
    main()
