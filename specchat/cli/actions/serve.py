"""`specchat serve`"""

from collections.abc import Sequence
from dataclasses import replace

from specchat.api.llm import LLM
from specchat.cli.actions.dashboard import dashboard
from specchat.server import listening
from specchat.settings.options import Settings
from specchat.terminal.output import TerminalReporter, log_to_stderr, say


def serve(
    settings: Settings,
    host: str,
    port: int,
    slots: int,
    queue: int,
    api_key: str | None,
    origins: Sequence[str],
    save: bool = True,
) -> None:
    log_to_stderr()
    loading = replace(settings.for_loading(slots), long_context=True)
    with (
        listening.open_port(host, port, api_key) as listener,
        LLM.open(settings, TerminalReporter(), loading) as llm,
    ):
        say(f"{llm.description}, {slots} slots, up to {llm.capacity} tokens a request")
        say(f"Listening on {listening.address(listener)}", "")
        llm.keep_prompts(save)
        scheduler = llm.scheduler
        scheduler.queue_limit = queue
        with dashboard(scheduler, settings.panel):
            allowed = [origin.rstrip("/") for origin in origins]
            listening.serve(listener, scheduler, settings, api_key, allowed)
