"""`specchat worker`"""

import contextlib
import ipaddress
from typing import Annotated

import typer

from specchat.cli.options import Port, with_settings
from specchat.machine import free_memory
from specchat.reporting import size_text
from specchat.runtime.worker import start_worker
from specchat.settings.options import Settings
from specchat.terminal.output import say


@with_settings("device", "threads")
def worker(
    settings: Settings,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Anyone who reaches it can take it over.")
    ] = "127.0.0.1",
    port: Port = 50052,
) -> None:
    running = start_worker(host, port, settings.device, settings.threads)
    if not ipaddress.ip_address(running.host).is_loopback:
        say(
            "Warning: a worker has no authentication. Anyone who can reach this port can read "
            "the prompts and run code as you. Prefer the default --host, and an SSH tunnel.",
            "yellow",
        )
    say(f"Offering {running.setup}, and {size_text(free_memory())} of memory")
    say(f"Listening on {running.host}:{running.port}", "")
    with contextlib.suppress(KeyboardInterrupt):
        running.ended.result()
