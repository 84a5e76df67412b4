"""Logs a line for each request. It has figures and a refusal's reason, and none of the text."""

import contextlib
import json
import logging
import time
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from specchat.server.dialects.exchange import Exchange
from specchat.server.omissions import LEFT_OUT
from specchat.text.visible import one_line

LOG = logging.getLogger("specchat.requests")
EXCHANGE = "specchat.exchange"
"""The key under which a route leaves its exchange in the request's scope."""
_POLLED = ("/health", "/metrics")


@dataclass(frozen=True)
class AccessLog:
    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status, reason = time.perf_counter(), 500, ""
        LEFT_OUT.set(left_out := dict[str, None]())

        async def watch(message: Message) -> None:
            nonlocal status, reason
            status = message.get("status", status)
            if status >= 400 and message.get("body"):
                with contextlib.suppress(ValueError):
                    error = json.loads(message["body"])["error"]
                    reason = error if isinstance(error, str) else error["message"]
            await send(message)

        try:
            await self.app(scope, receive, watch)
        finally:
            exchange: Exchange | None = scope.get(EXCHANGE)
            left = exchange and exchange.has_left
            parts = [scope["method"], scope["path"][:100], "cancelled" if left else str(status)]
            parts.append(f"in {time.perf_counter() - started:.2f} s")
            about = reason if reason and not left else _figures(exchange) if exchange else ""
            about += f"; left out: {', '.join(left_out)}" * bool(left_out)
            level = logging.DEBUG if scope["path"] in _POLLED and status < 400 else logging.INFO
            LOG.log(level, "%s", one_line(" ".join(parts) + (about and f": {about}")))


def _figures(exchange: Exchange) -> str:
    first, written = exchange.tally, sum(len(tally.tokens) for tally in exchange.tallies)
    prompt = f"prompt {len(first.request.prompt)} ({first.cached} cached)"
    rate = f" at {first.tokens_per_s:.1f} tok/s" if first.tokens_per_s else ""
    return f"{prompt}, reply {written}{rate}"
