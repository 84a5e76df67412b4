"""`specchat edit`"""

from pathlib import Path
from typing import Annotated

import typer

from specchat.cli.options import AsJson, with_settings
from specchat.tasks.settings import DISPLAY, PAIR, SAMPLING, Settings


@with_settings(PAIR, SAMPLING, DISPLAY)
def edit(
    settings: Settings,
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    instruction: Annotated[str, typer.Argument(metavar="INSTRUCTION")],
    lines: Annotated[
        str | None, typer.Option(metavar="A:B", help="Rewrite only these lines, both included.")
    ] = None,
    write: Annotated[bool, typer.Option("--write", help="Apply the change to the file.")] = False,
    as_json: AsJson = False,
) -> None:
    """Rewrite a file as instructed, and show the diff."""
    from specchat.terminal.oneshot import edit

    edit(settings, file, instruction, lines, write, as_json)
