"""What a family of models writes around its thinking, its answer and its calls.

In these texts, white space may stand for any amount of it, and three characters are placeholders.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

NAME, KEY, ID = "\ue001", "\ue002", "\ue003"
"""For a tool's name, an argument's key, and any short word such as a call's id or number."""
SPACE = r"[ \t\n]{0,24}"
OPEN, CLOSE = "<think>", "</think>"
"""A reply's text has these for any model's markers."""


@dataclass(frozen=True)
class Markers:
    opens: str = f"{OPEN}\n"
    closes: str = f"\n{CLOSE}\n\n"
    thinks: bool = False
    """Whether the template knows of thinking. A fine-tune may think even so."""
    before_answer: tuple[str, ...] = ()
    """The template's own comes first."""
    after_answer: str = ""


@dataclass(frozen=True)
class Tags:
    """Arguments that are no JSON object: `opens`, a key, and a value between two more texts."""

    opens: str
    separator: str
    strings: tuple[tuple[str, str], ...]
    """Ways to wrap a string, which stands in them as it is."""
    others: tuple[str, str]
    quote: str = '"'
    """Around the strings inside those other values: JSON's, Python's, or a marker."""


@dataclass(frozen=True)
class CallSyntax:
    """A call is an opening, the name, a middle, the arguments and a tail. Tuples are choices."""

    openings: tuple[str, ...]
    middles: tuple[str, ...]
    tails: tuple[str, ...]
    between: str | None = None
    """What stands for the opening in a further call. None allows one call in a reply."""
    closing: str = ""
    triggers: tuple[str, ...] = ()
    """Starts of an opening that can begin nothing else."""
    tags: Tags | None = None

    def written(self, calls: Iterable[tuple[str, str]]) -> str:
        """For names with their arguments in JSON. Only a syntax without tags can write them."""
        each = (f"{name}{self.middles[0]}{arguments}{self.tails[0]}" for name, arguments in calls)
        return self.openings[0] + (self.between or "").join(each) + self.closing


def words(text: str) -> list[str]:
    """Its parts, between which white space may stand. Around JSON, that is in more places."""
    return re.sub(r'(?<={)(?=")|(?<=[>\[])(?={)|(?<=":)|(?=})|(?<=})(?=<)', " ", text).split()


def pattern(*texts: str, name: str = "") -> str:
    """A regular expression for any of these texts, without the white space at their ends."""
    each = (SPACE.join(exact(word, name=name) for word in words(text)) for text in texts)
    return f"(?:{'|'.join(each)})"


def exact(text: str, key: str = "", name: str = "") -> str:
    """The same with no freedom in white space, as beside a string that stands as it is."""
    filled = text.replace(NAME, name).replace(KEY, key)
    return re.escape(filled).replace(ID, "[A-Za-z0-9_-]{1,64}")


BARE = CallSyntax(('{"name": "',), ('", "arguments": ',), ("}",))
HERMES = CallSyntax(
    ('<tool_call>\n{"name": "',),
    BARE.middles,
    ("}\n</tool_call>",),
    between='\n<tool_call>\n{"name": "',
    triggers=("<tool_call>",),
)
GRANITE = CallSyntax(
    ('<|tool_call|>[{"name": "',), BARE.middles, ("}",), ', {"name": "', "]", ("<|tool_call|>",)
)
ASKED_FOR = (HERMES, GRANITE)
"""What some templates ask for in their system prompt, though they cannot render a call."""

# gpt-oss names the tool before or after its channel, and its template shows only the first way.
HARMONY_SIGNS = ("<|channel|>", "functions.")
_ADDRESSES = tuple(
    f"{channel} to=functions." for channel in ("", "<|channel|>commentary", "<|channel|>analysis")
)
HARMONY = CallSyntax(
    _ADDRESSES,
    tuple(
        f"{channel} {kind}<|message|>"
        for channel in ("<|channel|>commentary", "<|channel|>analysis", "")
        for kind in ("json", "<|constrain|> json", "")
    ),
    ("",),
    triggers=_ADDRESSES,
)
HARMONY_MARKERS = Markers(
    "<|channel|>analysis<|message|>",
    "<|end|><|start|>assistant",
    thinks=True,
    before_answer=tuple(
        f"<|channel|>{channel}<|message|>"
        for channel in (
            *("final", "commentary", "final <|constrain|> json"),
            *(f"{first}<|channel|>final" for first in ("commentary", "analysis", "final")),
        )
    ),
)

KNOWN_MARKERS = {
    "<|channel>": Markers("<|channel>thought\n", "<channel|>", thinks=True),
    "[THINK]": Markers("[THINK]", "[/THINK]", thinks=True),
    "think>": Markers(thinks=True),
    "reasoning_content": Markers(thinks=True),
}
"""By a sign in their source, for templates that never render any thinking."""
