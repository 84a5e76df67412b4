"""Starts the MCP servers of an `mcpServers` file, and offers their tools as functions."""

import base64
import contextlib
import json
import logging
import os
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import anyio.abc
import httpx2
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from pydantic import BaseModel, Field, ValidationError

from specchat.api.tools import Function
from specchat.errors import UserError, first_line
from specchat.storage.files import read_file
from specchat.terminal.output import complain
from specchat.text.messages import Message


class _Entry(BaseModel):
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str = ""
    headers: dict[str, str] = {}
    disabled: bool = False
    timeout: float = Field(60, gt=0)
    """Seconds for its start, and for each call."""


class _File(BaseModel):
    servers: dict[str, _Entry] = Field(alias="mcpServers")


@contextlib.contextmanager
def mcp_functions(path: Path) -> Iterator[list[Function]]:
    """A server that does not start costs one line. All are stopped when the block ends."""
    entries, functions = _entries(path), dict[str, Function]()
    logging.getLogger().addHandler(logging.NullHandler())  # Or the SDK's tracebacks would show.
    with start_blocking_portal() as portal:
        try:
            for server, entry in entries.items():
                try:
                    client, tools = portal.start_task(_keep, entry)[1]
                except Exception as error:
                    complain(
                        f"The MCP server {server} did not start: {_cause(error)}. Check {path}."
                    )
                    continue
                for tool in tools:
                    name = f"{server}_{tool.name}" if tool.name in functions else tool.name
                    name, run = (
                        re.sub(r"[^\w.-]", "_", name),
                        partial(_call, portal, client, tool.name),
                    )
                    functions[name] = Function(name, tool.description or "", tool.input_schema, run)
            yield [*functions.values()]
        finally:
            portal.call(portal.stop, True)


def _entries(path: Path) -> dict[str, _Entry]:
    try:
        found = _File.model_validate_json(read_file(path).text).servers
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "it"
        raise UserError(
            f"{path}: {where} is wrong: {problem['msg']}. "
            'Write {"mcpServers": {"NAME": {"command": "PROGRAM", "args": []}}}.'
        ) from None
    return {name: entry for name, entry in found.items() if not entry.disabled}


async def _keep(entry: _Entry, *, task_status: anyio.abc.TaskStatus[Any]) -> None:
    """It gives the client and its tools, and then holds the connection until it is cancelled."""
    with anyio.fail_after(entry.timeout) as starting:
        async with Client(_transport(entry), read_timeout_seconds=entry.timeout) as client:
            tools = [*(page := await client.list_tools()).tools]
            while page.next_cursor:
                tools += (page := await client.list_tools(cursor=page.next_cursor)).tools
            starting.deadline = float("inf")
            task_status.started((client, tools))
            await anyio.sleep_forever()


@contextlib.asynccontextmanager
async def _transport(entry: _Entry) -> AsyncIterator[Any]:
    if entry.url:
        async with (
            httpx2.AsyncClient(headers=entry.headers, timeout=entry.timeout) as http,
            streamable_http_client(entry.url, http_client=http) as streams,
        ):
            yield streams
    else:
        program = StdioServerParameters(
            **entry.model_dump(include={"command", "args", "env", "cwd"})
        )
        with open(os.devnull, "w") as errors:  # They would write over the chat.
            async with stdio_client(program, errors) as streams:
                yield streams


def _call(
    portal: BlockingPortal, client: Client, name: str, arguments: Mapping[str, Any]
) -> Message:
    call = portal.start_task_soon(client.call_tool, name, dict(arguments))
    try:
        result = call.result()
    except Exception as error:
        raise UserError(f"The MCP server of {name} failed: {_cause(error)}.") from None
    finally:
        call.cancel()  # After Ctrl-C.
    images = [part.data for part in result.content if isinstance(part, types.ImageContent)]
    texts = [_text(part) for part in result.content if not isinstance(part, types.ImageContent)]
    if not result.content and result.structured_content is not None:
        texts = [json.dumps(result.structured_content, ensure_ascii=False)]
    text = "Error: " * result.is_error + "\n".join(texts)
    return Message("tool", text, images=tuple(map(base64.b64decode, images)))


def _text(part: types.ContentBlock) -> str:
    inner = getattr(part, "resource", part)
    return str(getattr(inner, "text", None) or getattr(inner, "uri", f"[{part.type}]"))


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return "it did not answer in time" if isinstance(error, TimeoutError) else first_line(error)
