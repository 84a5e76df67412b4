"""OpenAI's Responses, which Codex speaks. Nothing is stored, so each request has all its input."""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field

from specchat.errors import PromptTooLongError
from specchat.server.bodies import AgentBody, ContentPart, Reasoning, ToolName, parts_of
from specchat.server.dialects.blocks import Block, BlockExchange
from specchat.server.dialects.exchange import Chunk, for_model
from specchat.server.models import ServedModel
from specchat.server.omissions import left_out
from specchat.server.parts import message_of, refuse_unread
from specchat.server.refusals import RefusalError
from specchat.tasks.task import ChatTask
from specchat.text.messages import Delta, Message, ToolCall, finished_calls

_STORED = ("previous_response_id", "conversation", "background")
_EVENTS = {"thinking": "reasoning_text", "answer": "output_text", "call": "function_call_arguments"}


class _Item(BaseModel):
    type: str = "message"
    role: Literal["user", "assistant", "system", "developer"] = "user"
    content: str | list[ContentPart] | None = None
    summary: list[ContentPart] | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    input: str | None = None
    output: str | list[ContentPart] | None = None


class _Tool(BaseModel):
    type: str
    name: ToolName | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None
    format: dict[str, Any] | None = None
    tools: "list[_Tool]" = []
    namespace: str | None = None

    @property
    def function(self) -> Chunk:
        """A custom tool takes free text, so it is offered as a function of one string."""
        function: Chunk = {"name": _joined(self.namespace, self.name)}
        function |= self.model_dump(include={"description", "parameters"}, exclude_none=True)
        if self.type == "custom":
            grammar = (self.format or {}).get("definition")
            text = {"type": "string"} | (
                {"description": f"It follows:\n{grammar}"} if grammar else {}
            )
            function["parameters"] = {"properties": {"input": text}, "required": ["input"]}
        return function


class _ToolChoice(BaseModel):
    type: Literal["function", "custom", "allowed_tools"]
    name: str = ""
    namespace: str | None = None
    mode: Literal["auto", "required"] = "required"
    tools: list[_Tool] = []

    @property
    def names(self) -> list[str]:
        """The first is empty unless the choice is of one tool."""
        listed = (tool.function["name"] for tool in _offered(self.tools))
        return [_joined(self.namespace, self.name), *listed]


class _Text(BaseModel):
    format: dict[str, Any] | None = None


class _Body(AgentBody):
    harmless: ClassVar[set[str]] = {*AgentBody.harmless, "client_metadata"}
    input: str | list[_Item]
    instructions: str | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    tools: list[_Tool] | None = None
    tool_choice: Literal["none", "auto", "required"] | _ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    reasoning: Reasoning | None = None
    text: _Text | None = None


def _joined(namespace: str | None, name: str | None) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name or ""


def _offered(tools: Sequence[_Tool], namespace: str | None = None) -> Iterator[_Tool]:
    """Those that a provider would run itself, such as web search, are left out."""
    for tool in tools:
        if tool.type == "namespace":
            yield from _offered(tool.tools, tool.name)
        elif tool.type in ("function", "custom") and tool.name:
            yield tool.model_copy(update={"namespace": namespace or tool.namespace})
        else:
            left_out(f"the tool {tool.name or tool.type}")


