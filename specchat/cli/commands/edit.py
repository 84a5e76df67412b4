"""`specchat edit`"""

from pathlib import Path
from typing import Annotated

import typer

from specchat.cli.options import AsJson, Saves, with_settings
from specchat.errors import UsageError
from specchat.settings.options import CACHE, DISPLAY, INPUT, PAIR, SAMPLING, Settings


@with_settings(PAIR, SAMPLING, DISPLAY, INPUT, CACHE)
def edit(
    settings: Settings,
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    instruction: Annotated[str, typer.Argument(metavar="INSTRUCTION")],
    lines: Annotated[
        str | None,
        typer.Option(
            metavar="A:B",
            help="Rewrite these lines, both included. Default: the definition that the "
            "instruction names, or all.",
        ),
    ] = None,
    write: Annotated[bool, typer.Option("--write", help="Apply the change unasked.")] = False,
    as_json: AsJson = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Take the whole rewrite, even if it drops lines or does not parse."
        ),
    ] = False,
    context: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE...", help="Other files for the model to see. Put them last."),
    ] = None,
    more: Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="")] = None,
    save: Saves = True,
) -> None:
    """Rewrite a file as instructed, show the diff, and offer to apply it."""
    from specchat.cli.actions.edit import edit

    if more and not context:  # After --context, further names are context too.
        raise UsageError("Put the instruction in quotes. Other files go after --context.")
    others = [*(context or ()), *(more or ())]
    edit(settings, file, instruction, lines, write, as_json, others, force, save)
