"""OpenAI's chat completions and completions."""

import difflib
import json
import secrets
import time
from dataclasses import replace
from typing import Any

from specchat.decoding.events import Round
from specchat.server.bodies import ChatBody, CompletionBody
from specchat.server.dialects.choices import ChatChoice, TextChoice
from specchat.server.dialects.exchange import Exchange, for_infill, for_model, variations
from specchat.server.models import ServedModel
from specchat.server.parts import refuse_unread
from specchat.server.refusals import RefusalError
from specchat.settings.defaults import COMPLETION_LENGTH
from specchat.tasks.task import ChatTask, CompletionTask, Task, TextTask


class OpenAIExchange(Exchange):
    def __init__(self, llm: ServedModel, body: ChatBody | CompletionBody, task: Task) -> None:
        self._chat, self._warming = isinstance(body, ChatBody), body.warming
        self.label = "chat" if self._chat else "completion"
        self._with_usage = bool(body.stream_options and body.stream_options.include_usage)
        self._predicted = None
        if body.prediction:
            task = replace(task, predicted=body.prediction.text)
            llm.service.tokenize(task.settings, task.predicted)  # It refuses a huge one.
            self._predicted = llm.tokenizer.encode_inner(task.predicted)
        super().__init__(llm, variations(llm, body, task), body.stream)
        kind = ChatChoice if self._chat else TextChoice
        self._choices: list[ChatChoice | TextChoice] = [kind(llm.tokenizer) for _ in self.replies]
        self._with_logprobs, self._begun = task.logprobs is not None, set[int]()
        self._head = {
            "id": f"{'chatcmpl' if self._chat else 'cmpl'}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": llm.public_name,
        }

    def whole(self) -> dict[str, Any]:
        choices = []
        for index, (tally, choice) in enumerate(zip(self.tallies, self._choices, strict=True)):
            said = choice.whole([] if self._warming else tally.deltas, tally.finish_reason)
            found = [one for round_ in tally.rounds for one in round_.logprobs]
            logprobs = choice.logprobs(found) if self._with_logprobs else None
            choices.append(_choice(index, said, choice.finish_reason, logprobs))
        return self._record(choices) | {"usage": self._usage()}

    def chunks(self, index: int, round_: Round) -> list[dict[str, Any] | str]:
        choice, parts = self._choices[index], []
        if self._chat and index not in self._begun:
            parts.append(_choice(index, {"delta": {"role": "assistant", "content": ""}}))
        self._begun.add(index)
        for said in choice.parts(replace(round_, spans=()) if self._warming else round_):
            logprobs = choice.logprobs(round_.logprobs) if round_.logprobs else None
            parts.append(_choice(index, said, None, logprobs))
            round_ = replace(round_, logprobs=())
        if reason := choice.finish_reason:
            parts.append(_choice(index, {"delta": {}} if self._chat else {"text": ""}, reason))
        no_usage = {"usage": None} if self._with_usage else {}
        chunks: list[dict[str, Any] | str] = [self._record([part]) | no_usage for part in parts]
        if not all(each.finish_reason for each in self._choices):
            return chunks
        if self._with_usage:
            chunks.append(self._record([]) | {"usage": self._usage()})
        return [*chunks, "[DONE]"]

    def _record(self, choices: list[dict[str, Any]]) -> dict[str, Any]:
        kind = "chat.completion" + ".chunk" * self.stream if self._chat else "text_completion"
        return {**self._head, "object": kind, "choices": choices}

    def _usage(self) -> dict[str, Any]:
        prompt, tokens = len(self.tally.request.prompt), self.tally.tokens
        written = sum(len(tally.tokens) for tally in self.tallies)
        usage: dict[str, Any] = {
            "prompt_tokens": prompt,
            "completion_tokens": written,
            "total_tokens": prompt + written,
            "prompt_tokens_details": {"cached_tokens": self.tally.cached},
        }
        if self._predicted is not None:
            # What appeared in the reply, in order. Unlike what was drafted, load cannot change it.
            blocks = difflib.SequenceMatcher(None, self._predicted, tokens).get_matching_blocks()
            accepted = sum(block.size for block in blocks)
            usage["completion_tokens_details"] = {
                "accepted_prediction_tokens": accepted,
                "rejected_prediction_tokens": len(self._predicted) - accepted,
            }
        return usage


def chat_of(llm: ServedModel, data: bytes) -> tuple[ChatBody, ChatTask]:
    body = ChatBody.parse(data)
    body.max_tokens = body.max_completion_tokens or body.max_tokens
    if isinstance(parts := body.messages[-1].content, list) and body.messages[-1].role == "user":
        for index, part in enumerate(parts):
            field = f"messages.{len(body.messages) - 1}.content.{index}.type"
            refuse_unread([part.type], field, llm.sees)
    mode, allowed = body.tool_mode
    offered = {tool.function.name for tool in body.tools or ()}
    if {*allowed} - offered or (mode == "required" and not offered):
        message = "'tool_choice' asks for a tool that 'tools' does not have. Add it there."
        raise RefusalError(400, message, "tool_choice")
    return body, ChatTask(
        body.over(llm.settings),
        *for_model(llm, [each.message for each in body.messages]),
        # As they were sent, since some templates print them with their keys in that order.
        json.loads(data)["tools"] if body.tools and mode != "none" else (),
        must_call=mode == "required",
        allowed=allowed,
        parallel_calls=body.parallel_tool_calls is not False and not body.names_a_tool,
        variables=body.chat_template_kwargs or {},
        logprobs=(body.top_logprobs or 0) if body.logprobs else None,
    )


def chat_exchange(llm: ServedModel, data: bytes) -> OpenAIExchange:
    return OpenAIExchange(llm, *chat_of(llm, data))


def completion_exchange(llm: ServedModel, data: bytes) -> OpenAIExchange:
    body = CompletionBody.parse(data)
    body.max_tokens = body.max_tokens or llm.settings.max_tokens or COMPLETION_LENGTH
    logprobs = None if body.logprobs is False else body.logprobs
    exchange = OpenAIExchange(llm, body, replace(_continuation(llm, body), logprobs=logprobs))
    if exchange.tally.request.notices:
        size = llm.info.capacity
        message = f"'prompt' and 'suffix' do not fit the context of {size} tokens. Shorten them."
        raise RefusalError(400, message, "prompt", "context_length_exceeded")
    return exchange


def _continuation(llm: ServedModel, body: CompletionBody) -> Task:
    settings, prompt = body.over(llm.settings), body.prompt
    if not prompt or prompt == [""]:
        raise RefusalError(400, "'prompt' is empty. Give some text to continue.", "prompt")
    if not isinstance(text := prompt if isinstance(prompt, str) else prompt[0], str):
        ids, size = [int(token) for token in prompt], len(llm.tokenizer.pieces)
        if body.suffix or not 0 <= min(ids) <= max(ids) < size:
            message = f"A 'prompt' of tokens takes ids from 0 to {size - 1}, and no 'suffix'."
            raise RefusalError(400, message, "prompt")
        return TextTask(settings, ids)
    if not body.suffix:  # Editors write a model's markers themselves.
        return TextTask(settings, text, is_rendered=True)
    if settings.has_shape:
        message = "'suffix' cannot go with a 'response_format'. Leave one of them out."
        raise RefusalError(400, message, "suffix")
    return CompletionTask(for_infill(llm, settings), text, body.suffix)


def _choice(
    index: int, said: dict[str, Any], finish_reason: str | None = None, logprobs: object = None
) -> dict[str, Any]:
    return {"index": index, **said, "logprobs": logprobs, "finish_reason": finish_reason}
