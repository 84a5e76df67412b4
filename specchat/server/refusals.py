"""Errors as each protocol's clients expect them."""

import logging
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from specchat.errors import PromptTooLongError, UserError, WorkerLostError, explained, first_line

_log = logging.getLogger(__name__)
_KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def is_ollamas(path: str) -> bool:
    return path.startswith("/api/")


class RefusalError(Exception):
    def __init__(
        self, status: int, message: str, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code
        self.for_anthropic = message

    @classmethod
    def of(cls, error: Exception, running: bool = False) -> "RefusalError":
        """A failure once the request is `running` is the server's, and before that the client's."""
        if isinstance(error, RefusalError):
            return error
        if isinstance(error, PromptTooLongError):
            # Clients know by these words that they should shorten the conversation.
            message = f"This model's maximum context length is {error.capacity} tokens. {error}"
            refusal = cls(400, message, code="context_length_exceeded")
            refusal.for_anthropic = (
                f"prompt is too long: {error.tokens} tokens > {error.capacity - 1} maximum"
            )
            return refusal
        if isinstance(error, UserError) and not running:
            return cls(400, str(error))
        if not isinstance(error, ClientDisconnect | WorkerLostError):
            _log.error("A request failed: %s", explained(error), exc_info=error)
        if isinstance(error, UserError):
            return cls(500, str(error))
        return cls(500, f"The request failed: {first_line(error)}.")

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        details = {"type": _KINDS.get(self.status, kind), "param": self.param, "code": self.code}
        return {"error": {"message": str(self), **details}}

    def anthropic_body(self) -> dict[str, Any]:
        kinds = {**_KINDS, 404: "not_found_error", 413: "request_too_large", 500: "api_error"}
        kind = kinds.get(self.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": self.for_anthropic}}

    def response(self, path: str = "") -> JSONResponse:
        """In the shape that a client of this path expects."""
        headers = {429: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}}
        body = self.anthropic_body() if path.startswith("/v1/messages") else self.body()
        body = {"error": str(self)} if is_ollamas(path) else body
        return JSONResponse(body, self.status, headers.get(self.status))
