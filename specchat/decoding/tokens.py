"""Sequences are arrays, so that comparing two costs microseconds at any length."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Tokens: TypeAlias = NDArray[np.int32]
Logits: TypeAlias = NDArray[np.float32]
Ranking: TypeAlias = list[tuple[int, float]]
"""A position's draw and its runners-up, each with a confidence between 0 and 1."""
Scores: TypeAlias = Logits | list[Ranking]
"""For each position: its logits, or the ranking that a device made of them."""


def as_tokens(ids: Sequence[int] | Tokens = ()) -> Tokens:
    return np.array(ids, dtype=np.int32)


def joined(tokens: Tokens, more: Sequence[int] | Tokens) -> Tokens:
    return np.concatenate((tokens, as_tokens(more)))


def shared_prefix(a: Tokens, b: Tokens) -> int:
    """The length of the start that `a` and `b` have in common."""
    length = min(len(a), len(b))
    if not length:
        return 0
    differs = a[:length] != b[:length]
    first = int(differs.argmax())
    return first if differs[first] else length
