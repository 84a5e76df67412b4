"""Ollama's `/api/chat` and `/api/generate`."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal

from pydantic import Field

from specchat.decoding.events import Round
from specchat.server.bodies import AgentBody, Effort, FunctionTool, MessageBody, Reasoning
from specchat.server.dialects.exchange import Chunk, Exchange, for_infill, for_model
from specchat.server.models import ServedModel
from specchat.server.parts import image_in, refuse_unread
from specchat.server.refusals import RefusalError
from specchat.settings.options import Settings
from specchat.tasks.task import ChatTask, CompletionTask, Task, TextTask
from specchat.text.messages import Delta, Message, finished_calls, joined_text, with_system


class _Options(AgentBody):
    num_predict: int | None = None

    def over(self, defaults: Settings) -> Settings:
        self.check("options.")
        self.seed = None if self.seed == -1 else self.seed
        self.max_tokens = self.num_predict if (self.num_predict or 0) > 0 else None
        return super().over(defaults)


class _Message(MessageBody):
    thinking: str | None = None
    images: list[str] | None = None
    tool_name: str | None = None

    @property
    def message(self) -> Message:
        images = tuple(map(image_in, self.images or ()))
        return replace(super().message, images=images, name=self.tool_name or self.name or "")


class _Body(AgentBody):
    harmless: ClassVar[set[str]] = {*AgentBody.harmless, "keep_alive"}
    options: _Options | None = None
    format: Literal["json", ""] | dict[str, Any] | None = None
    think: bool | Effort | None = None
    messages: list[_Message] | None = None
    tools: list[FunctionTool] | None = Field(None, max_length=1024)
    prompt: str | None = None
    suffix: str | None = None
    system: str | None = None
    raw: bool | None = None
    images: list[str] | None = None

    def over(self, defaults: Settings) -> Settings:
        options, think = self.options or _Options.model_validate({}), self.think
        if self.format:
            options.json_schema = {"type": "object"} if self.format == "json" else self.format
        level = Reasoning(effort=think) if isinstance(think, str) else Reasoning(enabled=think)
        return replace(options.over(defaults), think=level.level or defaults.think)


class OllamaExchange(Exchange):
    """With no message and no prompt, there is no reply: the model has only been loaded."""

    label, media_type = "ollama", "application/x-ndjson"

    def __init__(self, llm: ServedModel, data: bytes, is_chat: bool) -> None:
        body, self._is_chat = _Body.parse(data), is_chat
        self._name = json.loads(data)["model"]
        task = _chat(llm, body, data) if is_chat else _generation(llm, body)
        super().__init__(llm, [task] if task else [], body.stream is not False)

    def whole(self) -> Chunk:
        return self._record(self.tally.deltas) | self._ending()

    def chunks(self, index: int, round_: Round) -> list[Chunk | str]:
        """A call is sent whole, with the reply's end."""
        groups = [[d for d in round_.deltas if d.kind == kind] for kind in ("thinking", "answer")]
        if round_.finish_reason and finished_calls(deltas := self.tally.deltas):
            groups.append([delta for delta in deltas if delta.kind in ("call", "arguments")])
        chunks: list[Chunk | str] = [self._record(group) for group in groups if group]
        return [*chunks, self._record([]) | self._ending()] if round_.finish_reason else chunks

    def keep_alive(self) -> Chunk:
        return self._record([])

    def failure(self, refusal: RefusalError) -> Chunk:
        return {"error": str(refusal)}

    def framed(self, chunk: Chunk | str | None) -> str:
        return f"{json.dumps(chunk)}\n"

    def _record(self, deltas: list[Delta]) -> Chunk:
        record = {"model": self._name, "created_at": datetime.now(UTC).isoformat(), "done": False}
        text, thinking = joined_text(deltas, "answer"), joined_text(deltas, "thinking")
        more: Chunk = {"thinking": thinking} if thinking else {}
        if not self._is_chat:
            return record | {"response": text} | more
        if calls := finished_calls(deltas):
            more["tool_calls"] = [
                {"function": {"index": n, "name": call.name, "arguments": call.arguments}}
                for n, call in enumerate(calls)
            ]
        return record | {"message": {"role": "assistant", "content": text} | more}

    def _ending(self) -> Chunk:
        if not self.replies:
            return {"done": True, "done_reason": "load"}
        tally, first_s = self.tally, self.tally.ttft_s or 0
        return {
            "done": True,
            "done_reason": tally.finish_reason,
            "total_duration": round(1e9 * (first_s + tally.decode_s)),
            "prompt_eval_count": len(tally.request.prompt),
            "prompt_eval_duration": round(1e9 * first_s),
            "eval_count": len(tally.tokens),
            "eval_duration": round(1e9 * tally.decode_s),
        }


def _chat(llm: ServedModel, body: _Body, data: bytes) -> Task | None:
    if not body.messages:
        return None
    if (last := body.messages[-1]).images and last.role == "user":
        refuse_unread(["image"], f"messages.{len(body.messages) - 1}", llm.sees)
    for message in body.messages:
        message.check("messages.")
    messages = for_model(llm, [message.message for message in body.messages])
    return ChatTask(body.over(llm.settings), *messages, json.loads(data).get("tools") or ())


def _generation(llm: ServedModel, body: _Body) -> Task | None:
    settings, prompt = body.over(llm.settings), body.prompt or ""
    is_text = body.raw or not llm.tokenizer.chat_template
    if body.images:
        refuse_unread(["image"], "prompt", llm.sees and not (is_text or body.suffix))
    if body.suffix:
        return CompletionTask(for_infill(llm, settings), prompt, body.suffix)
    if not (prompt or body.images):
        return None
    if is_text:
        return TextTask(settings, prompt, is_rendered=True)
    asked = Message("user", prompt, images=tuple(map(image_in, body.images or ())))
    return ChatTask(settings, with_system(body.system, [asked]))
