"""Shows an edit as a coloured diff, and lets the user take or leave each hunk."""

import difflib
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import TextIO

from rich.text import Text

from specchat.tasks.editing.edit import Proposal
from specchat.tasks.editing.rewrite import Hunk, Rewrite
from specchat.terminal.output import console_for, say
from specchat.terminal.stdin import answer_to, confirmed
from specchat.text.visible import one_line

_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_HELP = (
    "y takes this hunk, and n leaves it. a takes it and all later ones, "
    "and q leaves it and all later ones."
)


def print_diffs(rewrites: Iterable[Rewrite], stream: TextIO, heading: bool = True) -> None:
    console = console_for(stream)
    for rewrite in rewrites:
        old, new = (
            t.removesuffix("\n").split("\n") if t else [] for t in (rewrite.old, rewrite.new)
        )
        lines = difflib.unified_diff(old, new, rewrite.name, rewrite.name, lineterm="")
        for number, line in enumerate(lines):
            if heading or number >= 2:
                style = "bold" if number < 2 else _STYLES.get(line[0], "")
                console.print(Text(one_line(line), style), soft_wrap=True)


def chosen(proposal: Proposal, force: bool) -> Proposal:
    """What the user takes of it. The guards look at that again, since hunks depend on each other.

    A renaming is taken whole or not at all.
    """
    nothing = replace(proposal, rewrites=())
    if proposal.is_proven or sum(len(rewrite.hunks) for rewrite in proposal.changed) == 1:
        print_diffs(proposal.changed, sys.stdout)
        _warn(proposal)
        names = ", ".join(rewrite.name for rewrite in proposal.changed)
        return proposal if confirmed(f"Apply this to {names}?") else nothing
    _warn(proposal)
    taken = _taken(proposal)
    rewrites = [rewrite.with_hunks(taken.get(rewrite.name, ())) for rewrite in proposal.rewrites]
    picked = replace(proposal, rewrites=rewrites)
    if force or not (picked.changed and picked.held_back):
        return picked
    _warn(picked)
    return picked if confirmed("Write the hunks that you took, even so?") else nothing


def _warn(proposal: Proposal) -> None:
    for sentence in proposal.held_back:
        say(sentence, "yellow")


def _taken(proposal: Proposal) -> dict[str, list[Hunk]]:
    hunks = [(rewrite, hunk) for rewrite in proposal.changed for hunk in rewrite.hunks]
    taken: dict[str, list[Hunk]] = {}
    answer: str | None = ""
    for number, (rewrite, hunk) in enumerate(hunks, 1):
        if answer != "a":
            print_diffs([rewrite.with_hunks([hunk])], sys.stdout, hunk == rewrite.hunks[0])
            question = f"({number}/{len(hunks)}) Apply this to {rewrite.name}? [y/N/a/q/?]"
            while (answer := answer_to(question)) not in (None, "", "yes", "no", *"ynaq"):
                say(_HELP, "")
        if answer in (None, "q"):
            break
        if answer in ("y", "yes", "a"):
            taken.setdefault(rewrite.name, []).append(hunk)
    return taken
