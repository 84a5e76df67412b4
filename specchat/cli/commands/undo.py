"""`specchat undo`"""

from pathlib import Path
from typing import Annotated

import typer


def undo(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="Default: the file written last.")
    ] = None,
) -> None:
    """Take back the last write by `edit` or `complete`."""
    from specchat.storage.undo import undo
    from specchat.terminal.output import say

    write, needed = undo(file)
    if needed:
        say(f"{'Removed' if write.created else 'Restored'} {write.path}.", "")
    else:
        say(f"Nothing was changed: {write.path} is as it was before that write.", "")
