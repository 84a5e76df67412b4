"""Further tries at a completion that does not fit the code below it, or does not lead on to it.

Each follows an earlier try up to some token, takes another of the model's choices there, and goes
on freely. The likeliest such beginning is tried first, and none twice.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from specchat.decoding.constraints import agree
from specchat.decoding.events import Logprobs, Request
from specchat.text.tokenizer import Tokenizer

Beginning: TypeAlias = tuple[float, tuple[int, ...]]
"""A log-probability, and the tokens that have it."""
_BRIDGE = 16  # Tokens of the code below, which a line is judged by.


def beginnings(
    request: Request, places: Sequence[Logprobs], tokenizer: Tokenizer
) -> list[Beginning]:
    """Those that part from a reply in its first line of code, and after its forced tokens."""
    found: list[Beginning] = []
    tokens, logprob = [place.token for place in places], 0.0
    for at, place in enumerate(places):
        written = tokenizer.spell(tokens[:at])
        if b"\n" in written[len(request.heal) :].lstrip():
            break
        unhealed = request.heal[len(written) :]
        for token, own in place.top if at >= len(request.forced) else ():
            if token != place.token and (not unhealed or agree(tokenizer.pieces[token], unhealed)):
                found.append((logprob + own, (*tokens[:at], token)))
        logprob += place.logprob
    return found


def scoring(
    request: Request, written: Sequence[int], text: str, after: str, tokenizer: Tokenizer
) -> tuple[Request, int]:
    """A request for the log-probabilities of `text` and the code below, and where they meet.

    `written` has the tokens that `text` was cut from.
    """
    line, own = request.heal + text.encode(errors="replace"), [*written]
    while not line.startswith(tokenizer.spell(own)):
        own.pop()
    below = "\n".join(after.split("\n", 3)[:3])[: 16 * _BRIDGE].encode(errors="replace")
    tokens = own + tokenizer.encode_bytes(line[len(tokenizer.spell(own)) :] + below)[:_BRIDGE]
    asked = Request(request.prompt, max_tokens=len(tokens), logprobs=0, is_code=True)
    return replace(asked, forced=tokens, reference=tokens), len(own)  # Lookup drafts them all.
