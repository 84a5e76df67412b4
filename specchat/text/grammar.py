"""Grammars for llguidance, written in its dialect of Lark."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from specchat.errors import UsageError

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

    from specchat.text.tokenizer import Tokenizer

MOST_OPTIONAL_KEYS = 1000
"""Of one object. The parser holds four items for each while it chooses the next."""
_LONGEST_FORCED = 4000  # Characters. Finding forced text takes time for all of it, in each round.
# With one way to space it, all of JSON's punctuation is forced, and so drafted for free.
_ONE_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# A tool's arguments are spaced as the model was trained to, and its author cannot mend its schema.
_FOR_TOOLS = {
    "item_separator": ", ?",
    "key_separator": ": ?",
    "json_allow_general_unicode_escapes": True,
    "lenient": True,
    "coerce_one_of": True,
}


@dataclass(frozen=True)
class Grammar:
    matcher: "LLMatcher"
    """It stays at the grammar's start. A reply takes a copy."""
    optional: bool = False
    """Whether the reply may end before the grammar has begun."""
    expected_tokens: int = 0
    """A rough length, if the grammar says anything of it."""
    forces: bool = True
    """If not, the matcher must not be asked for forced text, which would spoil its masks."""


def json_rule(schema: Any, for_tool: bool = False) -> str:
    schema = {} if schema is True else schema
    own = schema.get("x-guidance")
    options = (
        _ONE_SPACING | (_FOR_TOOLS if for_tool else {}) | (own if isinstance(own, dict) else {})
    )
    return f"%json {json.dumps(schema | {'x-guidance': options})}"


def regex_rule(pattern: str) -> str:
    """The whole text must match, so anchors at its ends add nothing."""
    from llguidance import regex_to_lark

    bare = re.sub(r"^\^|(?<!\\)((?:\\\\)*)\$$", r"\1", pattern)
    return f"/{regex_to_lark(bare)}/"


def literal(text: str, tokenizer: "Tokenizer") -> str:
    """`text`, in which control tokens' names stand for the tokens."""
    parts = enumerate(tokenizer.control_pattern.split(text))
    return " ".join(
        f"<[{tokenizer.controls[part]}]>" if index % 2 else json.dumps(part, ensure_ascii=False)
        for index, part in parts
        if part
    )


def check_grammar(lark: str, name: str) -> None:
    """Refuse what llguidance cannot enforce. That needs no model."""
    from llguidance import LLMatcher

    failed, messages = LLMatcher.validate_grammar_with_warnings(lark)
    if failed:
        raise _refusal(name, messages[0])


def compile_grammar(
    lark: str, name: str, tokenizer: "Tokenizer", optional: bool = False, expected_tokens: int = 0
) -> Grammar:
    """This and the first mask may take seconds, so they are done before a job is submitted."""
    from llguidance import LLMatcher, LLParserLimits

    if not (forces := max(map(len, lark.split('"'))) <= _LONGEST_FORCED):
        lark = f'%llguidance {{"no_forcing": true}}\n{lark}'
    items = 8 * MOST_OPTIONAL_KEYS
    limits = LLParserLimits(max_items_in_row=items, step_max_items=25 * items)
    matcher = LLMatcher(tokenizer.for_grammars, lark, log_level=0, limits=limits)
    if not matcher.is_error():
        matcher.compute_bitmask()
    if matcher.is_error():
        raise _refusal(name, matcher.get_error())
    return Grammar(matcher, optional, expected_tokens, forces)


def _refusal(name: str, message: str) -> UsageError:
    return UsageError(f"{name} cannot be enforced: {reason_in(message)}. Change or remove that.")


def reason_in(message: str) -> str:
    """llguidance's complaint, without its listing of the grammar."""
    if "u16::MAX" in message:
        return "it has over 65,000 parts"
    lines = re.findall(r"(?m)^error: (.*)", message) or message.strip().splitlines()
    return re.sub(r"^(at \d+\(\d+\): |failed to compile JSON schema: )+", "", lines[0])[
        :200
    ].rstrip(".")


def guided_tokenizer(
    pieces: Sequence[bytes], controls: Mapping[str, int], encode: Callable[[str], list[int]]
) -> "LLTokenizer":
    """Its end token is one past the vocabulary, and stands for all of the model's own."""
    from llguidance import LLTokenizer, TokenizerWrapper

    spelled = [*pieces, b"<end>"]
    special = {token: name for name, token in controls.items() if token < len(pieces)}
    for token, name in special.items():
        spelled[token] = name.encode()

    class Vocabulary:
        tokens, special_token_ids = spelled, (*special, len(pieces))
        eos_token_id, bos_token_id = len(pieces), None

        def __call__(self, data: bytes) -> list[int]:
            return encode(data.decode())

    return LLTokenizer(TokenizerWrapper(Vocabulary()))
