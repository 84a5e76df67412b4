"""Collects what a request has sent that the model does not get, for its line in the log."""

from contextvars import ContextVar

LEFT_OUT: ContextVar[dict[str, None] | None] = ContextVar("left out", default=None)
"""Each request has its own, in order."""
_MOST = 20


def left_out(what: str) -> None:
    if (noted := LEFT_OUT.get()) is not None and len(noted) < _MOST:
        noted[what[:100]] = None
