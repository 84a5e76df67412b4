"""`specchat serve`"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from specchat.api.llm import LLM
from specchat.api.serving import Library, Served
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
    with listening.open_port(host, port, api_key) as listener, contextlib.ExitStack() as stack:
        served: Served
        if settings.model or settings.rpc:
            llm = stack.enter_context(LLM.open(settings, TerminalReporter(), loading))
            llm.keep_prompts(save)
            served = llm.scheduler
            served.queue_limit = queue
            _describe(llm)
        else:
            served = Library(settings, loading, TerminalReporter(), queue, save)
            stack.callback(served.shut_down)
            with served.borrow(None, may_download=True) as llm:
                _describe(llm)
            if others := served.names()[1:]:
                say(f"A request's model may also be {', '.join(others)}.")
        say(f"Listening on {listening.address(listener)}", "")
        with dashboard(served, settings.panel):
            allowed = [origin.rstrip("/") for origin in origins]
            listening.serve(listener, served, settings, api_key, allowed)


def _describe(llm: LLM) -> None:
    say(f"{llm.description}, {llm.scheduler.slots} slots, up to {llm.capacity} tokens a request")
