"""`specchat complete`"""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from specchat.cli.options import AsJson, Saves, with_settings
from specchat.errors import UsageError
from specchat.settings.options import (
    CACHE,
    COMPLETION,
    DISPLAY,
    INPUT,
    PAIR,
    RECALL,
    SAMPLING,
    Settings,
)

_PLACE = r"(.+?):([0-9]{1,9})(?::([0-9]{1,9}))?:?"  # As compilers and grep write it.


@with_settings(PAIR, COMPLETION, SAMPLING, DISPLAY, INPUT, RECALL, CACHE)
def complete(
    settings: Settings,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]",
            help="Or FILE:LINE:COLUMN. With none, piped code is completed, or an editor opens.",
        ),
    ] = None,
    line: Annotated[
        int | None,
        typer.Option(metavar="N", help="Complete on this line. Default: at the file's end."),
    ] = None,
    column: Annotated[
        int | None,
        typer.Option(metavar="C", help="Before this column, from 1. Default: at the line's end."),
    ] = None,
    context: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE...", help="Other files for the model and for lookup to see."),
    ] = None,
    write: Annotated[
        bool, typer.Option("--write", help="Insert the completion in the file.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Write it even if the file then does not parse.")
    ] = False,
    interactive: Annotated[
        bool,
        typer.Option("--interactive", "-i", help="Edit the file, with suggestions as you type."),
    ] = False,
    as_json: AsJson = False,
    save: Saves = True,
) -> None:
    """Continue a file, or fill in code at a line."""
    from specchat.cli.actions.complete import complete

    path, more = (files[0], files[1:]) if files else (None, [])
    if more and not context:  # After --context, further names are context too.
        raise UsageError("Name one file to complete. Others go after --context.")
    place = path and not os.path.lexists(path) and re.fullmatch(_PLACE, str(path))
    if place:
        if line or column:
            raise UsageError(f"{path} names a line already. Leave out --line and --column.")
        path, line, column = Path(place[1]), int(place[2]), int(place[3]) if place[3] else None
    others = [*(context or ()), *more]
    complete(settings, path, line, column, others, write, interactive, as_json, force, save)
