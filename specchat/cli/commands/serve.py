"""`specchat serve`"""

from dataclasses import replace
from typing import Annotated, TypeAlias

import typer

from specchat.cli.options import Port, Saves, with_settings
from specchat.settings.options import CACHE, PAIR, SAMPLING, Settings
from specchat.terminal.output import TerminalReporter, log_to_stderr, say

SLOTS, QUEUE = 4, 64
ApiKey: TypeAlias = Annotated[
    str | None,
    typer.Option(metavar="KEY", envvar="SPECCHAT_API_KEY", help="Clients must send this key."),
]


@with_settings(PAIR, SAMPLING, CACHE, "panel")
def serve(
    settings: Settings,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Beyond loopback, it needs --api-key.")
    ] = "127.0.0.1",
    port: Port = 8012,
    slots: Annotated[
        int, typer.Option(metavar="N", min=1, max=64, help="Requests that are decoded at once.")
    ] = SLOTS,
    queue: Annotated[
        int, typer.Option(metavar="N", min=0, help="Requests that may wait. Further ones get 429.")
    ] = QUEUE,
    api_key: ApiKey = None,
    origins: Annotated[
        list[str] | None,
        typer.Option(
            "--allow-origin", metavar="URL", help="Let this site's pages call. May be repeated."
        ),
    ] = None,
    save: Saves = True,
    embed: Annotated[
        str | None, typer.Option(metavar="NAME", help="Serve this GGUF embedding model too.")
    ] = None,
) -> None:
    from specchat.cli.dashboard import dashboard
    from specchat.server import listening
    from specchat.server.app import make_app
    from specchat.server.models import Models
    from specchat.server.traffic import Traffic
    from specchat.storage.servers import announced

    log_to_stderr()
    models = Models(
        replace(settings, keeps="reply" if save else "memory"), slots, TerminalReporter(), embed
    )
    with listening.open_port(host, port, api_key) as listener, models.loaded() as llm:
        say(
            f"{llm.info.description}, {llm.slots} slots, up to {llm.info.capacity} tokens a request"
        )
        if models.embedding:
            say(f"Embeddings come from {models.embedding.name}.")
        if others := models.names()[1:]:
            say(f"A request's model may also be {', '.join(others)}.")
        traffic, allowed = Traffic(slots, queue), [origin.rstrip("/") for origin in origins or ()]
        with announced(server := listening.record(listener, llm, api_key)):
            say(f"Listening on {server.url}", "")
            with dashboard(models, traffic, settings.panel):
                listening.serve(listener, make_app(models, traffic, api_key, allowed), traffic)
