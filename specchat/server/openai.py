"""OpenAI's chat completions and completions."""

import difflib
import secrets
import time
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from specchat.api.llm import LLM
from specchat.decoding.events import Request, Round
from specchat.runtime.pair import Pair
from specchat.runtime.scheduler import Job
from specchat.server.bodies import Body, ChatBody, CompletionBody
from specchat.server.exchange import check_size
from specchat.server.refusals import RefusalError
from specchat.settings.defaults import PROSE_TEMP
from specchat.settings.options import Settings
from specchat.tasks import completion
from specchat.tasks.requests import make_request
from specchat.text.template import Message


def model_id(pair: Pair) -> str:
    """Clients are not told where a model's file lies."""
    return pair.weights.name if PurePath(pair.name).is_absolute() else pair.name


class OpenAIExchange:
    def __init__(self, pair: Pair, body: Body, request: Request, predicted: str | None) -> None:
        self._chat = isinstance(body, ChatBody)
        self.label, self.stream = "chat" if self._chat else "completion", bool(body.stream)
        self._with_usage = bool(body.stream_options and body.stream_options.include_usage)
        self._predicted = None
        if predicted is not None:
            check_size(pair, "prediction", predicted)
            self._predicted = pair.tokenizer.encode_inner(predicted)
            request = replace(request, reference=[*self._predicted, *request.reference])
        self.request: Request | None = request
        self._head = {
            "id": f"{'chatcmpl' if self._chat else 'cmpl'}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model_id(pair),
        }
        self._opened = False

    def whole(self, job: Job) -> dict[str, Any]:
        text = job.tally.text
        said = {"message": {"role": "assistant", "content": text}} if self._chat else {"text": text}
        return self._record([_choice(said, job.tally.finish_reason)]) | {"usage": self._usage(job)}

    def chunks(self, job: Job, round_: Round) -> list[dict[str, Any] | str]:
        choices = []
        if self._chat and not self._opened:
            choices.append(_choice({"delta": {"role": "assistant", "content": ""}}))
        self._opened = True
        if text := round_.text:
            choices.append(_choice({"delta": {"content": text}} if self._chat else {"text": text}))
        if reason := round_.finish_reason:
            choices.append(_choice({"delta": {}} if self._chat else {"text": ""}, reason))
        no_usage = {"usage": None} if self._with_usage else {}
        chunks: list[dict[str, Any] | str] = [self._record([c]) | no_usage for c in choices]
        if reason and self._with_usage:
            chunks.append(self._record([]) | {"usage": self._usage(job)})
        return [*chunks, "[DONE]"] if reason else chunks

    def _record(self, choices: list[dict[str, Any]]) -> dict[str, Any]:
        kind = "chat.completion" + ".chunk" * self.stream if self._chat else "text_completion"
        return {**self._head, "object": kind, "choices": choices}

    def _usage(self, job: Job) -> dict[str, Any]:
        prompt, tokens = len(job.tally.request.prompt), job.tally.tokens
        usage: dict[str, Any] = {
            "prompt_tokens": prompt,
            "completion_tokens": len(tokens),
            "total_tokens": prompt + len(tokens),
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


def chat_exchange(pair: Pair, defaults: Settings, data: bytes) -> OpenAIExchange:
    body = ChatBody.parse(data)
    body.max_tokens = body.max_completion_tokens or body.max_tokens
    messages = [Message(m.role.replace("developer", "system"), m.text) for m in body.messages]
    check_size(pair, "messages", *(message.role + message.content for message in messages))
    request = LLM(pair, body.over(defaults)).chat(messages).request
    return OpenAIExchange(pair, body, request, body.prediction.text if body.prediction else None)


def completion_exchange(pair: Pair, defaults: Settings, data: bytes) -> OpenAIExchange:
    body = CompletionBody.parse(data)
    body.max_tokens = body.max_tokens or defaults.max_tokens or completion.DEFAULT_LENGTH
    llm, prompt = LLM(pair, body.over(defaults)), body.prompt
    if not prompt or prompt == [""]:
        raise RefusalError(400, "'prompt' is empty. Give some text to continue.", "prompt")
    text = prompt if isinstance(prompt, str) else prompt[0]
    if isinstance(text, str):
        check_size(pair, "prompt", text, body.suffix or "")
        request = _continuation(llm, text, body.suffix)
    else:
        ids, size = [int(token) for token in prompt], len(pair.tokenizer.pieces)
        if body.suffix or not 0 <= min(ids) <= max(ids) < size:
            message = f"A 'prompt' of tokens takes ids from 0 to {size - 1}, and no 'suffix'."
            raise RefusalError(400, message, "prompt")
        request = llm.stream(make_request(ids, llm.settings, PROSE_TEMP)).request
    return OpenAIExchange(pair, body, request, body.prediction.text if body.prediction else None)


def _continuation(llm: LLM, prompt: str, suffix: str | None) -> Request:
    if not suffix:
        return llm.generate(prompt, raw=True, system_prompt=None).request
    filling = llm.complete(prompt, suffix=suffix)
    if filling.notices:
        capacity = llm.pair.context.capacity
        message = (
            f"'prompt' and 'suffix' do not fit the context of {capacity} tokens. Shorten them."
        )
        raise RefusalError(400, message, "prompt", "context_length_exceeded")
    return filling.request


def _choice(said: dict[str, Any], finish_reason: str | None = None) -> dict[str, Any]:
    return {"index": 0, **said, "logprobs": None, "finish_reason": finish_reason}
