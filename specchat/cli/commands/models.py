"""`specchat models`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from specchat.cli.help import GroupedCommand
from specchat.cli.options import AsJson, pair_names, with_settings
from specchat.settings.options import PAIR, Settings

app = typer.Typer(help="List, fetch, add, remove, compare and tune models.", rich_markup_mode=None)
Name = Annotated[str, typer.Argument(metavar="NAME", autocompletion=pair_names)]


@app.command("list")
@with_settings("backend", "offline")
def list_(settings: Settings, as_json: AsJson = False) -> None:
    """List the pairs."""
    from specchat.cli.actions.models import list_pairs

    list_pairs(settings, as_json)


@app.command()
@with_settings("backend", "offline")
def show(settings: Settings, name: Name, as_json: AsJson = False) -> None:
    """Show a pair and its files."""
    from specchat.cli.actions.models import show

    show(settings, name, as_json)


@app.command()
@with_settings("backend", "dtype", "offline", "trust_remote_code")
def pull(settings: Settings, name: Name) -> None:
    """Download and convert a pair or a model now."""
    from specchat.cli.actions.models import pull

    pull(settings, name)


@app.command()
def add(
    name: Name,
    target: Annotated[str, typer.Argument(metavar="TARGET")],
    draft: Annotated[str | None, typer.Argument(metavar="[DRAFT]")] = None,
    about: Annotated[str, typer.Option(metavar="TEXT", help="What the pair is for.")] = "",
    overwrite: Annotated[
        bool, typer.Option("--replace", help="Replace a pair of this name.")
    ] = False,
) -> None:
    """Name a pair in your own registry."""
    from specchat.cli.actions.models import add

    add(name, target, draft, about, overwrite)


@app.command()
def rm(
    name: Name,
    tuned: Annotated[
        bool, typer.Option("--tuned", help="Delete its tuned draft, and nothing else.")
    ] = False,
) -> None:
    """Delete what specchat made or fetched for a pair or a model."""
    from specchat.cli.actions.models import remove, remove_tuned

    (remove_tuned if tuned else remove)(name)


@app.command(cls=GroupedCommand)
@with_settings(PAIR, "max_tokens", without=("model", "draft", "draft_length", "lookup"))
def check(
    settings: Settings,
    target: Annotated[str, typer.Argument(metavar="TARGET")],
    drafts: Annotated[
        list[str] | None, typer.Argument(metavar="[DRAFT]...", help="Default: all those at hand.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find out which draft suits a target, by trying them."""
    from specchat.cli.actions.check import check

    check(replace(settings, model=target), drafts or (), as_json)


@app.command(cls=GroupedCommand)
@with_settings("draft", "backend", "device", "dtype", "threads", "offline", "encoding", "verbose")
def tune(
    settings: Settings,
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", autocompletion=pair_names)
    ] = None,
    minutes: Annotated[
        float, typer.Option(metavar="N", min=0.01, max=100_000, help="About how long to run.")
    ] = 30,
    prompts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also learn from these prompts of yours.")
    ] = None,
    conversations: Annotated[
        bool, typer.Option("--conversations", help="Also learn from your saved conversations.")
    ] = False,
) -> None:
    """Fit a small draft to a model, to make it faster. A later run goes on from this one."""
    from specchat.cli.actions.tune import tune

    tune(replace(settings, model=model or settings.model), minutes, prompts, conversations)
