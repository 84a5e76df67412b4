"""Turns a chat request's messages and tools into what the tasks take."""

import contextlib
import json
from typing import Any

from specchat.server.access import LOG
from specchat.server.bodies import ChatBody, MessageBody
from specchat.server.refusals import RefusalError
from specchat.tasks.tools.forms import Form
from specchat.tasks.tools.offer import ToolOffer
from specchat.text.schemas import enforceable
from specchat.text.template import DetailedMessage, Message


def messages_of(body: ChatBody) -> tuple[list[Message], str]:
    """The messages, and the text of a last one from the assistant, which is to be continued."""
    *earlier, last = body.messages
    continued = bool(earlier) and last.role == "assistant" and not last.tool_calls
    names = {call.id: call.function.name for m in earlier for call in m.tool_calls or ()}
    given = earlier if continued else body.messages
    return [_message(message, names) for message in given], last.text if continued else ""


def tools_of(body: ChatBody, form: Form) -> ToolOffer | None:
    choice = body.tool_choice or "auto"
    tools: list[dict[str, Any]] = [
        {
            "name": tool.function.name,
            "description": tool.function.description or "",
            "parameters": {"type": "object"} | (tool.function.parameters or _NO_PARAMETERS),
        }
        for tool in body.tools or ()
    ]
    if choice == "none" or (choice == "auto" and not tools):
        return None
    only = None if isinstance(choice, str) else choice.function.name
    if not any(only in (None, tool["name"]) for tool in tools):
        message = "'tool_choice' asks for a tool that 'tools' does not have. Add it there."
        raise RefusalError(400, message, "tool_choice")
    parallel = body.parallel_tool_calls is not False and only is None
    schemas = {t["name"]: _enforced(t) for t in tools if only in (None, t["name"])}
    return ToolOffer(form, tools, schemas, choice != "auto", parallel)


def _enforced(tool: dict[str, Any]) -> dict[str, Any]:
    """A client cannot mend its tools' schemas, so one keyword must not cost it the request."""
    schema, dropped = enforceable(tool["parameters"], f"The tool '{tool['name']}'")
    if dropped:
        LOG.warning("Not enforced for the tool %s: %s", tool["name"], ", ".join(dropped))
    return schema


_NO_PARAMETERS: dict[str, Any] = {"properties": {}, "additionalProperties": False}


def _message(message: MessageBody, names: dict[str, str]) -> Message:
    role, details = message.role.replace("developer", "system"), dict[str, Any]()
    if role == "tool":
        call_id = message.tool_call_id or ""
        details = {"tool_call_id": call_id, "name": message.name or names.get(call_id, "tool")}
    elif message.tool_calls:
        details["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {
                    "name": call.function.name,
                    "arguments": _parsed(call.function.arguments),
                },
            }
            for call in message.tool_calls
        ]
        if message.reasoning_content:  # Templates keep it between calls. gpt-oss's has its own key.
            details["reasoning_content"] = message.reasoning_content
            details |= {} if message.text else {"thinking": message.reasoning_content}
    return DetailedMessage(role, message.text, details) if details else Message(role, message.text)


def _parsed(arguments: str | dict[str, Any]) -> dict[str, Any]:
    """Clients send JSON text, and templates expect an object."""
    if isinstance(arguments, dict):
        return arguments
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(arguments.strip() or "{}"), dict):
            return parsed
    return {"arguments": arguments}
