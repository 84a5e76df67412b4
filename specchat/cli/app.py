"""The `specchat` command: it finds the subcommand, runs it, and reports any failure in a line."""

import gc
import io
import os
import sys
from typing import Annotated, Any

import typer

from specchat import __version__
from specchat.cli.help import WrappingGroup, examples
from specchat.cli.shortcuts import HELP, built_alone
from specchat.cli.words import with_command
from specchat.errors import UsageError, UserError, explained
from specchat.terminal.output import complain
from specchat.terminal.signals import orderly_ending

_INTERRUPTED, _BROKEN_PIPE = 130, 141
COMMANDS = {
    "chat": "Chat with a model. Piped text gets one reply.",
    "complete": "Continue a file, or fill in code at a line.",
    "generate": "Write one reply to stdout.",
    "edit": "Rewrite files as instructed, show the diff, and offer to apply it.",
    "undo": "Take back the last write by `edit` or `complete`, with all of its files.",
    "bench": "Measure what drafting does for a pair on this machine.",
    "serve": "Serve programs over OpenAI's, Anthropic's, Ollama's and llama.cpp's protocols.",
    "launch": "Run Claude Code, Codex, opencode or aider on a local model.",
    "ps": "List the servers, and the models that stay loaded between commands.",
    "stop": "Free the models that stay loaded between commands.",
    "worker": "Offer this machine's memory and processor to another's --rpc.",
    "models": "List, fetch, add, remove, compare and tune models.",
    "conversations": "List, search, export and delete saved conversations.",
    "cache": "Show and clear the prompts that are kept on disk.",
}
"""Each has a module of its name in `commands`."""


class _Commands(WrappingGroup):
    def summaries(self) -> dict[str, str]:
        return COMMANDS

    def list_commands(self, ctx: Any) -> list[str]:
        return [*COMMANDS]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        return built_alone(cmd_name, COMMANDS[cmd_name]) if cmd_name in COMMANDS else None


app = typer.Typer(cls=_Commands, epilog=examples(""), rich_markup_mode=None, context_settings=HELP)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"specchat {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Local chat and code completion, made faster by speculative decoding.

    With no command, piped text and a PROMPT get one reply: cat notes.txt | specchat "Summarise."
    """


def main() -> None:
    gc.set_threshold(50_000)  # Imports make many objects that last, and no garbage.
    if sys.stderr is None:  # As after 2>&-. The next file to be opened must not take its place.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        sys.stderr = os.fdopen(2, "w")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A pipe gets the text's own bytes in any locale.
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(
                encoding=encoding, errors="replace", newline=None if stream.isatty() else "\n"
            )
    with orderly_ending():
        sys.exit(run(sys.argv[1:]))


def run(arguments: list[str]) -> int:
    try:
        if os.environ.get("_SPECCHAT_COMPLETE"):  # A shell asks. This answers, and exits.
            typer.main.get_command(app).main([], "specchat")
        if sys.stdout is None:
            raise UsageError("The standard output is closed. Redirect it to /dev/null instead.")
        with parsed(arguments) as context:
            context.command.invoke(context)
        sys.stdout.flush()
    except typer.Exit as done:
        return done.exit_code
    except UserError as error:
        return _fail(str(error), error.exit_code)
    except typer.exceptions.TyperException as error:
        message = " ".join(error.format_message().split()).removesuffix(".")
        return _fail(
            f"{message}{'' if message.endswith('?') else '.'} See --help.", UsageError.exit_code
        )
    except (KeyboardInterrupt, typer.Abort):
        return _INTERRUPTED
    except OSError as error:
        # Or Python would flush stdout again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return _BROKEN_PIPE
        return _fail(explained(error), 1)
    return 0


def parsed(arguments: list[str]) -> Any:
    name, *rest = with_command(arguments, COMMANDS)
    if name in COMMANDS:
        return built_alone(name, COMMANDS[name]).make_context(f"specchat {name}", rest)
    return typer.main.get_command(app).make_context("specchat", [name, *rest])


def _fail(message: str, code: int) -> int:
    complain(message)
    return code
