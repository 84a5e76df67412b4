"""`specchat generate`"""

from pathlib import Path
from typing import Annotated

import typer

from specchat.cli.options import AsJson, Attached, with_settings
from specchat.settings.options import CACHE, DISPLAY, INPUT, PAIR, RECALL, SAMPLING, SHAPE, Settings


@with_settings(PAIR, SAMPLING, SHAPE, DISPLAY, INPUT, RECALL, CACHE)
def generate(
    settings: Settings,
    prompt: Annotated[
        list[str] | None, typer.Argument(metavar="[PROMPT]", help="Comes after any piped text.")
    ] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Continue the text, with no chat template.")
    ] = False,
    predict: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draft from a file that the reply should resemble."),
    ] = None,
    as_json: AsJson = False,
    save: Annotated[
        bool | None,
        typer.Option(
            "--save/--no-save",
            help="Save it as a conversation. With --no-save, not even the prompt cache is written.",
        ),
    ] = None,
    files: Attached = None,
    extract: Annotated[
        bool, typer.Option("--extract", "-x", help="Print only the first block of code.")
    ] = False,
    latest: Annotated[
        bool, typer.Option("--continue", "-c", help="Go on with the last conversation, and save.")
    ] = False,
    show_prompt: Annotated[
        bool, typer.Option("--show-prompt", help="Print what the model would get, and stop.")
    ] = False,
) -> None:
    """Write one reply to stdout."""
    from specchat.cli.actions.generate import generate

    text, attached = " ".join(prompt or ()), files or ()
    generate(settings, text, raw, predict, as_json, save, attached, extract, latest, show_prompt)
