"""Errors as OpenAI's clients expect them."""

import logging
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from specchat.errors import (
    PromptTooLongError,
    QueueFullError,
    UserError,
    WorkerLostError,
    explained,
    first_line,
)

_log = logging.getLogger(__name__)
_KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class RefusalError(Exception):
    def __init__(
        self, status: int, message: str, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    @classmethod
    def of(cls, error: Exception, running: bool = False) -> "RefusalError":
        """A failure once the request is `running` is the server's, and before that the client's."""
        if isinstance(error, RefusalError):
            return error
        if isinstance(error, QueueFullError):
            return cls(429, str(error), code="queue_full")
        if isinstance(error, PromptTooLongError):
            return cls(400, str(error), code="context_length_exceeded")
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

    def response(self) -> JSONResponse:
        headers = {429: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}}
        return JSONResponse(self.body(), self.status, headers.get(self.status))
