"""Decides who may call the server."""

import ipaddress
import secrets
from collections.abc import Collection
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from specchat.server.refusals import RefusalError


@dataclass(frozen=True)
class Guard:
    """A web page cannot know the key. With no key, it gives itself away by Origin or by Host."""

    app: ASGIApp
    api_key: str | None
    origins: Collection[str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope), scope["path"])
        await (refusal.response(scope["path"]) if refusal else self.app)(scope, receive, send)

    def _refusal(self, headers: Headers, path: str) -> RefusalError | None:
        if "origin" in headers and headers["origin"] not in self.origins:
            return RefusalError(403, "Web pages may not call this server. See --allow-origin.")
        if not self.api_key:
            if is_loopback(_host_name(headers.get("host", ""))):
                return None
            return RefusalError(403, "Call this server as localhost, or start it with --api-key.")
        scheme, _, key = headers.get("authorization", "").partition(" ")
        keys = (key * (scheme.lower() == "bearer"), headers.get("x-api-key", ""))
        right = [
            secrets.compare_digest(k.strip().encode("latin-1"), self.api_key.encode()) for k in keys
        ]
        if path == "/health" or any(right):
            return None
        message = "The API key is missing or wrong. Send it as: Authorization: Bearer KEY"
        return RefusalError(401, message, code="invalid_api_key")


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _host_name(header: str) -> str:
    name, colon, port = header.rpartition(":")
    return (name if colon and port.isdecimal() else header).removeprefix("[").removesuffix("]")
