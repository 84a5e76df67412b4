"""Renders small conversations with a template, to see what it takes and what it drops."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product, takewhile
from typing import Any

from specchat.text.messages import Message, ToolCall
from specchat.text.template import ChatTemplate, Turn
from specchat.text.tokenizer import Tokenizer, any_of

# Words that no template has, so that each can be found in what it renders.
QUESTION, ANSWER, THOUGHT, RESULT, ABOUT = "Zquestion", "Zanswer", "Zthought", "Zresult", "Zabout"
NAMES, KEYS, IDS = ("zfirst", "zsecond"), ("zkeya", "zkeyb"), ("Zcall0001", "Zcall0002")
NUMBERS = (7101, 7102)
CALLS = tuple(
    ToolCall(name, dict(zip(KEYS, NUMBERS, strict=True)), id_)
    for name, id_ in zip(NAMES, IDS, strict=True)
)
_PARAMETERS = {
    "type": "object",
    "properties": {key: {"type": "integer", "description": ABOUT} for key in KEYS},
    "required": [*KEYS],
}
_TOOLS = [
    {"type": "function", "function": {"name": n, "description": ABOUT, "parameters": _PARAMETERS}}
    for n in NAMES
]
_THINKING_KEYS = ("reasoning_content", "reasoning", "thinking", "tool_plan")
_MARKER = r'<[^<>\s"=]+>|<\|"\|>|\[/?[A-Z_ ]+\]'


@dataclass(frozen=True)
class Layout:
    """How a template wants its messages."""

    thinking_key: str = ""
    """Empty if it reads none."""
    needs_thinking: bool = False
    null_content: bool = False
    text_arguments: bool = False
    short_ids: bool = False
    """Mistral's templates take only ids of nine letters and digits."""
    thinking_or_content: bool = False
    """gpt-oss's refuses a call that comes with both."""
    typed_content: bool = False
    """Some models that see take a message's text only in a list of parts."""

    def turn(self, message: Message) -> Turn:
        typed = self.typed_content and [{"type": "text", "text": message.content}]
        turn: Turn = {"role": message.role, "content": typed or message.content}
        if message.role == "tool":
            return turn | {"tool_call_id": self._id(message.tool_call_id), "name": message.name}
        thinks = message.thinking or (self.needs_thinking and message.role == "assistant")
        crowded = self.thinking_or_content and message.content and message.tool_calls
        if self.thinking_key and thinks and not crowded:
            turn[self.thinking_key] = message.thinking
        if message.tool_calls:
            turn["content"] = message.content or (None if self.null_content else "")
            turn["tool_calls"] = [*map(self._call, message.tool_calls)]
        return turn

    def _call(self, call: ToolCall) -> Turn:
        text = self.text_arguments and json.dumps(call.arguments, ensure_ascii=False)
        function = {"name": call.name, "arguments": text or call.arguments}
        return {"id": self._id(call.id), "type": "function", "function": function}

    def _id(self, given: str) -> str:
        if not self.short_ids or len(given) == 9:
            return given
        return hashlib.sha256(ascii(given).encode()).hexdigest()[:9]


class Probe:
    def __init__(self, template: ChatTemplate, tokenizer: Tokenizer) -> None:
        self.template, self._controls = template, tokenizer.controls
        ends = [name for name, token in tokenizer.controls.items() if token in tokenizer.ends]
        self._end = any_of([*ends, tokenizer.eos_text])
        self._atom = re.compile(rf"(?s){tokenizer.control_pattern.pattern}|{_MARKER}|\w+|.")
        self.layout = self._find_layout()

    def whole(self, *later: Message, layout: Layout | None = None, **variables: Any) -> str:
        """A question and these messages, with tools on offer. Empty if the template fails."""
        turns = [*map((layout or self.layout).turn, (Message("user", QUESTION), *later))]
        ends_in_reply = bool(later) and later[-1].role == "assistant"
        usual = {"enable_thinking": True, "add_generation_prompt": not ends_in_reply}
        return self.template.attempt(turns, {**usual, "tools": [*_TOOLS], **variables}) or ""

    def after(self, *later: Message, **variables: Any) -> str:
        """The part of `whole` that follows the question."""
        return self.whole(*later, **variables).rpartition(QUESTION)[2]

    def calling(self, *calls: ToolCall, **fields: Any) -> Message:
        return Message("assistant", **{"content": "", **fields}, tool_calls=calls)

    def with_arguments(self, arguments: Mapping[str, Any]) -> Message:
        return self.calling(replace(CALLS[0], arguments=arguments))

    def atoms(self, text: str) -> list[str]:
        """Markers, words and single characters, so that no difference begins inside a marker."""
        return [match[0] for match in self._atom.finditer(text)]

    def is_marker(self, atom: str) -> bool:
        return atom in self._controls or bool(re.fullmatch(_MARKER, atom))

    def markers(self, text: str) -> list[str]:
        return [*filter(self.is_marker, self.atoms(text))]

    def shared_start(self, a: str, b: str) -> str:
        return "".join(_shared(self.atoms(a), self.atoms(b)))

    def shared_end(self, a: str, b: str) -> str:
        return "".join(_shared(self.atoms(a)[::-1], self.atoms(b)[::-1])[::-1])

    def before_end(self, text: str) -> str:
        """Up to the first token that ends a reply."""
        return self._end.split(text)[0]

    def _find_layout(self) -> Layout:
        layout, typed = Layout(), Layout(typed_content=True)
        if QUESTION not in self.whole(layout=layout) and QUESTION in self.whole(layout=typed):
            return typed
        answer, call = Message("assistant", ANSWER), self.calling(CALLS[0])
        thinking = [replace(message, thinking=THOUGHT) for message in (answer, call)]
        for key, message in product(_THINKING_KEYS, thinking):
            if THOUGHT in self.whole(message, layout=Layout(key)):
                layout = Layout(key, needs_thinking=not self.whole(answer, layout=layout))
                break
        for text, null in product((False, True), repeat=2):
            tried = replace(layout, text_arguments=text, null_content=null)
            if NAMES[0] in self.after(call, layout=tried):
                long_id = self.calling(replace(CALLS[0], id="a_longer_call_id"))
                result = Message("tool", RESULT, tool_call_id="a_longer_call_id")
                both = replace(thinking[1], content=ANSWER)
                return replace(
                    tried,
                    short_ids=not self.whole(long_id, result, layout=tried),
                    thinking_or_content=not self.whole(both, layout=tried),
                )
        return layout


def _shared(a: list[str], b: list[str]) -> list[str]:
    return [x for x, _ in takewhile(lambda both: both[0] == both[1], zip(a, b, strict=False))]
