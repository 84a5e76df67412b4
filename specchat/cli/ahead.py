"""Downloads what a command line will need, while `scripts/run` is still compiling llama.cpp."""

import contextlib
from collections.abc import Sequence

import typer

from specchat.api.models import download
from specchat.cli.app import app, with_command
from specchat.errors import UserError
from specchat.reporting import Reporter
from specchat.settings.sources import load_settings

_NEED_A_PAIR = ("chat", "generate", "complete", "edit", "bench", "serve")


def download_for(arguments: Sequence[str], reporter: Reporter) -> None:
    """Whatever is wrong is left for the command itself to report."""
    with contextlib.suppress(UserError, OSError, typer.exceptions.TyperException):
        name, *rest = with_command(list(arguments))
        if name not in _NEED_A_PAIR or {"-h", "--help"} & {*rest}:
            return
        command = typer.main.get_group(app).commands[name]
        given = command.make_context(name, rest).params
        flags = ("model", "draft", "offline", "backend", "dtype")
        settings = load_settings({k: given[k] for k in flags if given.get(k) is not None})
        if settings.backend != "pytorch" and settings.dtype == "auto":
            download(settings, reporter)
