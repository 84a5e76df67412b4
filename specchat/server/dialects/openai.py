"""OpenAI's chat completions and completions."""

import difflib
import json
import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any

from specchat.api.events import Request, Round
from specchat.api.llm import LLM, ChatRequest
from specchat.api.serving import Job, variations
from specchat.server.bodies import Body, ChatBody, CompletionBody
from specchat.server.dialects.choices import ChatChoice, TextChoice
from specchat.server.dialects.exchange import Exchange, check_size, infill
from specchat.server.refusals import RefusalError
from specchat.settings.defaults import COMPLETION_LENGTH
from specchat.text.tokenizer import Tokenizer

_CODE = re.compile(r"fim|file_?sep|repo_?name|filename|^\[(PREFIX|SUFFIX|MIDDLE)\]$")


class OpenAIExchange(Exchange):
    def __init__(self, llm: LLM, body: Body, request: Request, predicted: str | None) -> None:
        self._chat, self._warming = isinstance(body, ChatBody), body.warming
        self.label, self.stream = "chat" if self._chat else "completion", bool(body.stream)
        self._with_usage = bool(body.stream_options and body.stream_options.include_usage)
        self._predicted = None
        if predicted is not None:
            check_size(llm, "prediction", predicted)
            self._predicted = llm.tokenizer.encode_inner(predicted)
            request = replace(request, reference=[*self._predicted, *request.reference])
        first, *more = variations(request, body.n or 1, body.bias(len(llm.tokenizer.pieces)))
        self.request, self.more = first, more
        kind = ChatChoice if self._chat else TextChoice
        self._choices: list[ChatChoice | TextChoice] = [kind(llm.tokenizer) for _ in (first, *more)]
        self._head = {
            "id": f"{'chatcmpl' if self._chat else 'cmpl'}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": llm.public_name,
        }
        self._jobs: dict[int, Job] = {}

    def whole(self, job: Job, *others: Job) -> dict[str, Any]:
        choices = []
        for each, choice in zip((job, *others), self._choices, strict=True):
            tally = each.tally
            said = choice.whole([] if self._warming else tally.deltas, tally.finish_reason)
            found = [one for round_ in tally.rounds for one in round_.logprobs]
            logprobs = None if tally.request.logprobs is None else choice.logprobs(found)
            choices.append(_choice(each, said, choice.finish_reason, logprobs))
        return self._record(choices) | {"usage": self._usage(job, *others)}

    def chunks(self, job: Job, round_: Round) -> list[dict[str, Any] | str]:
        choice, parts = self._choices[job.index], []
        if self._chat and job.index not in self._jobs:
            parts.append(_choice(job, {"delta": {"role": "assistant", "content": ""}}))
        self._jobs[job.index] = job
        if said := choice.part(replace(round_, spans=()) if self._warming else round_):
            logprobs = choice.logprobs(round_.logprobs) if round_.logprobs else None
            parts.append(_choice(job, said, None, logprobs))
        if reason := choice.finish_reason:
            parts.append(_choice(job, {"delta": {}} if self._chat else {"text": ""}, reason))
        no_usage = {"usage": None} if self._with_usage else {}
        chunks: list[dict[str, Any] | str] = [self._record([part]) | no_usage for part in parts]
        if not all(each.finish_reason for each in self._choices):
            return chunks
        if self._with_usage:
            jobs = (self._jobs[index] for index in range(len(self._choices)))
            chunks.append(self._record([]) | {"usage": self._usage(*jobs)})
        return [*chunks, "[DONE]"]

    def _record(self, choices: list[dict[str, Any]]) -> dict[str, Any]:
        kind = "chat.completion" + ".chunk" * self.stream if self._chat else "text_completion"
        return {**self._head, "object": kind, "choices": choices}

    def _usage(self, job: Job, *others: Job) -> dict[str, Any]:
        prompt, tokens = len(job.tally.request.prompt), job.tally.tokens
        written = sum(len(each.tally.tokens) for each in (job, *others))
        usage: dict[str, Any] = {
            "prompt_tokens": prompt,
            "completion_tokens": written,
            "total_tokens": prompt + written,
            "prompt_tokens_details": {"cached_tokens": job.cached},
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


def chat_of(llm: LLM, data: bytes) -> tuple[ChatBody, ChatRequest]:
    """A last message from the assistant is to be continued."""
    body = ChatBody.parse(data)
    body.max_tokens = body.max_completion_tokens or body.max_tokens
    messages, opening = [each.message for each in body.messages], ""
    check_size(llm, "messages", *(message.role + message.content for message in messages))
    if messages[1:] and messages[-1].role == "assistant" and not messages[-1].tool_calls:
        opening = messages.pop().content
    mode, allowed = body.tool_mode
    offered = {tool.function.name for tool in body.tools or ()}
    if {*allowed} - offered or (mode == "required" and not offered):
        message = "'tool_choice' asks for a tool that 'tools' does not have. Add it there."
        raise RefusalError(400, message, "tool_choice")
    return body, ChatRequest(
        messages,
        body.over(llm.settings),
        opening,
        # As they were sent, since some templates print them with their keys in that order.
        json.loads(data)["tools"] if body.tools and mode != "none" else (),
        must_call=mode == "required",
        allowed=allowed,
        parallel_calls=body.parallel_tool_calls is not False and not body.names_a_tool,
        variables=body.chat_template_kwargs or {},
    )


def chat_exchange(llm: LLM, data: bytes) -> OpenAIExchange:
    body, asked = chat_of(llm, data)
    request = llm.reply(asked).request
    if body.logprobs:
        request = replace(request, logprobs=body.top_logprobs or 0)
    predicted = body.prediction.text if body.prediction else None
    return OpenAIExchange(llm, body, request, predicted)


def completion_exchange(llm: LLM, data: bytes) -> OpenAIExchange:
    body = CompletionBody.parse(data)
    body.max_tokens = body.max_tokens or llm.settings.max_tokens or COMPLETION_LENGTH
    llm, prompt = LLM(llm.host, body.over(llm.settings)), body.prompt
    if not prompt or prompt == [""]:
        raise RefusalError(400, "'prompt' is empty. Give some text to continue.", "prompt")
    text = prompt if isinstance(prompt, str) else prompt[0]
    if isinstance(text, str):
        check_size(llm, "prompt", text, body.suffix or "")
        request = _continuation(llm, text, body.suffix)
    else:
        ids, size = [int(token) for token in prompt], len(llm.tokenizer.pieces)
        if body.suffix or not 0 <= min(ids) <= max(ids) < size:
            message = f"A 'prompt' of tokens takes ids from 0 to {size - 1}, and no 'suffix'."
            raise RefusalError(400, message, "prompt")
        request = _of_tokens(llm, ids)
    if body.logprobs is not False:
        request = replace(request, logprobs=body.logprobs)
    return OpenAIExchange(llm, body, request, body.prediction.text if body.prediction else None)


def _continuation(llm: LLM, prompt: str, suffix: str | None) -> Request:
    if not suffix:  # Editors write a model's fill-in-the-middle markers themselves.
        return _of_tokens(llm, llm.tokenizer.encode_marked(prompt, _code_markers(llm.tokenizer)))
    if llm.settings.has_shape:
        message = "'suffix' cannot go with a 'response_format'. Leave one of them out."
        raise RefusalError(400, message, "suffix")
    filling = infill(llm, prompt, suffix)
    if filling.notices:
        capacity = llm.capacity
        message = (
            f"'prompt' and 'suffix' do not fit the context of {capacity} tokens. Shorten them."
        )
        raise RefusalError(400, message, "prompt", "context_length_exceeded")
    return filling.request


def _of_tokens(llm: LLM, tokens: Sequence[int]) -> Request:
    return llm.continuation(tokens, ChatRequest((), llm.settings)).request


def _code_markers(tokenizer: Tokenizer) -> list[str]:
    own = astuple(tokenizer.infill) if tokenizer.infill else ()
    return [name for name, id_ in tokenizer.controls.items() if id_ in own or _CODE.search(name)]


def _choice(
    job: Job, said: dict[str, Any], finish_reason: str | None = None, logprobs: object = None
) -> dict[str, Any]:
    return {"index": job.index, **said, "logprobs": logprobs, "finish_reason": finish_reason}
