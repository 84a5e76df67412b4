"""The files that an agent has read, spelled as a call would write them back."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence

from specchat.text.messages import Message

_MOST = 40_000  # Characters. Lookup indexes them afresh in each turn.
_LINE_NUMBER = re.compile(r"(?m)^(?: *|L)\d+(?:\t|→|[|:] ?)")


def respelled_files(messages: Sequence[Message], as_json: bool) -> str:
    """The latest texts of several lines, where that differs from how the prompt has them.

    Agents number a file's lines, and may wrap it in JSON. A call has it bare, or escaped as JSON.
    """
    found, room = [], _MOST
    for message in reversed(messages):
        for text in _texts(message.content) if message.role in ("tool", "user") else ():
            bare, numbered = _LINE_NUMBER.subn("", text)
            text = bare if numbered > text.count("\n") / 2 else text
            text = json.dumps(text, ensure_ascii=False)[1:-1] if as_json else text
            if room > 0 and text not in message.content:
                found.append(text[:room])
                room -= len(text)
    return "\n".join(reversed(found))


def _texts(content: str) -> Iterator[str]:
    values: list[object] = [content]
    with contextlib.suppress(ValueError, RecursionError):
        values = [json.loads(content)] if "\\n" in content and "\n" not in content else values
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str) and value.count("\n") > 2:
            yield value
