"""Gives a draft's head the target's commonest tokens in place of its own.

A guess then takes one step, under the target's own noise, and can be taught the target's odds.
The head keeps its size, and so its cost. The draft goes on reading in the tokens that it knows.
"""

import numpy as np
from numpy.typing import NDArray

from specchat.decoding.tokens import Tokens
from specchat.drafters.grafted import Graft
from specchat.text.tokenizer import Tokenizer

_BYTES = 256  # By Zipf's law, a token is about as common as 1 / (its id + this).
_MOST_PIECES = 6


def graft_for(target: Tokenizer, draft: Tokenizer, seen: Tokens) -> Graft:
    """The head gets the tokens that were `seen`, then those that either tokenizer ranks first."""
    ranks = np.array([min(n, draft.ids.get(piece, n)) for n, piece in enumerate(target.pieces)])
    ranks[seen] = ranks[[*target.ends]] = -1
    written = np.sort(np.argsort(ranks, kind="stable")[: len(draft.pieces)]).astype(np.int32)
    names = {token: name for name, token in target.controls.items()}
    pieces = np.full((len(target.pieces), _MOST_PIECES), -1, np.int32)
    for token, text in enumerate(target.pieces):
        if (name := names.get(token, "")) in draft.controls:
            own = [draft.controls[name]]
        elif token in target.ends:
            own = sorted(draft.ends)[-1:]
        else:
            own = (
                [draft.ids[text]]
                if text in draft.ids
                else draft.encode_bytes(text or name.encode())
            )
        own = own[:_MOST_PIECES] or [0]
        pieces[token, : len(own)] = own
    return Graft(written, pieces)


def log_shares(graft: Graft, seen: Tokens) -> NDArray[np.float32]:
    """The new tokens that begin with one old token share its chance, each by how common it is."""
    tokens = graft.written
    weights = np.bincount(seen, minlength=len(graft.pieces))[tokens] + _BYTES / (tokens + _BYTES)
    firsts = graft.pieces[tokens, 0]
    shares: NDArray[np.float32] = np.log(weights / np.bincount(firsts, weights)[firsts], dtype="f")
    return shares
