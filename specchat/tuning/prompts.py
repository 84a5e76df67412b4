"""Makes varied prompts, from the lists in `prompts.toml` and from Python's own library."""

import ast
import contextlib
import random
import re
import sysconfig
import textwrap
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from specchat.decoding.events import Request
from specchat.errors import PromptTooLongError
from specchat.loading.pair import Pair
from specchat.settings.options import Settings
from specchat.tasks.chat import format_of
from specchat.tasks.running import request_for as request_of
from specchat.tasks.task import ChatTask, Task, TextTask
from specchat.text.messages import Message, Tool

OWN = "own"
"""The kind of the prompts that a user gives."""


@dataclass(frozen=True)
class Lane:
    """A kind of prompt that one slot goes on answering, so that it reads their opening once."""

    kind: str
    thinks: bool = False

    @property
    def work(self) -> str:
        """What a trial counts it as."""
        return "thinking" if self.thinks else "chat" if self.kind in _CHAT else self.kind


# Of 32 lanes: how many write for learning, and how many for a trial, which must judge each kind.
# Models think by default, and drafts are weakest there.
LANES = {
    Lane("chat", True): (8, 6),
    Lane("code", True): (4, 3),
    Lane("reasoning", True): (2, 2),
    Lane("languages", True): (1, 0),
    Lane("chat"): (5, 7),
    Lane("code"): (5, 8),
    Lane("languages"): (1, 1),
    Lane("translation"): (2, 4),
    Lane("tools"): (1, 1),
    # This keeps the draft's knowledge of code. It has no trial, since the untuned one does it.
    Lane("completion"): (3, 0),
}
_CHAT = ("reasoning", "languages", "tools")
_TOOLS: Sequence[Tool] = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": about,
            "parameters": {"properties": {key: {"type": "string"} for key in keys}},
        },
    }
    for name, about, keys in (
        ("get_weather", "Get the weather in a city.", ["city"]),
        ("search", "Search the web.", ["query"]),
        ("write_file", "Write a file.", ["path", "content"]),
    )
]


def lanes_for(pair: Pair, for_trial: bool = False, has_own: bool = False) -> list[Lane]:
    """A user's own prompts take every other lane. A base model can only complete code."""
    lanes = [lane for lane, counts in LANES.items() for _ in range(counts[for_trial])]
    if not pair.tokenizer.chat_template:
        return [Lane("completion")] * len(lanes)
    thinks = format_of(pair).markers.thinks
    return [
        Lane(OWN if has_own and n % 2 else lane.kind, lane.thinks and thinks)
        for n, lane in enumerate(lanes)
    ]


def request_for(
    pair: Pair, lane: Lane, seed: int, most_tokens: int, own: Sequence[Sequence[Message]] = ()
) -> Request | None:
    """At the model's default sampling, as the draft will meet it. None if it is too long."""
    with contextlib.suppress(PromptTooLongError):
        return request_of(pair, _task_for(lane, seed, most_tokens, own))
    return None


def _task_for(lane: Lane, seed: int, most_tokens: int, own: Sequence[Sequence[Message]]) -> Task:
    luck = random.Random(seed)
    settings = Settings(seed=seed, max_tokens=most_tokens, think="on" if lane.thinks else "off")
    if lane.kind == OWN:
        return ChatTask(settings, luck.choice(own))
    text = _filled(luck.choice(_texts()["kinds"][lane.kind]), luck)
    if lane.kind == "completion":
        return TextTask(settings, text)
    tools = _TOOLS if lane.kind == "tools" else ()
    return ChatTask(settings, [Message("user", text)], tools=tools)


def _filled(frame: str, luck: random.Random) -> str:
    def entry(name: str) -> str:
        match name:
            case "small" | "large":
                return str(luck.randint(2, 19) if name == "small" else luck.randint(100, 999))
            case "function":
                return _function(luck)
            case "function_start":
                lines = _function(luck).splitlines(keepends=True)
                return "".join(lines[: luck.randint(1, len(lines) // 2)])
            case "passage":
                from pydoc_data.topics import topics

                return topics[luck.choice(sorted(topics))][:600]
        chosen = luck.choice(_texts()["lists"][name].split("|"))
        return _filled(" ".join(chosen.split()), luck)

    return re.sub(r"\{(\w+)\}", lambda found: entry(found[1]), frame)


def _function(luck: random.Random) -> str:
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    while True:
        lines = (source := luck.choice(modules).read_text("utf-8")).split("\n")
        nodes = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef))
        found = [lines[node.lineno - 1 : node.end_lineno] for node in nodes]
        if short := [function for function in found if 5 <= len(function) <= 14]:
            return textwrap.dedent("\n".join(luck.choice(short)))


@cache
def _texts() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("prompts.toml").read_text("utf-8"))
