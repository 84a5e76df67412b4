"""One of a request's replies, in OpenAI's words: text, thinking, calls and log-probabilities."""

import json
import secrets
from collections.abc import Sequence
from typing import Any

from specchat.decoding.events import Request, Round
from specchat.decoding.sampling import Logprobs
from specchat.tasks.thinking import ThinkingSplitter
from specchat.tasks.tools.forms import Call
from specchat.tasks.tools.offer import CallSplitter, ToolOffer
from specchat.text.tokenizer import Tokenizer

_LEAST = -9999.0  # JSON has no infinity, and this is what OpenAI sends.


class ChatChoice:
    def __init__(self, request: Request, tokenizer: Tokenizer, tools: ToolOffer | None) -> None:
        self._tokenizer = tokenizer
        self._thinking = ThinkingSplitter(request.resumes_thinking)
        self._calls = CallSplitter(tools) if tools else None
        self.finish_reason: str | None = None

    def feed(self, text: str, finish_reason: str | None) -> dict[str, Any]:
        """What `text` adds to the message."""
        thought, answer = self._thinking.feed(text)
        if finish_reason:
            last_thought, last = self._thinking.flush()
            thought, answer = thought + last_thought, answer + last
        calls: list[Call] = []
        if self._calls:
            answer = self._calls.feed(answer)
            if finish_reason:
                rest, calls = self._calls.finish(cut_short=finish_reason == "length")
                answer += rest
        self.finish_reason = "tool_calls" if calls and finish_reason == "stop" else finish_reason
        worded = [
            {
                "index": index,
                "id": f"call_{secrets.token_hex(12)}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)},
            }
            for index, (name, arguments) in enumerate(calls)
        ]
        said = {"reasoning_content": thought, "content": answer, "tool_calls": worded}
        return {key: value for key, value in said.items() if value}

    def whole(self, text: str, finish_reason: str | None) -> dict[str, Any]:
        said = self.feed(text, finish_reason)
        for call in said.get("tool_calls", ()):
            del call["index"]
        empty = None if "tool_calls" in said else ""
        return {"message": {"role": "assistant", "content": empty, **said}}

    def part(self, round_: Round) -> dict[str, Any]:
        said = self.feed(round_.text, round_.finish_reason)
        return {"delta": said} if said or round_.logprobs else {}

    def logprobs(self, found: Sequence[Logprobs]) -> dict[str, Any]:
        def worded(token: int, logprob: float) -> dict[str, Any]:
            data = list(self._tokenizer.pieces[token])
            return {
                "token": _name(self._tokenizer, token),
                "logprob": max(logprob, _LEAST),
                "bytes": data,
            }

        content = [
            worded(one.token, one.logprob) | {"top_logprobs": [worded(*other) for other in one.top]}
            for one in found
        ]
        return {"content": content}


class TextChoice:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._offset = tokenizer, 0
        self.finish_reason: str | None = None

    def whole(self, text: str, finish_reason: str | None) -> dict[str, Any]:
        self.finish_reason = finish_reason
        return {"text": text}

    def part(self, round_: Round) -> dict[str, Any]:
        self.finish_reason = round_.finish_reason
        return {"text": round_.text} if round_.text or round_.logprobs else {}

    def logprobs(self, found: Sequence[Logprobs]) -> dict[str, Any]:
        offsets = []
        for one in found:
            offsets.append(self._offset)
            self._offset += len(self._tokenizer.decode([one.token]))
        return {
            "tokens": [_name(self._tokenizer, one.token) for one in found],
            "token_logprobs": [max(one.logprob, _LEAST) for one in found],
            "top_logprobs": [
                {_name(self._tokenizer, token): max(p, _LEAST) for token, p in one.top}
                for one in found
            ],
            "text_offset": offsets,
        }


def _name(tokenizer: Tokenizer, token: int) -> str:
    if piece := tokenizer.pieces[token]:
        return piece.decode(errors="backslashreplace")
    return next((name for name, id_ in tokenizer.controls.items() if id_ == token), "")
