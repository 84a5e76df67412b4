"""What the rest of specchat knows of a model's vocabulary, whichever backend loaded it."""

import codecs
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from llguidance import LLTokenizer

ENDS_KEY = "specchat.end_tokens"
"""In a GGUF file that we convert: all of them, since the format has places for only three."""
_SLICE = 1 << 16  # Characters.
_STRAY_BYTES = re.compile("( ?[\udc80-\udcff]+)")


@dataclass(frozen=True)
class Infill:
    """The control tokens that frame a fill-in-the-middle prompt."""

    prefix: int
    suffix: int
    middle: int
    repository: int | None = None
    separator: int | None = None
    """It stands before each file's name, if the model was trained on whole repositories."""


@dataclass(frozen=True)
class Tokenizer:
    split: Callable[[str, bool], list[int]]
    """Text to tokens, with no start token. The flag lets control tokens' names be parsed."""
    pieces: Sequence[bytes]
    """Each token's text, which is empty for a control token. Padding ids are left out."""
    controls: Mapping[str, int]
    ends: frozenset[int]
    start: int | None = None
    """The token that the model expects in front of every text."""
    infill: Infill | None = None
    chat_template: str | None = None
    bos_text: str = ""
    eos_text: str = ""
    suppressed: frozenset[int] = frozenset()
    """Tokens that the model's makers say it must never write."""

    def encode(self, text: str) -> list[int]:
        """Tokenise the start of a document. A control token's name stays text."""
        return self.started(self.split(text, False))

    def encode_inner(self, text: str) -> list[int]:
        """Tokenise text from the middle of a document, where no space may be added in front."""
        return self.split_inner(text, False)

    def encode_bytes(self, data: bytes) -> list[int]:
        """Like `encode_inner`. Parts of characters, as at either end, are matched greedily."""
        tokens: list[int] = []
        for index, text in enumerate(_STRAY_BYTES.split(data.decode(errors="surrogateescape"))):
            tokens += self.encode_inner(text) if text and not index % 2 else []
            rest = text.encode(errors="surrogateescape") if index % 2 else b""
            while rest:
                size = next((n for n in range(len(rest), 1, -1) if rest[:n] in self.ids), 1)
                tokens += [self.ids[rest[:size]]] if rest[:size] in self.ids else []
                rest = rest[size:]
        return tokens

    def split_inner(self, text: str, controls: bool) -> list[int]:
        return (
            split_inner(self.split, text, controls)
            if self.adds_space
            else self.split(text, controls)
        )

    def far_over(self, text: str, limit: int) -> int | None:
        """A number of tokens that `text` exceeds, if its start shows it to be far over `limit`.

        This spares tokenising megabytes only to refuse them. A short text is left to be counted.
        """
        count = 0
        for end in range(_SLICE, len(text) - _SLICE, _SLICE):
            count += len(self.split(text[end - _SLICE : end], False))
            if count > 2 * limit:
                return count
        return None

    def started(self, tokens: list[int]) -> list[int]:
        """`tokens` behind one start token, if the model has one."""
        if self.start is None or tokens[:1] == [self.start]:
            return tokens
        return [self.start, *tokens]

    def spell(self, tokens: Iterable[int]) -> bytes:
        return b"".join(self.pieces[token] for token in tokens)

    def decode(self, tokens: Iterable[int]) -> str:
        return text_decoder().decode(self.spell(tokens))

    @cached_property
    def adds_space(self) -> bool:
        """Whether encoding puts a space before the text, as SentencePiece does."""
        return self.spell(self.split("a", False)).startswith(b" ")

    @cached_property
    def ids(self) -> dict[bytes, int]:
        """Each text's token. SentencePiece lists single bytes first, and then prefers others."""
        return {piece: token for token, piece in enumerate(self.pieces) if piece}

    @cached_property
    def control_pattern(self) -> re.Pattern[str]:
        """Matches any control token's name, as one group."""
        return any_of(self.controls)

    @cached_property
    def for_grammars(self) -> "LLTokenizer":
        """It takes a while to make, so it is made on first use."""
        from specchat.text.grammar import guided_tokenizer

        return guided_tokenizer(self.pieces, self.controls, self.encode_inner)


def any_of(names: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted(filter(None, names), key=len, reverse=True)
    return re.compile("(" + ("|".join(map(re.escape, longest_first)) or "(?!)") + ")")


def split_inner(split: Callable[[str, bool], list[int]], text: str, controls: bool) -> list[int]:
    """Tokenise behind a new line, so that SentencePiece puts no space in front."""
    anchor, tokens = split("\n", False), split("\n" + text, controls)
    return tokens[len(anchor) :] if tokens[: len(anchor)] == anchor else split(text, controls)


def text_decoder() -> codecs.IncrementalDecoder:
    """Holds back a character until its last byte comes, and drops bytes that form none."""
    return codecs.getincrementaldecoder("utf-8")("ignore")
