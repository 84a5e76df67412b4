"""The tools of one request: how they are put to the model, and how its calls are read."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from specchat.tasks.tools.forms import GENERIC, Bare, Call, Form, Harmony, Rules, Schemas
from specchat.text.reasoning import cut_before_start_of
from specchat.text.template import DetailedMessage, Message
from specchat.text.tokenizer import Tokenizer

_LONGEST_TRIGGER = 64  # Characters.
_INSTRUCTIONS = """You can call these tools:
{tools}

To call a tool, reply with only this JSON: {{"name": <the tool's name>, "arguments": <an object>}}
Its result will then be sent to you. If you need no tool, or have its result, answer in words."""


@dataclass(frozen=True)
class ToolOffer:
    form: Form
    tools: Sequence[Mapping[str, Any]]
    """Each has a `name`, a `description` and `parameters`."""
    schemas: Schemas
    """What the arguments are held to, for each tool that may be called."""
    required: bool = False
    parallel: bool = True

    def rules(self, tokenizer: Tokenizer) -> tuple[str, str]:
        """An expression for what follows the first call's opening, and the rules that it uses."""
        rules = Rules(tokenizer)
        return self.form.calls(rules, self.schemas, self.parallel), "\n".join(rules.lines)

    def put(self, messages: Sequence[Message]) -> tuple[list[Message], dict[str, object]]:
        """The messages, and the variables for the template."""
        if self.form is not GENERIC:
            return [*messages], {"tools": [{"type": "function", "function": t} for t in self.tools]}
        listed = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in self.tools)
        own = [messages[0].content] if messages[0].role == "system" else []
        system = "\n\n".join([*own, _INSTRUCTIONS.format(tools=listed)])
        return [Message("system", system), *messages[len(own) :]], {}


def with_earlier_calls(messages: Sequence[Message], form: Form) -> list[Message]:
    """Put earlier calls and their results in a way that the form's templates take."""
    if not any(_calls(message) or message.role == "tool" for message in messages):
        return [*messages]
    if isinstance(form, Bare | Harmony):
        messages = list(_one_call_each(messages))
    if form is GENERIC:
        return list(map(_in_words, messages))
    return [_with_short_ids(m) if "[TOOL_CALLS]" in form.signs else m for m in messages]


class CallSplitter:
    """Sorts a streamed answer into text and calls. The calls are read once it has ended."""

    def __init__(self, offer: ToolOffer) -> None:
        self._offer, self._form = offer, offer.form
        self._held, self._opening = "", ""
        self._may_call = True

    def feed(self, text: str) -> str:
        """The text that is certain to be no part of a call."""
        text, self._held = self._held + text, ""
        if self._opening:
            self._held = text
        elif not isinstance(self._form, Bare):
            before, self._opening, self._held = text.partition(self._form.shown)
            if not self._opening:
                before, self._held = cut_before_start_of(self._form.shown, text)
                self._held = before[len(before.rstrip()) :] + self._held
            return before.rstrip()
        elif self._may_call and (match := re.match(self._form.trigger, text)):
            self._opening, self._held = match[0], text[match.end() :]
        elif self._may_call and len(text) < _LONGEST_TRIGGER and text.lstrip()[:1] in "{<":
            self._held = text
        else:
            self._may_call = False
            return text
        return ""

    def finish(self, cut_short: bool = False) -> tuple[str, list[Call]]:
        """The rest of the text, and the calls. A call that is cut short is neither."""
        calls: list[Call] = []
        text, opening = self._held, self._opening
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            while opening:
                read = list(self._form.read(text, self._offer.schemas))
                calls += [call for call, _ in read]
                _, opening, text = read[-1][1].partition(self._form.shown)
        unfinished = cut_short and (opening or self._offer.required)
        return "" if unfinished else opening + text, calls


def _calls(message: Message) -> list[dict[str, Any]]:
    return [*_details(message).get("tool_calls", ())]


def _details(message: Message) -> Mapping[str, Any]:
    return message.details if isinstance(message, DetailedMessage) else {}


def _one_call_each(messages: Sequence[Message]) -> Iterator[Message]:
    """Each call becomes a message of its own, with its result after it."""
    moved: set[int] = set()
    for at, message in enumerate(messages):
        if len(calls := _calls(message)) < 2:
            yield from [message] * (at not in moved)
            continue
        for call in calls:
            first = message.content if call is calls[0] else ""
            yield DetailedMessage(message.role, first, {**_details(message), "tool_calls": [call]})
            later = range(at + 1, len(messages))
            results = (n for n in later if _details(messages[n]).get("tool_call_id") == call["id"])
            if (result := next((n for n in results if n not in moved), None)) is not None:
                moved.add(result)
                yield messages[result]


def _in_words(message: Message) -> Message:
    if message.role == "tool":
        return Message("user", f"The tool's result: {message.content}")
    if calls := _calls(message):
        return Message(message.role, json.dumps(calls[0]["function"], ensure_ascii=False))
    return message


def _with_short_ids(message: Message) -> Message:
    """Mistral's templates take only ids of nine letters and digits."""

    def short(call_id: str) -> str:
        return hashlib.sha256(ascii(call_id).encode()).hexdigest()[:9]

    details = dict(_details(message))
    if "tool_call_id" in details:
        details["tool_call_id"] = short(details["tool_call_id"])
    if calls := _calls(message):
        details["tool_calls"] = [call | {"id": short(call["id"])} for call in calls]
    return DetailedMessage(message.role, message.content, details)
