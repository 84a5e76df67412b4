"""Anthropic's Messages, which Claude Code speaks."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel, Field

from specchat.server.bodies import AgentBody, Effort, Stops, ToolName
from specchat.server.dialects.blocks import Block, BlockExchange
from specchat.server.dialects.exchange import Chunk, for_model
from specchat.server.models import ServedModel
from specchat.server.omissions import left_out
from specchat.server.parts import Part, image_in, message_of, placeholder, refuse_unread
from specchat.server.refusals import RefusalError
from specchat.tasks.task import ChatTask
from specchat.text.messages import (
    DEFERRED,
    Message,
    Tool,
    ToolCall,
    finished_calls,
    whole_characters,
)

# Claude Code's first line has a stamp that changes with each request, so no prefix would be cached.
_STAMP = re.compile(r"\Ax-anthropic-billing-header:(?: *\w+=[^;\n]*;)*\s*")
_NO_TEXT = ("tool_result", "tool_use", "thinking", "redacted_thinking")


class _Part(BaseModel):
    type: str
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: "str | list[_Part] | dict[str, Any] | None" = None
    is_error: bool | None = None
    title: str | None = None
    source: str | dict[str, Any] | None = None
    tool_name: str = ""


class _Turn(BaseModel):
    role: Literal["user", "assistant", "system"]
    content: str | list[_Part]


class _Tool(BaseModel):
    name: ToolName
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    """Tools that run at Anthropic have none, and are left out."""
    defer_loading: bool | None = None


class _ToolChoice(BaseModel):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class _Thinking(BaseModel):
    type: str


class _Output(BaseModel):
    effort: Effort | None = None
    format: dict[str, Any] | None = None


class _Body(AgentBody):
    messages: list[_Turn] = Field(min_length=1)
    system: str | list[_Part] | None = None
    tools: list[_Tool] | None = None
    tool_choice: _ToolChoice | None = None
    stop_sequences: Stops | None = None
    thinking: _Thinking | None = None
    output_config: _Output | None = None


def messages_request(llm: ServedModel, body: _Body) -> ChatTask:
    """Thinking is off unless it is asked for, here or by the server's `--think`."""
    output, choice = body.output_config or _Output(), body.tool_choice or _ToolChoice()
    body.stop, body.json_schema = body.stop_sequences, (output.format or {}).get("schema")
    think = llm.settings.think or "off"
    if body.thinking:
        think = "off" if body.thinking.type == "disabled" else output.effort or "on"
    parts = [_Part(type="text", text=body.system)] if isinstance(body.system, str) else body.system
    system = "\n\n".join(filter(None, (_STAMP.sub("", part.text) for part in parts or ())))
    messages = [Message("system", system)] if system else []
    tools = {
        tool.name: _offered(tool) for tool in body.tools or () if tool.input_schema is not None
    }
    for name in (tool.name for tool in body.tools or () if tool.name not in tools):
        left_out(f"the tool {name}")
    if isinstance(last := body.messages[-1].content, list):
        refuse_unread(
            (part.type for part in last[-1:]),
            f"messages.{len(body.messages) - 1}.content",
            llm.sees,
        )
    messages += [message for turn in body.messages for message in _messages(turn, tools)]
    return ChatTask(
        replace(body.over(llm.settings), think=think),
        *for_model(llm, messages),
        [*tools.values()] * (choice.type != "none"),
        must_call=choice.type in ("any", "tool"),
        allowed=[choice.name] * (choice.type == "tool"),
        parallel_calls=not (choice.disable_parallel_tool_use or choice.type == "tool"),
    )


def count_tokens(llm: ServedModel, data: bytes) -> Chunk:
    return {"input_tokens": llm.service.render(messages_request(llm, _Body.parse(data))).tokens}


def _offered(tool: _Tool) -> Tool:
    function = {
        "name": tool.name,
        "description": tool.description or "",
        "parameters": tool.input_schema,
    }
    return {"type": "function", "function": function} | (
        {DEFERRED: True} if tool.defer_loading else {}
    )


def _messages(turn: _Turn, tools: Mapping[str, Tool]) -> Iterator[Message]:
    """A user's turn holds the results of the calls before it."""
    parts = (
        [_Part(type="text", text=turn.content)] if isinstance(turn.content, str) else turn.content
    )
    results = [part for part in parts if part.type == "tool_result"]
    for part in results:
        result = message_of("tool", _parts(part.content, tools))
        text = "Error: " * bool(part.is_error) + result.content
        yield replace(result, content=text, tool_call_id=part.tool_use_id)
    said = message_of(turn.role, _parts([p for p in parts if p.type not in _NO_TEXT], tools))
    if said.content or not results:
        calls = [
            ToolCall.of({"id": p.id, "name": p.name, "arguments": p.input})
            for p in parts
            if p.type == "tool_use"
        ]
        yield replace(said, thinking="".join(part.thinking for part in parts), tool_calls=calls)


