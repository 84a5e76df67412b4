"""Take each chat template in a folder through a chat, thinking on and off, and a tool loop.

python scripts/check_templates.py FOLDER [NAME...]

FOLDER is one like llama.cpp's `models/templates`. No model runs: a reply is what the template
renders for a message, written a token at a time under the reply's grammar. Each template is tried
with its markers as control tokens, and as plain text. It exits with 1 if under 90% of those that
render a call pass.
"""

import json
import os
import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from specchat.decoding.pacer.pacer import PacerProfile
from specchat.decoding.reply import Reply
from specchat.errors import UserError
from specchat.settings.options import Settings
from specchat.tasks.chat import formatted_request, prompt_for
from specchat.tasks.chat_formats.format import ChatFormat
from specchat.tasks.task import ChatTask
from specchat.text.messages import Delta, Message, ToolCall, finished_calls, joined_text
from specchat.text.tokenizer import Tokenizer, any_of

END = "<|end of text|>"
_ENDS = re.compile(  # As llama.cpp's vocabularies mark them, or as the models' own files do.
    r"<\|(im_end|eot_id|eom_id|eot|call|calls|return|role_end|end_of_text|end_of_msg|ifm\|im_end)\|>"
    r"|<\|(END_OF_TURN_TOKEN|content_model_end_sampling)\|>|<｜end▁of▁sentence｜>|<\|tool_response>"
    r"|<(turn\||end_of_turn|end_of_sentence|seed:eos|SPECIAL_12|sep|/assistant)>|\[e~\["
)
_CONTROL = re.compile(r"<\|[^\s<>]*>|<[^\s<>]*\|>|<｜[^\s<>]*｜>|｜DSML｜|\[/?[A-Z_]{4,}\]")

_TEXT = {"type": "string", "description": "Text."}
_FIELDS = {
    "city": _TEXT,
    "note": _TEXT,
    "days": {"type": "integer", "description": "How many."},
    "exact": {"type": "boolean", "description": "Whether."},
    "hours": {"type": "array", "items": {"type": "number"}, "description": "When."},
    "units": {
        "type": "object",
        "description": "How.",
        "properties": {"wind": _TEXT, "metric": {"type": "boolean", "description": "Whether."}},
        "additionalProperties": False,
    },
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": schema}}
    for name, schema in {
        "get_weather": {"type": "object", "properties": _FIELDS, "required": ["city"]},
        "get": {"type": "object", "properties": {}},
    }.items()
]
ARGUMENTS = {
    "days": 3,
    "city": "Tromsø",
    "note": "7 < 8, {a}\n  [b]",
    "exact": True,
    "hours": [6, 12.5],
    "units": {"wind": "m/s", "metric": False},
}
CALLS = (ToolCall("get_weather", ARGUMENTS, "call00001"), ToolCall("get", {}, "call00002"))
QUESTION = Message("user", "Will it rain?")


class FailureError(Exception):
    pass


def vocabulary(source: str, with_controls: bool) -> Tokenizer:
    """A token for each byte, and for each marker."""
    found = [*_CONTROL.findall(source) * with_controls, *(m[0] for m in _ENDS.finditer(source))]
    ending = [] if re.search(r"<\|(start|begin)\|>", source) else ["<|end|>"]  # Or it ends a part.
    controls = {name: 256 + n for n, name in enumerate(dict.fromkeys([END, *ending, *found]))}
    names = any_of(controls)

    def split(text: str, parse: bool) -> list[int]:
        parts = enumerate(names.split(text) if parse else [text])
        return [
            token for n, part in parts for token in ([controls[part]] if n % 2 else part.encode())
        ]

    ends = frozenset(
        token for name, token in controls.items() if name in (END, *ending) or _ENDS.match(name)
    )
    pieces = [bytes([byte]) for byte in range(256)] + [b""] * len(controls)
    return Tokenizer(split, pieces, controls, ends, eos_text=END)


