"""An image stands in a sequence as ids below zero, one for each of its cells in the KV cache.

The ids come from a digest, so prefixes compare as they do for text. An image is one or more parts,
and a part is read whole or not at all. Two bits of each id say where a part starts, and whether
the cell takes a position: Qwen's models give an image fewer positions than cells.
"""

import hashlib

import numpy as np

from specchat.decoding.tokens import Tokens

_STARTS, _ADVANCES = 1, 2


def part_ids(digest: bytes, cells: int, positions: int) -> Tokens:
    noise = np.frombuffer(hashlib.shake_256(digest).digest(4 * cells), np.int32)
    ids: Tokens = (noise | np.int32(-(1 << 31))) & ~(_STARTS | _ADVANCES)
    ids[0] |= _STARTS
    ids[:positions] |= _ADVANCES
    return ids


def is_inside_part(tokens: Tokens, cut: int) -> bool:
    return bool(cut < len(tokens) and tokens[cut] < 0 and not tokens[cut] & _STARTS)


def whole_parts(tokens: Tokens, cut: int, step: int = -1) -> int:
    """The nearest cut that is inside no part: the one before, or with a `step` of 1 the next."""
    while is_inside_part(tokens, cut):
        cut += step
    return cut


def next_cut(tokens: Tokens, start: int, most: int) -> int:
    """The end of what one pass reads from `start`: one part, or `most` tokens of text."""
    if tokens[start] < 0:
        return whole_parts(tokens, start + 1, 1)
    cells = np.flatnonzero(tokens[start : start + most] < 0)
    return start + int(cells[0] if len(cells) else most)


def position_after(tokens: Tokens) -> int:
    return len(tokens) - int(np.count_nonzero((tokens < 0) & (tokens & _ADVANCES == 0)))