def _request(llm: ServedModel, body: _Body, tools: Sequence[_Tool]) -> ChatTask:
    for name in (name for name in _STORED if (body.model_extra or {}).get(name)):
        message = f"'{name}' is not supported, since nothing is stored. Send the whole input."
        raise RefusalError(400, message, name, "unsupported_parameter")
    shape, choice = (body.text and body.text.format) or {}, body.tool_choice or "auto"
    any_object = {"type": "object"} if shape.get("type") == "json_object" else None
    body.max_tokens, body.json_schema = body.max_output_tokens, shape.get("schema", any_object)
    items = [_Item(content=body.input)] if isinstance(body.input, str) else body.input
    messages = [Message("system", body.instructions)] if body.instructions else []
    for item in items:
        _add(messages, item)
    if items and isinstance(last := items[-1].content, list):
        refuse_unread(
            (part.type for part in last[-1:]), f"input.{len(items) - 1}.content", llm.sees
        )
    if not messages:
        raise RefusalError(400, "'input' is empty. Give a message.", "input")
    named = [] if isinstance(choice, str) else choice.names
    think = (body.reasoning and body.reasoning.level) or llm.settings.think
    return ChatTask(
        replace(body.over(llm.settings), think=think),
        *for_model(llm, messages),
        [{"type": "function", "function": tool.function} for tool in tools if choice != "none"],
        must_call=(choice if isinstance(choice, str) else choice.mode) == "required",
        allowed=[*filter(None, named)],
        parallel_calls=body.parallel_tool_calls is not False and not (named and named[0]),
    )


def _add(messages: list[Message], item: _Item) -> None:
    """A reply comes back as several items, which make one message."""
    if item.type in ("function_call_output", "custom_tool_call_output"):
        result = message_of("tool", parts_of(item.output))
        messages.append(replace(result, tool_call_id=item.call_id or ""))
    elif item.type == "message" and item.role != "assistant":
        messages.append(
            message_of(item.role.replace("developer", "system"), parts_of(item.content))
        )
    elif item.type in ("message", "reasoning", "function_call", "custom_tool_call"):
        goes_on = messages and messages[-1].role == "assistant"
        reply = messages.pop() if goes_on else Message("assistant", "")
        if item.type.endswith("call"):
            arguments = item.arguments if item.input is None else {"input": item.input}
            name = _joined(item.namespace, item.name)
            call = ToolCall.of({"id": item.call_id, "name": name, "arguments": arguments})
            reply = replace(reply, tool_calls=(*reply.tool_calls, call))
        elif item.type == "reasoning":
            reply = replace(reply, thinking=reply.thinking + _text(item.content or item.summary))
        else:
            reply = replace(reply, content=reply.content + _text(item.content))
        messages.append(reply)
    elif item.type == "item_reference":
        message = "An 'item_reference' is not supported, since nothing is stored. Set store: false."
        raise RefusalError(400, message, "input")
    else:
        left_out(f"an item of type {item.type}")


def _text(content: str | list[ContentPart] | None) -> str:
    return message_of("assistant", parts_of(content)).content


