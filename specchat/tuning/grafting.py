"""Gives a draft the target's commonest tokens in place of its own.

A guess then takes one step, under the target's own noise, and can be taught the target's odds.
The draft keeps the size of its vocabulary, and so the cost of its step.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from specchat.decoding.tokens import Tokens
from specchat.text.tokenizer import Tokenizer

_BYTES = 256  # By Zipf's law, a token is about as common as 1 / (its id + this).


def chosen_tokens(target: Tokenizer, draft: Tokenizer, seen: Tokens) -> Tokens:
    """Those that were `seen`, and then those that either tokenizer has learned first."""
    ranks = [min(n, draft.ids.get(piece, n)) for n, piece in enumerate(target.pieces)]
    order = np.array(ranks)
    order[seen] = order[[*target.ends]] = -1
    return np.sort(np.argsort(order, kind="stable")[: len(draft.pieces)]).astype(np.int32)


@dataclass(frozen=True)
class Beginnings:
    """What each of the draft's new tokens starts from."""

    pieces: list[list[int]]
    """Its text in the old tokens. Most have one twin there."""
    log_shares: NDArray[np.float32]
    """The tokens that begin with one old token share its chance, each by how common it is."""

    @classmethod
    def of(cls, tokens: Tokens, target: Tokenizer, draft: Tokenizer, seen: Tokens) -> "Beginnings":
        pieces = _spellings(tokens, target, draft)
        counts = np.bincount(seen, minlength=len(target.pieces))[tokens]
        weights, firsts = counts + _BYTES / (tokens + _BYTES), [each[0] for each in pieces]
        shares = weights / np.bincount(firsts, weights)[firsts]
        return cls(pieces, np.log(shares).astype(np.float32))


def _spellings(tokens: Tokens, target: Tokenizer, draft: Tokenizer) -> list[list[int]]:
    names = {token: name for name, token in target.controls.items()}

    def spelled(token: int) -> list[int]:
        name, piece = names.get(token, ""), target.pieces[token]
        if name in draft.controls:
            return [draft.controls[name]]
        if token in target.ends:
            return sorted(draft.ends)[-1:]
        return (
            [draft.ids[piece]] if piece in draft.ids else draft.encode_bytes(piece or name.encode())
        )

    return [spelled(token) or [0] for token in tokens.tolist()]
