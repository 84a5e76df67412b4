"""Logs a line for each request. It has figures and a refusal's reason, and none of the text."""

import contextlib
import json
import logging
import time
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from specchat.api.serving import Job
from specchat.text.visible import one_line

LOG = logging.getLogger("specchat.requests")
JOBS = "specchat.jobs"
"""The key under which a route leaves its jobs in the request's scope."""
_POLLED = ("/health", "/metrics")


@dataclass(frozen=True)
class AccessLog:
    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status, reason = time.perf_counter(), 500, ""

        async def watch(message: Message) -> None:
            nonlocal status, reason
            status = message.get("status", status)
            if status >= 400 and message.get("body"):
                with contextlib.suppress(ValueError):
                    reason = json.loads(message["body"])["error"]["message"]
            await send(message)

        try:
            await self.app(scope, receive, watch)
        finally:
            jobs: list[Job] = scope.get(JOBS, [])
            left = any(job.cancelled and not job.tally.finish_reason for job in jobs)
            parts = [scope["method"], scope["path"][:100], "cancelled" if left else str(status)]
            parts.append(f"in {time.perf_counter() - started:.2f} s")
            about = reason if reason and not left else _figures(jobs)
            level = logging.DEBUG if scope["path"] in _POLLED and status < 400 else logging.INFO
            LOG.log(level, "%s", one_line(" ".join(parts) + (about and f": {about}")))


def _figures(jobs: list[Job]) -> str:
    if not jobs:
        return ""
    first, written = jobs[0], sum(len(job.tally.tokens) for job in jobs)
    prompt = f"prompt {len(first.tally.request.prompt)} ({first.cached} cached)"
    rate = f" at {first.tally.tokens_per_s:.1f} tok/s" if first.tally.tokens_per_s else ""
    return f"{prompt}, reply {written}{rate}"
