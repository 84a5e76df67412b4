"""`specchat edit`"""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from specchat.cli.options import AsJson, Saves, with_settings
from specchat.errors import UsageError
from specchat.settings.options import CACHE, DISPLAY, INPUT, PAIR, SAMPLING, Settings


@with_settings(PAIR, SAMPLING, DISPLAY, INPUT, CACHE)
def edit(
    settings: Settings,
    words: Annotated[
        list[str],
        typer.Argument(metavar="FILE... INSTRUCTION", help="A file need not exist yet."),
    ],
    lines: Annotated[
        str | None,
        typer.Option(
            metavar="A:B",
            help="Rewrite these lines, both included. Default: the definitions that the "
            "instruction names, or all.",
        ),
    ] = None,
    write: Annotated[bool, typer.Option("--write", help="Apply the change unasked.")] = False,
    as_json: AsJson = False,
    force: Annotated[
        bool,
        typer.Option("--force", help="Take the whole rewrite, even if a guard holds it back."),
    ] = False,
    context: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE...", help="Other files for the model to see. Put them last."),
    ] = None,
    save: Saves = True,
) -> None:
    """Rewrite files as instructed, show the diff, and offer to apply it."""
    from specchat.cli.actions.edit import edit

    if len(words) < 2:
        raise UsageError('Name a file and an instruction, as in: edit app.py "Add type hints."')
    at = next((n for n in range(1, len(words)) if not _names_file(words[n])), len(words) - 1)
    more = [*map(Path, words[at + 1 :])]
    if more and not context:  # After --context, further names are context too.
        raise UsageError(
            f"Put the instruction last, and in quotes. If {words[at]} is a new file, put ./ first."
        )
    paths, others = [*map(Path, words[:at])], [*(context or ()), *more]
    edit(settings, paths, words[at], lines, write, as_json, others, force, save)


def _names_file(word: str) -> bool:
    """A new file is told from an instruction by its folder or its suffix."""
    return os.path.isfile(word) or bool(re.fullmatch(r"\S*(/|\.)\w+", word))
