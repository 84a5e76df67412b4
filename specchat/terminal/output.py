"""The two streams: the model's text goes to stdout, and everything else to stderr."""

import contextlib
import json
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from specchat.text.visible import one_line, visible


def console_for(stream: TextIO) -> Console:
    """Strings are never read as markup, and a pipe gets no colour whatever the environment says."""
    return Console(
        file=stream, markup=False, highlight=False, emoji=False, force_terminal=stream.isatty()
    )


def can_redraw(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")


def say(text: str, style: str = "dim") -> None:
    _print(Text(one_line(text), style))


def say_labelled(label: str, width: int, text: str) -> None:
    """`text` in a column of its own, `width` cells from the left."""
    _print(Text(one_line(text)), f"{label:<{width - 1}} ")


def screen() -> TextIO:
    """Where a chat shows all but its replies, which alone go down a pipe."""
    return sys.stdout if sys.stdout.isatty() else sys.stderr


def report_written(*paths: Path) -> None:
    say(f"Wrote {', '.join(map(str, paths))}. `specchat undo` takes it back.")


def complain(text: str) -> None:
    _print(Text.assemble(("Error: ", "bold red"), one_line(text)))


def _print(text: Text, label: str = "") -> None:
    """A terminal gets lines that end at words, with a long path whole. A pipe gets one line."""
    console, rows = console_for(sys.stderr), [text]
    if sys.stderr.isatty() and text:
        rows = wrapped_at_words(text, max(console.width - len(label), 8))
    for number, row in enumerate(rows):
        row.rstrip()
        console.print(Text(" " * len(label) if number else label) + row, soft_wrap=True)


def wrapped_at_words(text: Text, width: int) -> list[Text]:
    """A word that is longer than a row stays whole."""
    cuts, start = [], 0
    for word in re.finditer(r"(?<= )\S+", text.plain):
        row = text.plain[start : word.end()]
        if cell_len(row) > width and text.plain[start : word.start()].strip():
            cuts.append(start := word.start())
    return list(text.divide(cuts))


def print_text(text: str) -> None:
    """A pipe gets it exactly, and a terminal gets no escape codes."""
    print(
        visible(text) if sys.stdout.isatty() else text, end="\n" * sys.stdout.isatty(), flush=True
    )


def print_json(value: object) -> None:
    """ASCII only, so that no control character can reach a terminal."""
    print(json.dumps(value), flush=True)


def log_to_stderr(verbose: bool = False) -> None:
    """Failures that no one foresaw are always logged, with their tracebacks."""
    handler = logging.StreamHandler()
    handler.setFormatter(_VisibleFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.ERROR)
    if verbose:
        logging.getLogger("specchat").setLevel(logging.INFO)


class _VisibleFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return visible(super().format(record))


class TerminalReporter:
    def notice(self, text: str) -> None:
        say(text, "")

    @contextlib.contextmanager
    def progress(self, label: str) -> Iterator[Callable[[float], None]]:
        if not can_redraw(sys.stderr) or logging.getLogger("specchat").isEnabledFor(logging.INFO):
            yield _logged(label)
            return
        from rich import progress

        columns = (
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
        )
        console = console_for(sys.stderr)
        with progress.Progress(
            *columns, console=console, transient=True, refresh_per_second=2, redirect_stdout=False
        ) as bar:
            console.show_cursor()  # Or Ctrl-Z would leave it hidden.
            task = bar.add_task(one_line(label), total=None)
            yield lambda share: bar.update(task, completed=share, total=1)


def _logged(label: str) -> Callable[[float], None]:
    """Where nothing can be redrawn, work that takes a while gets a line for each quarter."""
    started, quarters = time.monotonic(), 0

    def report(share: float) -> None:
        nonlocal quarters
        if int(4 * share) > quarters and time.monotonic() - started > 2:
            quarters = int(4 * share)
            say(f"{label}: {int(100 * share)}%")  # Rounding would say 100% early.

    return report
