"""`specchat stop`"""

import os
from typing import Annotated

import typer

from specchat.cli.options import pair_names
from specchat.errors import UserError
from specchat.service.resident import control
from specchat.terminal.output import say


def stop(
    model: Annotated[
        str | None,
        typer.Argument(metavar="[MODEL]", help="Only this one.", autocompletion=pair_names),
    ] = None,
) -> None:
    if model is None:
        say("Stopped the resident process." if control.stop() else "No model is loaded.", "")
    elif control.free(model) or control.free(os.path.abspath(model)):
        say(f"Freed {model}.", "")
    else:
        raise UserError(f"{model} is not loaded, or is in use. `specchat ps` shows which.")
