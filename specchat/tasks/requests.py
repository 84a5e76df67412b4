"""The parts that all of the engine's requests share."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from specchat.decoding.events import Event, Request, Sampling
from specchat.errors import PromptTooLongError
from specchat.loading.pair import Pair
from specchat.tasks.task import Task, new_seed
from specchat.text.tokenizer import Tokenizer

_HEALED_TOKENS = 4

Decode: TypeAlias = Callable[[Request], Iterator[Event]]


def make_request(prompt: Sequence[int], task: Task, default_temp: float) -> Request:
    own = task.settings
    temp = default_temp if own.temp is None else own.temp
    penalties = own.repeat_penalty, own.presence_penalty, own.frequency_penalty
    sampling = Sampling(temp, own.top_k, own.top_p, own.min_p, *penalties, task.bias)
    return Request(
        prompt, sampling, new_seed(own), own.max_tokens, own.stop, logprobs=task.logprobs
    )


def refuse_if_huge(pair: Pair, text: str) -> None:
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
