"""One of a request's replies, in OpenAI's words: text, thinking, calls and log-probabilities."""

import json
import secrets
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from specchat.decoding.events import Logprobs, Round
from specchat.text.messages import Delta, finished_calls, joined_text
from specchat.text.tokenizer import Tokenizer

_LEAST = -9999.0  # JSON has no infinity, and this is what OpenAI sends.


class ChatChoice:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._calls = tokenizer, 0
        self._call_id = f"call_{secrets.token_hex(11)}"
        self.finish_reason: str | None = None

    def whole(self, deltas: Sequence[Delta], finish_reason: str | None) -> dict[str, Any]:
        calls = [
            _call(call.id, call.name, json.dumps(call.arguments, ensure_ascii=False))
            for call in finished_calls(deltas, self._call_id)
        ]
        self._calls, empty = len(calls), None if calls else ""
        said = self._said(deltas, calls, finish_reason)
        return {"message": {"role": "assistant", "content": empty, **said}}

    def parts(self, round_: Round) -> list[dict[str, Any]]:
        """Each has one kind of thing, since some clients read only one field of a delta.

        A call's name comes first, and its arguments as they are written.
        """
        parts = []
        for kind, group in groupby(
            round_.deltas, key=lambda d: d.kind if d.kind != "call" else id(d)
        ):
            deltas, calls = [*group], list[dict[str, Any]]()
            if deltas[0].kind == "call":
                call = _call(f"{self._call_id}{self._calls}", deltas[0].text, "")
                calls, self._calls = [{"index": self._calls, **call}], self._calls + 1
            elif kind == "arguments":
                function = {"arguments": joined_text(deltas, "arguments")}
                calls = [{"index": self._calls - 1, "function": function}]
            parts.append(self._said(deltas, calls, None))
        self._said((), [], round_.finish_reason)
        return [{"delta": said} for said in parts if said] or [{"delta": {}}] * bool(
            round_.logprobs
        )

    def _said(
        self, deltas: Sequence[Delta], calls: list[dict[str, Any]], finish_reason: str | None
    ) -> dict[str, Any]:
        has_called = self._calls and finish_reason == "stop"
        self.finish_reason = "tool_calls" if has_called else finish_reason
        said = {
            "reasoning_content": joined_text(deltas, "thinking"),
            "content": joined_text(deltas, "answer"),
            "tool_calls": calls,
        }
        return {key: value for key, value in said.items() if value}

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

    def whole(self, deltas: Sequence[Delta], finish_reason: str | None) -> dict[str, Any]:
        self.finish_reason = finish_reason
        return {"text": joined_text(deltas)}

    def parts(self, round_: Round) -> list[dict[str, Any]]:
        self.finish_reason = round_.finish_reason
        return [{"text": round_.text}] if round_.text or round_.logprobs else []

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


def _call(call_id: str, name: str, arguments: str) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _name(tokenizer: Tokenizer, token: int) -> str:
    if piece := tokenizer.pieces[token]:
        return piece.decode(errors="backslashreplace")
    return next((name for name, id_ in tokenizer.controls.items() if id_ == token), "")
