"""`specchat conversations`"""

import sys
from typing import Annotated

import typer

from specchat.service.resident import control
from specchat.storage.conversation import (
    delete_conversation,
    find_conversation,
    latest_conversation,
)
from specchat.storage.tuned import all_tuned
from specchat.terminal.output import say
from specchat.terminal.tables import print_conversations
from specchat.text.visible import visible

app = typer.Typer(rich_markup_mode=None)
Key = Annotated[
    str, typer.Argument(metavar="NAME", help="A name, an id, or a number from the list.")
]


@app.command("list")
def list_() -> None:
    """List them, the latest first."""
    print_conversations()


@app.command()
def search(words: Annotated[list[str], typer.Argument(metavar="WORDS")]) -> None:
    """List those that have all of these words, in any case."""
    print_conversations(" ".join(words).split())


@app.command()
def export(key: Key = "") -> None:
    """Print one as Markdown; by default, the latest."""
    markdown = (find_conversation(key) if key else latest_conversation()).as_markdown()
    print(visible(markdown) if sys.stdout.isatty() else markdown, end="")


@app.command()
def rm(key: Key) -> None:
    """Delete one."""
    deleted = delete_conversation(key)
    control.forget()
    say(f"Deleted “{deleted.title}”.", "")
    for tuned in all_tuned():
        if deleted.id in tuned.conversations:
            say(
                f"The tuned draft of {tuned.target} has learned from it, and keeps its prompts. "
                f"To delete that too: specchat models rm {tuned.target} --tuned",
                "",
            )
