"""`specchat undo`"""

from pathlib import Path
from typing import Annotated

import typer

from specchat.storage.undo import undo as take_back
from specchat.terminal.output import say


def undo(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="Default: the file written last.")
    ] = None,
) -> None:
    for written, needed in take_back(file):
        if needed:
            say(f"{'Removed' if written.created else 'Restored'} {written.path}.", "")
        else:
            say(f"{written.path} is already as it was before that write.", "")
