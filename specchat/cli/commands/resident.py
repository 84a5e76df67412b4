"""`specchat ps` and `specchat stop`"""

from typing import Annotated

import typer

from specchat.cli.options import pair_names


def ps(
    as_json: Annotated[bool, typer.Option("--json", help="Print them as JSON.")] = False,
) -> None:
    """List the models that stay loaded between commands."""
    from specchat.cli.actions.resident import show

    show(as_json)


def stop(
    model: Annotated[
        str | None,
        typer.Argument(metavar="[MODEL]", help="Only this one.", autocompletion=pair_names),
    ] = None,
) -> None:
    """Free the models that stay loaded between commands."""
    from specchat.cli.actions.resident import stop

    stop(model)
