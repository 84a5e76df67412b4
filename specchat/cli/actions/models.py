"""`specchat models`: shows and changes the user's library of models."""

import re
from dataclasses import asdict

from specchat.api import models
from specchat.api.models import Listing, load_registry, names_weights, stronger_pair, user_file
from specchat.api.resident import control
from specchat.errors import UsageError, UserError
from specchat.reporting import size_text
from specchat.settings.options import Settings
from specchat.storage.tuned import Tuned, all_tuned, delete_tuned, record_path
from specchat.terminal.output import TerminalReporter, print_json, say
from specchat.terminal.tables import print_lines, print_table

_YES_NO = {True: "yes", False: "no", None: "?"}


def list_pairs(settings: Settings, as_json: bool) -> None:
    registry, listings = load_registry(), []
    for name in registry.pairs:
        try:
            listings.append(models.describe(name, registry, settings.backend))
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


def show(settings: Settings, name: str, as_json: bool) -> None:
    pair = models.describe(name, load_registry(), settings.backend)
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


def pull(settings: Settings, name: str) -> None:
    for weights in models.pull(settings, name, TerminalReporter()):
        say(f"{weights.name} is ready: {weights.path}", "")


def add(name: str, target: str, draft: str | None, about: str, replace: bool) -> None:
    registry = load_registry()
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise UsageError(f"{name!r} cannot name a pair. Use letters, digits, dots and dashes.")
    if name in registry.pairs and not replace:
        raise UsageError(
            f"There is a pair named {name} already. Add --replace, or choose another name."
        )
    models.add(name, target, draft, about)
    say(f"Added {name} to {user_file()}. Try it with: specchat chat -m {name}", "")


def remove(name: str) -> None:
    listed, target = name in load_registry().pairs, models.target_name(name)
    freed, kept = models.remove(name)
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


def remove_tuned(name: str) -> None:
    target = name if record_path(name).exists() else models.target_name(name)
    if not (freed := delete_tuned(target)):
        raise UserError(f"{target} has no tuned draft. `specchat models list` shows those that do.")
    control.free(target)
    say(f"Deleted the tuned draft of {target}, which frees {size_text(freed)}.", "")


def _about(tuned: Tuned) -> str:
    return f"{tuned.minutes:.0f} min, {tuned.state}{', private' * tuned.is_private}"


def _size(pair: Listing) -> str:
    return (
        "?" if pair.size_bytes is None else "~" * (not pair.downloaded) + size_text(pair.size_bytes)
    )


def _speedup(pair: Listing) -> str:
    return f"{pair.speedup:.2f}×" if pair.speedup else "-"
