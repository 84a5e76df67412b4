"""`specchat serve`"""

import importlib.util
from dataclasses import replace
from typing import Annotated

import typer

from specchat.cli.options import Port, Saves, with_settings
from specchat.errors import missing_extra
from specchat.settings.options import CACHE, PAIR, SAMPLING, Settings
from specchat.terminal.output import TerminalReporter, log_to_stderr, say


@with_settings(PAIR, SAMPLING, CACHE, "panel")
def serve(
    settings: Settings,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Beyond loopback, it needs --api-key.")
    ] = "127.0.0.1",
    port: Port = 8012,
    slots: Annotated[
        int, typer.Option(metavar="N", min=1, max=64, help="Requests that are decoded at once.")
    ] = 4,
    queue: Annotated[
        int, typer.Option(metavar="N", min=0, help="Requests that may wait. Further ones get 429.")
    ] = 64,
    api_key: Annotated[
        str | None,
        typer.Option(metavar="KEY", envvar="SPECCHAT_API_KEY", help="Clients must send this key."),
    ] = None,
    origins: Annotated[
        list[str] | None,
        typer.Option(
            "--allow-origin", metavar="URL", help="Let this site's pages call. May be repeated."
        ),
    ] = None,
    save: Saves = True,
) -> None:
    needed = ("starlette", "uvicorn", "pydantic", "prometheus_client")
    if not all(map(importlib.util.find_spec, needed)):
        raise missing_extra("The server", "serve")
    from specchat.cli.dashboard import dashboard
    from specchat.server import listening
    from specchat.server.models import Models
    from specchat.server.traffic import Traffic

    log_to_stderr()
    models = Models(
        replace(settings, keeps="reply" if save else "memory"), slots, TerminalReporter()
    )
    with listening.open_port(host, port, api_key) as listener, models.loaded() as llm:
        say(f"{llm.info.description}, {slots} slots, up to {llm.info.capacity} tokens a request")
        if others := models.names()[1:]:
            say(f"A request's model may also be {', '.join(others)}.")
        say(f"Listening on {listening.address(listener)}", "")
        with dashboard(models, traffic := Traffic(slots, queue), settings.panel):
            allowed = [origin.rstrip("/") for origin in origins or ()]
            listening.serve(listener, models, traffic, api_key, allowed)
