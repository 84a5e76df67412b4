"""`specchat bench`"""

from pathlib import Path
from typing import Annotated

import typer

from specchat.cli.options import AsJson, with_settings
from specchat.settings.options import INPUT, PAIR, SAMPLING, Settings


@with_settings(PAIR, SAMPLING, INPUT, without=("draft",))
def bench(
    settings: Settings,
    drafts: Annotated[
        list[str] | None,
        typer.Option(
            "--draft",
            metavar="DRAFT",
            help="A draft to set against plain decoding. May be repeated. Default: auto.",
        ),
    ] = None,
    prompts: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Your own prompts: lines of text, or JSON lines such as Spec-Bench's.",
        ),
    ] = None,
    repeats: Annotated[int, typer.Option(metavar="N", min=1, help="Runs of each prompt.")] = 1,
    reuse_prompt: Annotated[
        bool,
        typer.Option(
            "--reuse-prompt", help="Read each prompt once: quicker, with no time to first token."
        ),
    ] = False,
    plot: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Also try fixed draft lengths, and draw them: .png, .svg or .pdf."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure what drafting does for a pair on this machine."""
    from specchat.cli.actions.bench import bench

    bench(settings, drafts or (), prompts, repeats, reuse_prompt, plot, as_json)
