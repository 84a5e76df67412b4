"""What a front end asks for, and the parts that all of the engine's requests share."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from specchat.decoding.events import Request, Sampling
from specchat.errors import PromptTooLongError
from specchat.settings.options import Settings
from specchat.text.messages import Message, Tool
from specchat.text.tokenizer import Tokenizer

if TYPE_CHECKING:  # A command that uses the resident process imports no model's code.
    from specchat.runtime.pair import Pair

_HEALED_TOKENS = 4


@dataclass(frozen=True)
class ChatRequest:
    """The command line, the chat, the API and each of the server's protocols fill this in."""

    messages: Sequence[Message]
    settings: Settings
    """Sampling, shape, thinking and drafting."""
    opening: str = ""
    """The start of the reply, which is to be continued."""
    tools: Sequence[Tool] = ()
    must_call: bool = False
    allowed: Sequence[str] = ()
    """The only tools that may be called. By default, any may."""
    parallel_calls: bool = True
    variables: Mapping[str, object] = field(default_factory=dict)
    """For the chat template."""
    predicted: str = ""
    """Text that the reply should resemble, to draft from."""
    first_block: bool = False
    """Whether to give only the first block of code."""

    @property
    def is_bound(self) -> bool:
        """Whether a grammar holds the whole answer."""
        return self.settings.has_shape or self.must_call

    @property
    def thinks(self) -> bool:
        """Thinking is on by default, as in llama.cpp, unless the reply is bound."""
        usual = self.settings.think != "off" if self.settings.think else not self.is_bound
        return bool(self.variables.get("enable_thinking", usual))


def new_seed(settings: Settings) -> int:
    return secrets.randbits(32) if settings.seed is None else settings.seed


def make_request(prompt: Sequence[int], settings: Settings, default_temp: float) -> Request:
    temp = default_temp if settings.temp is None else settings.temp
    penalties = settings.repeat_penalty, settings.presence_penalty, settings.frequency_penalty
    sampling = Sampling(temp, settings.top_k, settings.top_p, settings.min_p, *penalties)
    return Request(prompt, sampling, new_seed(settings), settings.max_tokens, settings.stop)


def refuse_if_huge(pair: "Pair", text: str) -> None:
    if tokens := pair.tokenizer.far_over(text, pair.context.capacity):
        raise PromptTooLongError(tokens, pair.context.capacity, pair.longest_context, False)


def heal(tokens: Sequence[int], tokenizer: Tokenizer) -> tuple[list[int], bytes]:
    """Take the last word, or run of spaces, off a text that may end inside a token.

    `import nump` is never tokenised as the start of `import numpy` would be. The model is asked
    to write the ending again, and may do so with a token that goes further.
    """
    kept, ending = list(tokens), b""
    while len(kept) > 1 and len(tokens) - len(kept) < _HEALED_TOKENS:
        piece = tokenizer.pieces[kept[-1]]
        in_word = piece[-1:].isalpha() and ending[:1].isalpha()
        if not piece or (ending and not in_word and not (piece + ending).isspace()):
            break
        kept.pop()
        ending = piece + ending
    return kept, ending
