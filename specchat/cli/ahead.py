"""Downloads what a command line will need, while `scripts/run` is still compiling llama.cpp."""

import contextlib
from collections.abc import Sequence

import typer

from specchat.cli.app import COMMANDS, parsed
from specchat.cli.words import with_command
from specchat.errors import UserError
from specchat.models.backend import stays_folder
from specchat.models.names import names_weights, resolve, resolve_pair
from specchat.models.registry import load_registry
from specchat.models.store import Store
from specchat.reporting import Reporter
from specchat.settings.sources import load_settings

_NEED_A_PAIR = ("chat", "generate", "complete", "edit", "bench", "serve")


def download_for(arguments: Sequence[str], reporter: Reporter) -> None:
    """Whatever is wrong is left for the command itself to report."""
    with contextlib.suppress(UserError, OSError, typer.exceptions.TyperException):
        name, *rest = with_command(list(arguments), COMMANDS)
        if name not in _NEED_A_PAIR or {"-h", "--help"} & {*rest}:
            return
        given, registry = parsed([name, *rest]).params, load_registry()
        flags = ("model", "draft", "offline", "backend", "dtype")
        settings = load_settings({k: given[k] for k in flags if given.get(k) is not None})
        (target, own), store = (
            resolve_pair(settings.model, registry),
            Store(settings.offline, reporter),
        )
        if not stays_folder(target, settings.backend) and settings.dtype == "auto":
            store.download(target)
            if (draft := own if settings.draft == "auto" else settings.draft) and names_weights(
                draft
            ):
                store.download(resolve(draft, registry), draft=True)
