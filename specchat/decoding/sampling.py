"""Exact sampling by the Gumbel-max trick.

The noise is a pure function of (seed, position, token), so the draw at a position does not
depend on what was drafted, and a draft model that sees the same noise often makes the same draw.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from specchat.decoding.constraints import Constraint
from specchat.decoding.events import Logprobs, Sampling
from specchat.decoding.limits import PENALTY_WINDOW
from specchat.decoding.seeds import derive_seed
from specchat.decoding.tokens import Logits, Ranking, Tokens, joined
from specchat.errors import UserError

RANKED = 3
"""The length of a ranking."""
MIXERS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1))
"""MurmurHash3's finaliser, as shifts and factors: every input bit moves every output bit."""
_NOISE_RANGE = 26.1  # 32-bit noise lies in [-3.2, 22.9], so no token further behind can win.
_CONTENDER_RANGE = 9.0  # Logits further behind than this add nothing to a confidence.

Ids = NDArray[np.intp]


@dataclass(frozen=True)
class Sampler:
    sampling: Sampling
    seed: int
    origin: int = 0
    """Where the reply starts in the sequence. Positions count from there."""
    constraint: Constraint | None = None
    """It has been told of the reply's tokens."""

    @property
    def portable(self) -> "Sampler | None":
        """This sampler, if a device can draw as it does."""
        own = self.sampling
        on_host = self.constraint or own.bias or own.presence_penalty or own.frequency_penalty
        return None if on_host else self

    def draw(self, logits: Logits | Ranking, tokens: Tokens) -> int:
        """The token that follows `tokens`, given its row of logits."""
        if isinstance(logits, list):
            if logits:
                return logits[0][0]
        elif self.sampling.temp == 0:
            logits = self._processed(logits, tokens, ())
            if math.isfinite(logits[best := int(logits.argmax())]):
                return best
        else:
            ids, scores = self._perturbed(self._processed(logits, tokens, ()), len(tokens))
            if len(ids) and math.isfinite(scores.max()):
                return int(ids[scores.argmax()])
        raise UserError(
            "The model's output is not a number. Try --dtype float32, or download it again."
        )

    def rank(self, logits: Logits | Ranking, tokens: Tokens, path: Sequence[int] = ()) -> Ranking:
        """The likeliest tokens after `tokens` and `path`. Empty if the logits are not numbers."""
        if isinstance(logits, list):
            return logits
        logits = self._processed(logits, tokens, path)
        if self.sampling.temp == 0:
            ids = np.flatnonzero(logits >= logits.max() - _CONTENDER_RANGE)
            scores = logits[ids]
        else:
            ids, scores = self._perturbed(logits, len(tokens) + len(path))
        if not len(ids) or not math.isfinite(scores.max()):
            return []
        weights = np.exp(scores - scores.max())
        total = float(weights.sum())
        ranked = []
        for _ in range(min(RANKED, len(ids))):
            best = int(weights.argmax())
            ranked.append((int(ids[best]), float(weights[best]) / total))
            weights[best] = -1
        return ranked

    def _processed(self, logits: Logits, tokens: Tokens, path: Sequence[int]) -> Logits:
        """A draft model's row may be longer or shorter than the target's."""
        logits, own = self._penalised(logits, tokens, path), self.sampling
        if own.bias or own.presence_penalty or own.frequency_penalty:
            logits = logits.copy()
            ids, counts = np.unique(joined(tokens[self.origin :], path), return_counts=True)
            known = ids < len(logits)
            logits[ids[known]] -= own.presence_penalty + own.frequency_penalty * counts[known]
            for token, bias in own.bias:
                logits[token : token + 1] += bias
        if self.constraint and (mask := self.constraint.mask(path)) is not None:
            size = min(len(mask), len(logits))
            logits = np.where(mask[:size], logits[:size], np.float32(-np.inf))
        return logits

    def _penalised(self, logits: Logits, tokens: Tokens, path: Sequence[int]) -> Logits:
        penalty = self.sampling.repeat_penalty
        if penalty == 1:
            return logits
        seen = joined(tokens[-PENALTY_WINDOW:], path)[-PENALTY_WINDOW:]
        seen = seen[(seen >= 0) & (seen < len(logits))]
        logits = logits.copy()
        logits[seen] = np.where(logits[seen] > 0, logits[seen] / penalty, logits[seen] * penalty)
        return logits

    def _perturbed(self, logits: Logits, length: int) -> tuple[Ids, Logits]:
        ids = survivors(logits, self.sampling)
        noise = gumbel(self.seed, length - self.origin, ids)
        return ids, logits[ids] + np.float32(self.sampling.temp) * noise


def logprobs_of(logits: Logits, token: int, count: int) -> Logprobs:
    top = logits.max()
    whole = float(top) + math.log(np.exp(logits - top).sum(dtype=np.float64))
    best = np.argpartition(logits, -count)[len(logits) - count :].tolist()
    pairs = sorted(((id_, float(logits[id_]) - whole) for id_ in best), key=lambda pair: -pair[1])
    return Logprobs(token, float(logits[token]) - whole, tuple(pairs))


def survivors(logits: Logits, sampling: Sampling) -> Ids:
    """The tokens that top-k, top-p and min-p leave. Only those near the top are sorted."""
    top = logits.max()
    reach = min(_NOISE_RANGE, -math.log(sampling.min_p)) if sampling.min_p else _NOISE_RANGE
    # Top-p measures shares of all that top-k leaves, so min-p must not cut before it.
    first_cut = _NOISE_RANGE if sampling.top_p < 1 else reach
    ids = np.flatnonzero(logits >= top - first_cut * sampling.temp)
    if 0 < sampling.top_k < len(ids):
        ids = ids[np.argpartition(logits[ids], -sampling.top_k)[-sampling.top_k :]]
    if sampling.top_p < 1 and math.isfinite(top):
        shares = np.exp((logits[ids] - top) / sampling.temp, dtype=np.float64)
        shares /= shares.sum()
        # Shares under this bound cannot add up to the part that top-p discards.
        near = np.flatnonzero(shares >= (1 - sampling.top_p) / len(ids))
        order = near[np.argsort(-shares[near], kind="stable")]
        ids = ids[order[: np.searchsorted(shares[order].cumsum(), sampling.top_p) + 1]]
        ids = ids[logits[ids] >= top - reach * sampling.temp]
    return ids


def gumbel(seed: int, position: int, ids: Ids) -> Logits:
    """Standard Gumbel noise for the given tokens, from a counter-based generator."""
    key = derive_seed(seed, position, bits=64)
    hashed = _mix(_mix(ids.astype(np.uint32) ^ np.uint32(key >> 32)) + np.uint32(key & 0xFFFFFFFF))
    uniform = (hashed + 0.5) / 2**32
    noise: Logits = (-np.log(-np.log1p(-uniform))).astype(np.float32)
    return noise


def _mix(x: NDArray[np.uint32]) -> NDArray[np.uint32]:
    for shift, factor in MIXERS:
        x = ((x ^ (x >> shift)) * np.uint32(factor)).astype(np.uint32, copy=False)
    return x
