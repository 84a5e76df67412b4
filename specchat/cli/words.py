"""Tells a command from the first word of a prompt, and from a slip for a command."""

import difflib
import os
import re
import sys
from collections.abc import Collection, Sequence

from specchat.cli.options import takes_value
from specchat.errors import UsageError
from specchat.models.registry import load_registry
from specchat.terminal.stdin import input_was_meant

# Commands of other tools, and what does their work here.
_ELSEWHERE = {
    **dict.fromkeys(("list", "ls"), "models list"),
    **{name: f"models {name}" for name in ("pull", "show", "rm")},
    "run": "chat -m",
    "server": "serve",
    "version": "--version",
    "help": "--help",
}
_SUBCOMMANDS = ("list", "ls", "show", "pull", "add", "rm", "check", "export", "search")


def with_command(arguments: list[str], names: Collection[str]) -> list[str]:
    """Put the command first, wherever it stands. With none, it is `generate`."""
    piped = sys.stdin is not None and not sys.stdin.isatty()
    if not arguments:
        return ["generate"] if piped else ["--help"]
    if arguments[0] in ("-h", "--help", "--version", "--install-completion", "--show-completion"):
        return arguments
    end = arguments.index("--") if "--" in arguments else len(arguments)
    places = [
        at
        for at, (before, word) in enumerate(zip(["", *arguments], arguments[:end], strict=False))
        if not (word.startswith("-") or (before.startswith("-") and takes_value(before)))
    ]
    words = [arguments[at] for at in places]
    if words and _is_command(words, names):
        return [words[0], *arguments[: places[0]], *arguments[places[0] + 1 :]]
    if words:
        _refuse_slip(words, names)
    if not (words or piped) and {"-c", "--continue", "--mcp"} & {*arguments}:
        return ["chat", *arguments]
    return ["generate", *arguments]


def _is_command(words: Sequence[str], commands: Collection[str]) -> bool:
    """`undo` takes one file at most, so "undo my last commit" is a prompt."""
    if words[0] == "cache":  # And so is "cache invalidation, in short".
        return not words[1:] or words[1] in (*_SUBCOMMANDS, "clear", "clean", "purge")
    if words[0] in ("worker", "ps"):
        return not words[1:]
    if words[0] == "launch":  # And so is "launch plan for a shop".
        return not words[2:] or words[1] in ("claude", "codex", "opencode", "aider")
    if words[0] == "stop":
        return not words[1:] or (not words[2:] and _is_argument(words[1], "chat -m"))
    return words[0] in commands and not (words[0] == "undo" and words[2:])


def _refuse_slip(words: Sequence[str], commands: Collection[str]) -> None:
    """Raise if `words` were meant as a command. A sentence passes, whatever its first word.

    So does a lone word that only resembles a command, as "compile" does, if text is piped to it.
    """
    first, *rest = words
    near = difflib.get_close_matches(first, {*commands, "help"} - {"ps", "stop", "launch"}, 1, 0.75)
    if near and not rest:
        near = [] if input_was_meant() else near
    meant = _ELSEWHERE.get(first) or (near and _ELSEWHERE.get(near[0], near[0]))
    names_model = first in ("run", "pull", "rm") and len(rest) == 1
    if not (meant and first.isalpha()):
        return
    if rest and not (names_model or _is_argument(rest[0], meant)):
        return
    if meant.startswith(("models ", "chat -m")):
        meant = " ".join([meant, *rest[:1]]).removesuffix(" -m").removesuffix(" models")
    raise UsageError(
        f"There is no command '{first}'. Did you mean {meant}? For a reply to it, use `generate`."
    )


def _is_argument(word: str, command: str) -> bool:
    if command in ("models", "conversations"):
        return word in _SUBCOMMANDS
    if command in ("complete", "edit", "undo"):
        return os.path.isfile(word)
    if command == "generate":
        return " " in word
    if command.startswith(("models ", "chat -m")):
        registry = load_registry()
        known = word in ("models", *registry.pairs, *registry.models)
        return (
            known
            or word.endswith(".gguf")
            or bool(re.fullmatch(r"\S+[:/]\S+|[a-zA-Z]\S*\d\S*", word))
        )
    return False