class ResponsesExchange(BlockExchange):
    label = "responses"

    def __init__(self, llm: ServedModel, data: bytes) -> None:
        self._body, self._numbers = _Body.parse(data), itertools.count()
        tools = [*_offered(self._body.tools or ())]
        self._tools = {tool.function["name"]: tool for tool in tools}
        self._asked, self._created = _request(llm, self._body, tools), int(time.time())
        try:
            super().__init__(llm, [self._asked], self._body.stream)
        except PromptTooLongError as error:
            if not self._body.stream:
                raise
            super().__init__(llm, [], stream=True)
            self.refusal = RefusalError.of(error)  # Codex compacts only if it is an event.

    def opening(self) -> list[Chunk | str]:
        return [self._event(name, response=self._head()) for name in ("created", "in_progress")]

    def keep_alive(self) -> Chunk | None:
        """Codex times its wait between events, and a comment is none."""
        return self._event("in_progress", response=self._head())

    def failure(self, refusal: RefusalError) -> Chunk:
        error = {"code": refusal.code or "server_error", "message": str(refusal)}
        return self._event("failed", response=self._head() | {"status": "failed", "error": error})

    def _opened(self, block: Block) -> list[Chunk]:
        item: Chunk = (
            self._item(block) | {"status": "in_progress"} | ({} if block.name else {"content": []})
        )
        added = self._event("output_item.added", output_index=block.index, item=item)
        return [added, *self._part("added", block)]

    def _added(self, block: Block, text: str) -> list[Chunk]:
        """A custom tool's text is known once its JSON string is whole."""
        is_custom = block.name and self._tools[block.name].type == "custom"
        return (
            [] if is_custom else [self._within(block, f"{_EVENTS[block.kind]}.delta", delta=text)]
        )

    def _closed(self, block: Block) -> list[Chunk]:
        item, kind = self._item(block), _EVENTS[block.kind]
        whole = (
            {"arguments": block.text, "name": item["name"]} if block.name else {"text": block.text}
        )
        events = []
        if "input" in item:
            kind, whole = "custom_tool_call_input", {"input": item["input"]}
            events.append(self._within(block, f"{kind}.delta", delta=item["input"]))
        return [
            *events,
            self._within(block, f"{kind}.done", **whole),
            *self._part("done", block),
            self._event("output_item.done", output_index=block.index, item=item),
        ]

    def _ended(self) -> list[Chunk]:
        record = self._record()
        return [self._event(record["status"], response=record)]

    def _record(self) -> Chunk:
        tally, output = self.tally, [*map(self._item, self._blocks)]
        spans = (span for round_ in tally.rounds for span in round_.spans)
        thought = sum(any(delta.kind == "thinking" for delta in span.deltas) for span in spans)
        usage = {
            "input_tokens": len(tally.request.prompt),
            "input_tokens_details": {"cached_tokens": self.tally.cached, "cache_write_tokens": 0},
            "output_tokens": len(tally.tokens),
            "output_tokens_details": {"reasoning_tokens": thought},
            "total_tokens": len(tally.request.prompt) + len(tally.tokens),
        }
        record = self._head() | {"status": "completed", "output": output, "usage": usage}
        if tally.finish_reason == "length":
            record |= {
                "status": "incomplete",
                "incomplete_details": {"reason": "max_output_tokens"},
            }
        return record

    def _head(self) -> Chunk:
        body = self._body.model_dump(exclude_none=True)
        return {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": self._created,
            "model": self.llm.public_name,
            "status": "in_progress",
            "output": [],
            "store": False,
            "parallel_tool_calls": self._asked.parallel_calls,
            "tool_choice": body.get("tool_choice", "auto"),
            "tools": [{"type": "function", **tool["function"]} for tool in self._asked.tools],
        }

    def _part(self, step: str, block: Block) -> list[Chunk]:
        parts = self._item(block).get("content", ())
        return [self._within(block, f"content_part.{step}", part=part) for part in parts]

    def _within(self, block: Block, kind: str, /, **fields: object) -> Chunk:
        place = {"item_id": self._item(block)["id"], "output_index": block.index}
        place |= {} if block.name else {"content_index": 0}
        place |= {"logprobs": []} if kind.startswith("output_text") else {}
        return self._event(kind, **place, **fields)

    def _event(self, kind: str, /, **fields: object) -> Chunk:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}

    def _item(self, block: Block) -> Chunk:
        item: Chunk = {"status": "incomplete" if block.is_cut else "completed"}
        if block.kind == "thinking":
            item |= {"type": "reasoning", "id": f"rs_{block.id}", "summary": []}
            return item | {"content": [{"type": "reasoning_text", "text": block.text}]}
        if block.kind == "answer":
            item |= {"type": "message", "id": f"msg_{block.id}", "role": "assistant"}
            said = {"type": "output_text", "text": block.text, "annotations": []}
            return item | {"content": [said]}
        tool = self._tools[block.name]
        call = item | {"id": f"fc_{block.id}", "call_id": f"call_{block.id}", "name": tool.name}
        call |= {"namespace": tool.namespace} if tool.namespace else {}
        if tool.type == "function":
            return call | {"type": "function_call", "arguments": block.text}
        written = finished_calls([Delta("call", block.name), Delta("arguments", block.text)])
        text = "".join(each.arguments["input"] for each in written)
        return call | {"type": "custom_tool_call", "input": text}