def _parts(
    content: str | list[_Part] | dict[str, Any] | None, tools: Mapping[str, Tool]
) -> Iterator[Part]:
    """A deferred tool is described where it is found, so that the prompt's start stays."""
    if not isinstance(content, list):
        yield json.dumps(content) if isinstance(content, dict) else content or ""
        return
    for part in content:
        source = part.source if isinstance(part.source, dict) else {}
        if part.type == "text":
            yield part.text
        elif part.type == "image":
            yield image_in(source.get("data"))
        elif part.type == "tool_reference":
            found = tools.get(part.tool_name, {"function": {"name": part.tool_name}})
            yield f"You can now call: {json.dumps(found['function'], ensure_ascii=False)}"
        elif part.type == "search_result":
            yield from (f"{part.title} ({part.source})", *_parts(part.content, tools))
        elif part.type == "document" and source.get("type") == "text":
            yield from (*filter(None, [part.title]), str(source.get("data")))
        else:
            yield placeholder(part.type)


class MessagesExchange(BlockExchange):
    label = "messages"

    def __init__(self, llm: ServedModel, data: bytes) -> None:
        body = _Body.parse(data)
        super().__init__(llm, [messages_request(llm, body)], body.stream)

    def opening(self) -> list[Chunk | str]:
        return [{"type": "message_start", "message": self._head(self._usage(0))}]

    def keep_alive(self) -> Chunk | None:
        return {"type": "ping"}

    def failure(self, refusal: RefusalError) -> Chunk:
        return refusal.anthropic_body()

    def _opened(self, block: Block) -> list[Chunk]:
        start = {"type": "content_block_start", "index": block.index}
        return [start | {"content_block": _worded(block)}]

    def _added(self, block: Block, text: str) -> list[Chunk]:
        delta = {
            "thinking": {"type": "thinking_delta", "thinking": text},
            "answer": {"type": "text_delta", "text": text},
            "call": {"type": "input_json_delta", "partial_json": text},
        }
        return [{"type": "content_block_delta", "index": block.index, "delta": delta[block.kind]}]

    def _closed(self, block: Block) -> list[Chunk]:
        return [{"type": "content_block_stop", "index": block.index}]

    def _ended(self) -> list[Chunk]:
        usage = self._usage(len(self.tally.tokens))
        last = {"type": "message_delta", "delta": self._stop(), "usage": usage}
        return [last, {"type": "message_stop"}]

    def _record(self) -> Chunk:
        calls = [block for block in self._blocks if block.kind == "call"]
        unfinished = calls[len(finished_calls(self.tally.deltas)) :]
        content = [_worded(block) for block in self._blocks if block not in unfinished]
        head = self._head(self._usage(len(self.tally.tokens)))
        return head | {"content": content} | self._stop()

    def _head(self, usage: Chunk) -> Chunk:
        named = {"id": f"msg_{self._id}", "type": "message", "model": self.llm.public_name}
        unknown: Chunk = {"content": [], "stop_reason": None, "stop_sequence": None}
        return {**named, "role": "assistant", **unknown, "usage": usage}

    def _stop(self) -> Chunk:
        stop, reason = self.tally.rounds[-1].stop_string, "end_turn"
        if self.tally.finish_reason == "length":
            reason = "max_tokens"
        elif any(block.kind == "call" for block in self._blocks):
            reason = "tool_use"
        return {"stop_reason": "stop_sequence" if stop else reason, "stop_sequence": stop}

    def _usage(self, written: int) -> Chunk:
        """Its input counts only what was not cached."""
        return {
            "input_tokens": len(self.tally.request.prompt) - self.tally.cached,
            "cache_read_input_tokens": self.tally.cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": written,
        }


def _worded(block: Block) -> Chunk:
    if block.kind == "call":
        arguments = json.loads(whole_characters(block.text or "{}"))
        return {
            "type": "tool_use",
            "id": f"toolu_{block.id}",
            "name": block.name,
            "input": arguments,
        }
    if block.kind == "thinking":
        return {"type": "thinking", "thinking": block.text, "signature": ""}
    return {"type": "text", "text": block.text}
