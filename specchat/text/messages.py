"""A conversation's messages, and the parts in which a reply arrives."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias

Tool: TypeAlias = Mapping[str, Any]
"""As OpenAI has it: {"type": "function", "function": {"name", "description", "parameters"}}."""
DEFERRED = "defer_loading"
"""Set in a tool that may be called, but that the prompt's start does not list."""
IMAGE, UNSEEN = "\ufffc", "[An image, which this model cannot see.]"
_ESCAPES = re.compile(r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..")


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any]
    id: str = ""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """From OpenAI's form, in which the arguments are JSON text."""
        function = given.get("function", given)
        arguments = function.get("arguments") or {}
        if isinstance(arguments, str):
            with contextlib.suppress(ValueError, RecursionError):
                arguments = json.loads(whole_characters(arguments.strip() or "{}"))
        if not isinstance(arguments, Mapping):
            arguments = {"arguments": function["arguments"]}
        return cls(function["name"], arguments, given.get("id") or "")


@dataclass(frozen=True)
class Message:
    role: str
    content: str
    thinking: str = ""
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str = ""
    """Of the call that a message with the role "tool" answers."""
    name: str = ""
    """Of that call's tool."""
    images: Sequence[bytes] = field(default=(), repr=False)
    """Their files. Each stands at an `IMAGE` in the content, or else in front of it."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """From OpenAI's form. Raises LookupError, TypeError or AttributeError for any other."""
        calls = [
            c if isinstance(c, ToolCall) else ToolCall.of(c) for c in given.get("tool_calls") or ()
        ]
        return cls(
            given["role"],
            given.get("content") or "" if given["role"] == "assistant" else given["content"],
            given.get("thinking") or given.get("reasoning_content") or "",
            tuple(calls),
            given.get("tool_call_id") or "",
            given.get("name") or "",
            tuple(given.get("images") or ()),
        )

    def with_images_as(self, texts: Sequence[str]) -> Self:
        """With one of these texts in the place of each image."""
        parts = self.content.split(IMAGE, len(self.images))
        parts = [""] * (len(self.images) + 1 - len(parts)) + parts
        content = "".join(a + b for a, b in zip(parts, [*texts, ""], strict=True))
        return replace(self, content=content, images=())


@dataclass(frozen=True)
class Delta:
    """A part of a reply, as soon as it is certain what it is.

    A "call" has a tool's name, and the "arguments" after it add up to that call's JSON object.
    A "tag" is `<think>` or `</think>` with the blank lines around it.
    """

    kind: Literal["thinking", "answer", "call", "arguments", "tag"]
    text: str


def whole_characters(json_text: str) -> str:
    """Half of a surrogate pair, as a client that cuts text leaves, reads as U+FFFD."""
    return _ESCAPES.sub(lambda found: found[1] or "\ufffd", json_text)


def joined_text(deltas: Sequence[Delta], *kinds: str) -> str:
    """By default, the reply as a pipe gets it: any thinking between tags, and the answer."""
    wanted = kinds or ("tag", "thinking", "answer")
    return "".join(delta.text for delta in deltas if delta.kind in wanted)


def finished_calls(deltas: Sequence[Delta], id_start: str = "") -> list[ToolCall]:
    """A call that was cut short is left out."""
    written: list[list[str]] = []
    for delta in deltas:
        if delta.kind == "call":
            written.append([delta.text])
        elif delta.kind == "arguments":
            written[-1].append(delta.text)
    calls = []
    for number, (name, *parts) in enumerate(written):
        with contextlib.suppress(ValueError, RecursionError):
            calls.append(
                ToolCall(name, json.loads(whole_characters("".join(parts))), f"{id_start}{number}")
            )
    return calls


def with_system(system: str | None, messages: Sequence[Message]) -> list[Message]:
    return [Message("system", system), *messages] if system else list(messages)
