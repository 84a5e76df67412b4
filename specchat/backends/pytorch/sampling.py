"""Samples where the logits are, with the host's noise, so that only rankings leave the device.

This mirrors `specchat.decoding.sampling`. No step here waits for the device but the last.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from specchat.backends.pytorch.devices import upload
from specchat.decoding.contracts import Feed
from specchat.decoding.events import Sampling
from specchat.decoding.limits import PENALTY_WINDOW
from specchat.decoding.sampling import MIXERS, RANKED
from specchat.decoding.seeds import derive_seed
from specchat.decoding.tokens import Ranking, Tokens, joined

_LOW = 0xFFFFFFFF


def rank(feeds: Sequence[Feed], logits: Sequence[Tensor]) -> list[list[Ranking]]:
    """For each feed, a ranking of each of its rows."""
    ranked = [_rank(feed, rows) for feed, rows in zip(feeds, logits, strict=True)]
    found = iter(torch.cat(ranked).tolist())
    return [
        [[(int(id_), share) for id_, share in next(found) if share > 0] for _ in range(len(rows))]
        for rows in ranked
    ]


def _rank(feed: Feed, logits: Tensor) -> Tensor:
    """[rows, RANKED, 2]: each contender's id and confidence."""
    assert feed.sampler is not None
    sampling, scores = feed.sampler.sampling, logits.float()
    whole = joined(feed.tokens, feed.draft)
    chain = range(len(whole) + 1 + len(feed.rivals) - len(logits), len(whole) + 1)
    # What each row follows: the start of the sequence, and perhaps a rival.
    pasts: list[tuple[int, list[int]]] = [(length, []) for length in chain]
    pasts += [(len(feed.tokens) + rival.depth, [rival.token]) for rival in feed.rivals]

    if sampling.repeat_penalty != 1:
        seen = _upload([_window(whole, *past) for past in pasts], scores)
        old = scores.gather(1, seen)
        new = torch.where(old > 0, old / sampling.repeat_penalty, old * sampling.repeat_penalty)
        scores = scores.scatter(1, seen, new)
    if sampling.temp:
        positions = [length + len(more) - feed.sampler.origin for length, more in pasts]
        keys = [derive_seed(feed.sampler.seed, position, bits=64) for position in positions]
        noise = _gumbel(_upload([(key >> 32, key & _LOW) for key in keys], scores), scores.shape[1])
        scores = _survivors(scores, sampling) + sampling.temp * noise
    top = scores.topk(min(RANKED, scores.shape[1]))
    # On a tie, the host takes the first, as argmax does and topk may not.
    first = scores.argmax(1, keepdim=True)
    ids = torch.where(top.indices == first, top.indices[:, :1], top.indices)
    ids[:, :1] = first
    return torch.stack((ids.float(), (top.values - scores.logsumexp(1, keepdim=True)).exp()), 2)


def _window(whole: Tokens, length: int, more: list[int]) -> Tokens:
    """The tokens that are penalised, repeated to a fixed number."""
    recent = joined(whole[max(length - PENALTY_WINDOW, 0) : length], more)[-PENALTY_WINDOW:]
    return np.resize(recent, PENALTY_WINDOW)


def _survivors(scores: Tensor, sampling: Sampling) -> Tensor:
    dropped = torch.zeros_like(scores, dtype=torch.bool)
    if sampling.top_k or sampling.top_p < 1:
        best = scores.topk(min(sampling.top_k or scores.shape[1], scores.shape[1]))
        shares = (best.values.double() / sampling.temp).softmax(1)
        beyond = (shares.cumsum(1) - shares >= sampling.top_p) & (sampling.top_p < 1)
        dropped = (~dropped).scatter(1, best.indices, beyond)
    if sampling.min_p:
        dropped |= scores < scores.amax(1, keepdim=True) + math.log(sampling.min_p) * sampling.temp
    return scores.masked_fill(dropped, -torch.inf)


def _gumbel(keys: Tensor, vocabulary: int) -> Tensor:
    ids = torch.arange(vocabulary, device=keys.device)
    hashed = _mix((_mix(ids ^ keys[:, :1]) + keys[:, 1:]) & _LOW)
    return (-(-(-(hashed.double() + 0.5) / 2**32).log1p()).log()).float()


def _mix(x: Tensor) -> Tensor:
    """In 64 bits, of which the low 32 are right even where a product overflows."""
    for shift, factor in MIXERS:
        x = ((x ^ (x >> shift)) * factor) & _LOW
    return x


def _upload(rows: Sequence[object], beside: Tensor) -> Tensor:
    return upload(torch.from_numpy(np.array(rows, np.int64)), beside.device)
