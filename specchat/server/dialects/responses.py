"""OpenAI's Responses, which Codex speaks. Nothing is stored, so each request has all its input."""

import itertools
import time
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel, Field

from specchat.errors import PromptTooLongError
from specchat.server.bodies import NO_IMAGE, AgentBody, Reasoning, ToolName, refuse_images
from specchat.server.dialects.blocks import Block, BlockExchange
from specchat.server.dialects.exchange import Chunk
from specchat.server.models import ServedModel
from specchat.server.refusals import RefusalError
from specchat.tasks.task import ChatTask
from specchat.text.messages import Message, ToolCall

_STORED = ("previous_response_id", "conversation", "background")
_EVENTS = {"thinking": "reasoning_text", "answer": "output_text", "call": "function_call_arguments"}


class _Part(BaseModel):
    type: str
    text: str | None = None


class _Item(BaseModel):
    type: str = "message"
    role: Literal["user", "assistant", "system", "developer"] = "user"
    content: str | list[_Part] | None = None
    summary: list[_Part] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    output: str | list[_Part] | None = None


class _Tool(BaseModel):
    type: str
    """Only functions are offered to the model."""
    name: ToolName | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _ToolChoice(BaseModel):
    type: Literal["function", "allowed_tools"]
    name: str = ""
    mode: Literal["auto", "required"] = "required"
    tools: list[_Tool] = []


class _Text(BaseModel):
    format: dict[str, Any] | None = None


class _Body(AgentBody):
    input: str | list[_Item]
    instructions: str | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    tools: list[_Tool] | None = None
    tool_choice: Literal["none", "auto", "required"] | _ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    reasoning: Reasoning | None = None
    text: _Text | None = None


def _request(llm: ServedModel, body: _Body) -> ChatTask:
    for name in (name for name in _STORED if (body.model_extra or {}).get(name)):
        message = f"'{name}' is not supported, since nothing is stored. Send the whole input."
        raise RefusalError(400, message, name, "unsupported_parameter")
    shape, choice = (body.text and body.text.format) or {}, body.tool_choice or "auto"
    any_object = {"type": "object"} if shape.get("type") == "json_object" else None
    body.max_tokens, body.json_schema = body.max_output_tokens, shape.get("schema", any_object)
    items = [_Item(content=body.input)] if isinstance(body.input, str) else body.input
    messages = [Message("system", body.instructions)] if body.instructions else []
    for index, item in enumerate(items):
        _add(messages, item, f"input.{index}.content")
    if not messages:
        raise RefusalError(400, "'input' is empty. Give a message.", "input")
    functions = [
        t for t in body.tools or () if t.type == "function" and t.name and choice != "none"
    ]
    named = [] if isinstance(choice, str) else [choice.name, *(t.name for t in choice.tools)]
    think = (body.reasoning and body.reasoning.level) or llm.settings.think
    return ChatTask(
        replace(body.over(llm.settings), think=think),
        messages,
        tools=[
            {"type": "function", "function": tool.model_dump(exclude={"type"}, exclude_none=True)}
            for tool in functions
        ],
        must_call=(choice if isinstance(choice, str) else choice.mode) == "required",
        allowed=[*filter(None, named)],
        parallel_calls=body.parallel_tool_calls is not False and not (named and named[0]),
    )


def _add(messages: list[Message], item: _Item, field: str) -> None:
    """A reply comes back as several items, which make one message."""
    if item.type == "function_call_output":
        messages.append(Message("tool", _text(item.output), tool_call_id=item.call_id or ""))
    elif item.type == "message" and item.role != "assistant":
        refuse_images((p.type for p in item.content or () if isinstance(p, _Part)), field)
        messages.append(Message(item.role.replace("developer", "system"), _text(item.content)))
    elif item.type in ("message", "reasoning", "function_call"):
        goes_on = messages and messages[-1].role == "assistant"
        reply = messages.pop() if goes_on else Message("assistant", "")
        if item.type == "function_call":
            call = ToolCall.of(
                {"id": item.call_id, "name": item.name or "", "arguments": item.arguments}
            )
            reply = replace(reply, tool_calls=(*reply.tool_calls, call))
        elif item.type == "reasoning":
            reply = replace(reply, thinking=reply.thinking + _text(item.content or item.summary))
        else:
            reply = replace(reply, content=reply.content + _text(item.content))
        messages.append(reply)
    elif item.type == "item_reference":
        message = "An 'item_reference' is not supported, since nothing is stored. Set store: false."
        raise RefusalError(400, message, "input")


def _text(content: str | list[_Part] | None) -> str:
    if not isinstance(content, list):
        return content or ""
    return "\n".join(NO_IMAGE if "image" in part.type else part.text or "" for part in content)


class ResponsesExchange(BlockExchange):
    label = "responses"

    def __init__(self, llm: ServedModel, data: bytes) -> None:
        self._body, self._numbers = _Body.parse(data), itertools.count()
        self._asked, self._created = _request(llm, self._body), int(time.time())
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
            _item(block) | {"status": "in_progress"} | ({} if block.name else {"content": []})
        )
        added = self._event("output_item.added", output_index=block.index, item=item)
        return [added, *self._part("added", block)]

    def _added(self, block: Block, text: str) -> Chunk:
        return self._within(block, f"{_EVENTS[block.kind]}.delta", delta=text)

    def _closed(self, block: Block) -> list[Chunk]:
        whole = (
            {"arguments": block.text, "name": block.name} if block.name else {"text": block.text}
        )
        return [
            self._within(block, f"{_EVENTS[block.kind]}.done", **whole),
            *self._part("done", block),
            self._event("output_item.done", output_index=block.index, item=_item(block)),
        ]

    def _ended(self) -> list[Chunk]:
        record = self._record()
        return [self._event(record["status"], response=record)]

    def _record(self) -> Chunk:
        tally, output = self.tally, [*map(_item, self._blocks)]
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
            for last in output[-1:]:
                last["status"] = "incomplete"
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
        parts = _item(block).get("content", ())
        return [self._within(block, f"content_part.{step}", part=part) for part in parts]

    def _within(self, block: Block, kind: str, /, **fields: object) -> Chunk:
        place = {"item_id": _item(block)["id"], "output_index": block.index}
        place |= {} if block.name else {"content_index": 0}
        place |= {"logprobs": []} if kind.startswith("output_text") else {}
        return self._event(kind, **place, **fields)

    def _event(self, kind: str, /, **fields: object) -> Chunk:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}


def _item(block: Block) -> Chunk:
    if block.kind == "call":
        call = {"call_id": f"call_{block.id}", "name": block.name, "arguments": block.text}
        return {"type": "function_call", "id": f"fc_{block.id}", "status": "completed", **call}
    if block.kind == "thinking":
        content = [{"type": "reasoning_text", "text": block.text}]
        return {"type": "reasoning", "id": f"rs_{block.id}", "summary": [], "content": content}
    said = {"content": [{"type": "output_text", "text": block.text, "annotations": []}]}
    named = {"type": "message", "id": f"msg_{block.id}", "role": "assistant"}
    return named | {"status": "completed"} | said
