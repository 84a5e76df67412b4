"""The `specchat` command. Commands import their work lazily, so that `--help` is quick."""

import gc
import io
import os
import sys
from typing import Annotated

import typer

from specchat import __version__
from specchat.cli.commands import (
    bench,
    cache,
    chat,
    complete,
    conversations,
    edit,
    generate,
    models,
    resident,
    serve,
    undo,
    worker,
)
from specchat.cli.help import GroupedCommand, WrappingGroup, examples
from specchat.cli.options import Command, takes_value
from specchat.cli.words import is_command, refuse_slip
from specchat.errors import UsageError, UserError, explained
from specchat.terminal.signals import orderly_ending

_INTERRUPTED, _BROKEN_PIPE = 130, 141
_HELP = ["-h", "--help"]

app = typer.Typer(
    cls=WrappingGroup,
    epilog=examples(""),
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": _HELP},
)
_COMMANDS: dict[str, Command] = {
    "chat": chat.chat,
    "complete": complete.complete,
    "generate": generate.generate,
    "edit": edit.edit,
    "undo": undo.undo,
    "bench": bench.bench,
    "serve": serve.serve,
    "ps": resident.ps,
    "stop": resident.stop,
    "worker": worker.worker,
}
_GROUPS = {"models": models.app, "conversations": conversations.app, "cache": cache.app}


def _add(to: typer.Typer, name: str) -> typer.Typer:
    to.command(name, cls=GroupedCommand, epilog=examples(name))(_COMMANDS[name])
    return to


for _name in _COMMANDS:
    _add(app, _name)
for _name, _group in _GROUPS.items():
    app.add_typer(_group, name=_name, cls=WrappingGroup)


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
        _invoke(*with_command(arguments))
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


def _invoke(name: str, *arguments: str) -> None:
    """A command is built alone where it can be, since building them all delays a reply."""
    if name in _COMMANDS:
        alone = typer.Typer(add_completion=False, rich_markup_mode=None)
        command = typer.main.get_command(_add(alone, name))
        context = command.make_context(f"specchat {name}", [*arguments], help_option_names=_HELP)
    else:
        command = typer.main.get_command(app)
        context = command.make_context("specchat", [name, *arguments])
    with context:
        command.invoke(context)


def with_command(arguments: list[str]) -> list[str]:
    """Put the command first, wherever it stands. With none, it is `generate`."""
    piped = sys.stdin is not None and not sys.stdin.isatty()
    if not arguments:
        return ["generate"] if piped else ["--help"]
    if arguments[0] in ("-h", "--help", "--version", "--install-completion", "--show-completion"):
        return arguments
    names = [*_COMMANDS, *_GROUPS]
    end = arguments.index("--") if "--" in arguments else len(arguments)
    places = [
        at
        for at, (before, word) in enumerate(zip(["", *arguments], arguments[:end], strict=False))
        if not (word.startswith("-") or (before.startswith("-") and takes_value(before)))
    ]
    words = [arguments[at] for at in places]
    if words and is_command(words, names):
        return [words[0], *arguments[: places[0]], *arguments[places[0] + 1 :]]
    if words:
        refuse_slip(words, names)
    if not (words or piped) and {"-c", "--continue"} & {*arguments}:
        return ["chat", *arguments]
    return ["generate", *arguments]


def _fail(message: str, code: int) -> int:
    from specchat.terminal.output import complain

    complain(message)
    return code
