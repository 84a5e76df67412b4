"""Shows an edit as a coloured diff, and lets the user take or leave each hunk."""

import difflib
import sys

from rich.text import Text

from specchat.api.files import Hunk, Rewrite, syntax_broken
from specchat.terminal.output import console_for, say
from specchat.terminal.stdin import answer_to, confirmed
from specchat.text.visible import one_line

_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_HELP = (
    "y takes this hunk, and n leaves it. a takes it and all later ones that were asked for. "
    "q leaves it and all later ones."
)


def print_diff(name: str, old: str, new: str, heading: bool = True) -> None:
    console = console_for(sys.stdout)
    before, after = (text.removesuffix("\n").split("\n") for text in (old, new))
    for number, line in enumerate(difflib.unified_diff(before, after, name, name, lineterm="")):
        if heading or number >= 2:
            style = "bold" if number < 2 else _STYLES.get(line[0], "")
            console.print(Text(one_line(line), style), soft_wrap=True)


def chosen_text(rewrite: Rewrite, name: str, force: bool) -> str:
    """The text with the hunks that the user takes. It must parse, unless it is forced."""
    if rewrite.harm or len(rewrite.hunks) == 1:
        text = rewrite.with_hunks(rewrite.hunks)
        print_diff(name, rewrite.old, text)
        broken = syntax_broken(rewrite.name, rewrite.old, text)
        if doubts := " and ".join(filter(None, (rewrite.harm or rewrite.hunks[0].doubt, broken))):
            say(f"The rewrite {doubts}.", "yellow")
        return (
            text if (force or not broken) and confirmed(f"Apply this to {name}?") else rewrite.old
        )
    while True:
        text = rewrite.with_hunks(_taken(rewrite, name))
        if force or not (broken := syntax_broken(rewrite.name, rewrite.old, text)):
            return text
        say(f"With those hunks, {name} {broken}. Choose again, or leave with q.", "yellow")


def _taken(rewrite: Rewrite, name: str) -> list[Hunk]:
    taken: list[Hunk] = []
    for number, hunk in enumerate(rewrite.hunks, 1):
        print_diff(name, rewrite.old, rewrite.with_hunks([hunk]), heading=number == 1)
        if hunk.doubt:
            say(f"This change {hunk.doubt}.", "yellow")
        question = f"({number}/{len(rewrite.hunks)}) Apply this to {name}? [y/N/a/q/?]"
        while (answer := answer_to(question)) not in (None, "", "y", "yes", "n", "no", "a", "q"):
            say(_HELP, "")
        taken += [hunk] * (answer in ("y", "yes", "a"))
        if answer == "a":
            later = Rewrite(name, rewrite.old, rewrite.hunks[number:])
            for sentence in later.held_back:
                say(sentence, "yellow")
            taken += [hunk for hunk in later.hunks if not hunk.doubt]
        if answer in (None, "a", "q"):
            break
    return taken