class Trial:
    def __init__(self, source: str, with_controls: bool = True) -> None:
        self.tokenizer = vocabulary(source, with_controls)
        self.format = ChatFormat(source, self.tokenizer)

    def prompt(self, asked: ChatTask) -> str:
        return self.format.template.unescaped(prompt_for(self.format, asked).text)

    def rendered(self, asked: ChatTask, message: Message) -> str:
        """What the template has for `message`, from where it parts from the prompt."""
        done = replace(asked, variables={"add_generation_prompt": False})
        prompt, whole = (
            self.prompt(each).rpartition(QUESTION.content)[2]
            for each in (asked, replace(done, messages=[*asked.messages, message]))
        )
        shared = os.path.commonprefix([prompt, whole])  # noqa: RUF071
        return whole[len(shared if shared == prompt else re.sub(r"<[^<>]*$", "", shared)) :]

    def written(self, asked: ChatTask, text: str) -> list[Delta]:
        """Raises if the grammar would not let the model write `text`, and then end."""
        request = formatted_request(self.format, self.tokenizer, asked)
        reply = Reply(request, self.tokenizer, 1 << 20, PacerProfile(), 0, 0)
        deltas: list[Delta] = []
        for token in self.tokenizer.split(text + END, True):
            mask = reply.sampler.constraint.mask(()) if reply.sampler.constraint else None
            if mask is not None and not mask[token]:
                last = self.tokenizer.decode(reply.tokens[-30:])
                raise FailureError(f"the grammar stops it after {last!r}")
            deltas += reply.emit(token, None).deltas
            if reply.finish_reason:
                break
        return deltas

    def chat(self) -> None:
        thought = Message("assistant", "Surely.", "Clouds gather.")
        for think in ("on", "off", "high"):
            asked = ChatTask(Settings(think=think), [QUESTION, thought, Message("user", "When?")])
            if not re.search("(?s)rain.*Surely.*When", self.prompt(asked)):
                raise FailureError("a turn is missing from the prompt")
            if think == "off" and prompt_for(self.format, asked).phase == "thinking":
                raise FailureError("thinking cannot be turned off")
        asked = ChatTask(Settings(think="high"), [QUESTION])
        text = self.rendered(asked, thought)
        opened_twice = prompt_for(self.format, asked).phase == "thinking" and "<think>" in text
        if thought.thinking in text and not opened_twice:
            deltas = self.written(asked, text)
            found = [joined_text(deltas, kind).strip() for kind in ("thinking", "answer")]
            if found != [thought.thinking, thought.content]:
                raise FailureError(f"its thinking and answer are read as {found}")

    def tool_loop(self) -> None:
        asked = ChatTask(Settings(think="off"), [QUESTION], tools=TOOLS)
        if "get_weather" not in self.prompt(asked):
            raise FailureError("the tools are missing from the prompt")
        together = self.format.syntax.between is not None
        for calls in [CALLS[:1], CALLS[1:], *[CALLS] * together]:
            text = self.rendered(asked, Message("assistant", "", tool_calls=calls))
            found = finished_calls(self.written(asked, text))
            if _named(found) != _named(calls):
                raise FailureError(f"a call is read as {_named(found)}")
        results = [Message("tool", f"Result {n}", tool_call_id=c.id) for n, c in enumerate(CALLS)]
        messages = [QUESTION, Message("assistant", "", tool_calls=CALLS), *results]
        if not re.search(
            "(?s)Troms.*Result 0.*Result 1", self.prompt(replace(asked, messages=messages))
        ):
            raise FailureError("a call or its result is missing from the next prompt")


def _named(calls: Sequence[ToolCall]) -> list[Any]:
    return [(call.name, json.dumps(call.arguments, sort_keys=True)) for call in calls]


def outcome(source: str) -> tuple[str, str]:
    """The template's kind, and what went wrong, if anything."""
    kind = "no chat"
    try:
        for with_controls in (True, False):
            trial = Trial(source, with_controls)
            trial.prompt(ChatTask(Settings(), [QUESTION]))
            kind = "own calls" if trial.format.renders_calls else "falls back"
            trial.chat()
            trial.tool_loop()
    except (FailureError, UserError) as error:
        return kind, str(error)
    return kind, ""


def main() -> None:
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    counts: Counter[tuple[str, bool]] = Counter()
    for path in sorted(Path(sys.argv[1]).glob("*.jinja")):
        if any(name in path.stem for name in sys.argv[2:] or [""]):
            kind, problem = outcome(path.read_text())
            counts[kind, not problem] += 1
            print(f"{path.stem:52} {kind:10} {problem or 'passes'}")
    for kind in ("own calls", "falls back", "no chat"):
        print(f"{kind}: {counts[kind, True]} of {counts[kind, True] + counts[kind, False]} pass")
    own = counts["own calls", True]
    sys.exit(own < 9 * counts["own calls", False])


if __name__ == "__main__":
    main()
