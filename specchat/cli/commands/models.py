"""`specchat models`"""

import re
from dataclasses import asdict, replace
from typing import Annotated

import typer

from specchat.cli.commands.check import check
from specchat.cli.commands.tune import tune
from specchat.cli.help import GroupedCommand
from specchat.cli.options import AsJson, pair_names, with_settings
from specchat.errors import UsageError, UserError
from specchat.loading import catalogue
from specchat.loading.advice import stronger_pair
from specchat.loading.catalogue import Listing, describe
from specchat.loading.plan import obtain_target, store_for
from specchat.models.names import lasting, names_weights, resolve, resolve_pair
from specchat.models.registry import PairEntry, add_pair, load_registry, user_file
from specchat.reporting import size_text
from specchat.service.resident import control
from specchat.settings.options import Settings
from specchat.storage.tuned import Tuned, all_tuned, delete_tuned, record_path
from specchat.terminal.output import TerminalReporter, print_json, say
from specchat.terminal.tables import print_lines, print_table

app = typer.Typer(rich_markup_mode=None)
Name = Annotated[str, typer.Argument(metavar="NAME", autocompletion=pair_names)]
_YES_NO = {True: "yes", False: "no", None: "?"}


@app.command("list")
@with_settings("backend", "offline")
def list_(settings: Settings, as_json: AsJson = False) -> None:
    """List the pairs."""
    registry, listings = load_registry(), []
    for name in registry.pairs:
        try:
            listings.append(describe(name, registry, settings.backend))
        except UserError as error:
            say(str(error), "")
    if as_json:
        print_json([asdict(listing) for listing in listings])
        return
    print_table(
        ("pair", "size", "backend", "downloaded", "fits", "speed-up"),
        [
            (
                pair.name + " (default)" * (pair.name == registry.default),
                _size(pair),
                ", ".join(pair.backends),
                _YES_NO[pair.downloaded],
                _YES_NO[pair.fits],
                _speedup(pair),
            )
            for pair in listings
        ],
    )
    for tuned in all_tuned():
        say(f"{tuned.target} has a tuned draft: {_about(tuned)}.", "")
    say("~ marks an estimate. `specchat bench -m PAIR` measures the speed-up here.")
    if sentence := stronger_pair(registry):
        say(sentence, "")


@app.command()
@with_settings("backend", "offline")
def show(settings: Settings, name: Name, as_json: AsJson = False) -> None:
    """Show a pair and its files."""
    pair = describe(name, load_registry(), settings.backend)
    if as_json:
        print_json(asdict(pair))
        return
    tuned = {one.target: _about(one) for one in all_tuned()}
    rows = {
        "pair": f"{pair.name}: {pair.about}" if pair.about else pair.name,
        "target": f"{pair.target} ({pair.type})" if pair.type else pair.target,
        "target file": pair.target_path or "not downloaded",
        "draft": pair.draft or "lookup",
        "draft file": pair.draft_path
        or ("not downloaded" if names_weights(pair.draft) else "none"),
        **({"tuned draft": tuned[pair.target]} if pair.target in tuned else {}),
        "backends": ", ".join(pair.backends),
        "size": _size(pair),
        "fits": _YES_NO[pair.fits],
        "speed-up": _speedup(pair),
    }
    for label, value in rows.items():
        print_lines(f"{label:<12} {value}", wrap=False)


@app.command()
@with_settings("backend", "dtype", "offline", "trust_remote_code")
def pull(settings: Settings, name: Name) -> None:
    """Download and convert a pair or a model now."""
    reporter = TerminalReporter()
    choice = obtain_target(replace(settings, model=name), reporter)
    # A pair's own draft is named, so that a failure to fetch it is an error.
    draft = choice.own or ("auto" if settings.draft == "auto" else "none")
    found = choice.find(draft, store_for(settings, reporter))
    for weights in [choice.target, found] if found and not found.is_part else [choice.target]:
        weights.footprint()
        say(f"{weights.name} is ready: {weights.path}", "")
    store_for(settings, reporter).projector(choice.source, choice.target.path)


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
    registry = load_registry()
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise UsageError(f"{name!r} cannot name a pair. Use letters, digits, dots and dashes.")
    if name in registry.pairs and not overwrite:
        raise UsageError(
            f"There is a pair named {name} already. Add --replace, or choose another name."
        )
    for model in (target, draft) if draft and names_weights(draft) else (target,):
        resolve(model, registry)
    add_pair(name, PairEntry(lasting(target), draft and lasting(draft), about))
    say(f"Added {name} to {user_file()}. Try it with: specchat chat -m {name}", "")


@app.command()
def rm(
    name: Name,
    tuned: Annotated[
        bool, typer.Option("--tuned", help="Delete its tuned draft, and nothing else.")
    ] = False,
) -> None:
    """Delete what specchat made or fetched for a pair or a model."""
    if tuned:
        _remove_tuned(name)
        return
    listed, target = name in load_registry().pairs, _target_name(name)
    freed, kept = catalogue.remove(name)
    control.forget()  # It may have the deleted files open.
    if listed and name not in load_registry().pairs:
        say(f"Removed {name} from {user_file()}.", "")
    say(
        f"Freed {size_text(freed)}."
        if freed
        else "specchat has made or fetched no file that could go.",
        "",
    )
    for model in kept:
        say(
            f"Kept {model}, which another pair uses. To remove it too: specchat models rm {model}",
            "",
        )
    if record_path(target).exists():
        say(f"Kept its tuned draft. To remove that too: specchat models rm {target} --tuned", "")


app.command(cls=GroupedCommand)(check)
app.command(cls=GroupedCommand)(tune)


def _remove_tuned(name: str) -> None:
    target = name if record_path(name).exists() else _target_name(name)
    if not (freed := delete_tuned(target)):
        raise UserError(f"{target} has no tuned draft. `specchat models list` shows those that do.")
    control.free(target)
    say(f"Deleted the tuned draft of {target}, which frees {size_text(freed)}.", "")


def _target_name(name: str) -> str:
    """That of the model which `name` stands for. One whose files have moved keeps its own."""
    try:
        return resolve_pair(name, load_registry())[0].name
    except UserError:
        return name


def _about(tuned: Tuned) -> str:
    return f"{tuned.minutes:.0f} min, {tuned.state}{', private' * tuned.is_private}"


def _size(pair: Listing) -> str:
    return (
        "?" if pair.size_bytes is None else "~" * (not pair.downloaded) + size_text(pair.size_bytes)
    )


def _speedup(pair: Listing) -> str:
    return f"{pair.speedup:.2f}×" if pair.speedup else "-"
