"""`specchat worker`"""

import contextlib
import ipaddress

from specchat.api.machine import free_memory, start_worker
from specchat.reporting import size_text
from specchat.settings.options import Settings
from specchat.terminal.output import say


def worker(settings: Settings, host: str, port: int) -> None:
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
