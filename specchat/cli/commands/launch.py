"""`specchat launch`"""

import contextlib
import logging
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from specchat.cli.agents import AGENTS
from specchat.cli.commands.serve import QUEUE, SLOTS, ApiKey
from specchat.cli.options import Saves, with_settings
from specchat.errors import UsageError, UserError
from specchat.settings.options import CACHE, PAIR, SAMPLING, Settings
from specchat.storage import servers
from specchat.storage.home import cache_dir
from specchat.terminal.output import TerminalReporter, say


@with_settings(PAIR, SAMPLING, CACHE)
def launch(
    settings: Settings,
    name: Annotated[
        str,
        typer.Argument(metavar="AGENT", help=", ".join(AGENTS), autocompletion=lambda: [*AGENTS]),
    ],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGUMENTS]", help="For the agent itself.")
    ] = None,
    api_key: ApiKey = None,
    save: Saves = True,
) -> None:
    if (agent := AGENTS.get(name)) is None:
        raise UsageError(f"There is no agent '{name}'. Choose from {', '.join(AGENTS)}.")
    if (program := shutil.which(name)) is None:
        raise UserError(f"{name} is not installed. Install it with: {agent.install}")
    settings = replace(settings, keeps="reply" if save else "memory")
    with _server(settings, api_key) as server, tempfile.TemporaryDirectory() as scratch:
        if server.context < agent.least_context:
            say(
                f"{name} needs a context of about {agent.least_context} tokens, and {server.model} "
                f"has {server.context} here. Choose another model with -m, or raise --ctx-size."
            )
        setup = agent.setup(server, api_key or "unused", Path(scratch))
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the agent's.
        code = subprocess.call(
            [program, *setup.arguments, *(arguments or ())], env={**os.environ, **setup.environment}
        )
    raise typer.Exit(code if code >= 0 else 128 - code)


@contextlib.contextmanager
def _server(settings: Settings, api_key: str | None) -> Iterator[servers.Server]:
    """One that runs already if it will do, and else one that lasts as long as the agent."""
    named = settings.model and (settings.model, os.path.abspath(settings.model))
    for server in servers.running() if settings.keeps != "memory" else ():
        has_room = server.context >= (settings.ctx_size or 0)
        if (not named or server.source in named) and has_room and (api_key or not server.needs_key):
            say(f"Using {server.model} at {server.url}, with the settings of that server.")
            yield server
            return
    from specchat.server import access, listening
    from specchat.server.app import make_app
    from specchat.server.models import Models
    from specchat.server.traffic import Traffic

    models = Models(settings, SLOTS, TerminalReporter())
    with listening.open_port("127.0.0.1", 0, api_key) as listener, models.loaded() as llm:
        (log := cache_dir() / "launch.log").parent.mkdir(parents=True, exist_ok=True)
        logging.basicConfig(
            filename=log, filemode="w", format="%(asctime)s %(message)s", force=True
        )
        access.LOG.setLevel(logging.INFO)
        say(f"{llm.info.description}, up to {llm.info.capacity} tokens. Its log is {log}.")
        with listening.in_background(
            listener, make_app(models, Traffic(SLOTS, QUEUE), api_key, ())
        ):
            yield listening.record(listener, llm, api_key)
