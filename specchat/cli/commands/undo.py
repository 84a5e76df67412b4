"""`specchat undo`"""

from pathlib import Path
from typing import Annotated

import typer


def undo(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="Default: the file written last.")
    ] = None,
) -> None:
    """Take back the last write by `edit` or `complete`, with all of its files."""
    from specchat.storage.undo import undo
    from specchat.terminal.output import say

    for written, needed in undo(file):
        if needed:
            say(f"{'Removed' if written.created else 'Restored'} {written.path}.", "")
        else:
            say(f"{written.path} is already as it was before that write.", "")
