"""Attention in the real ggml, against float64."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from tests.support.ggml import Graph, call
from tests.support.kernels import AVX2, attached, needs_kernels

pytestmark = needs_kernels


@dataclass(frozen=True)
class Problem:
    queries: np.ndarray  # [tokens, heads, size]
    keys: np.ndarray  # [positions, heads of keys, size]
    values: np.ndarray
    mask: np.ndarray  # [tokens, positions]
    cap: float = 0.0
    alibi: float = 0.0
    sinks: np.ndarray | None = None

    @property
    def scale(self):
        return self.keys.shape[-1] ** -0.5

    def exact(self):
        heads = self.queries.shape[1]
        keys, values = (
            part.astype(np.float64).repeat(heads // part.shape[1], axis=1)
            for part in (self.keys, self.values)
        )
        scores = np.einsum("thd,phd->thp", self.queries, keys) * self.scale
        if self.cap:
            scores = self.cap * np.tanh(scores / self.cap)
        even = 2 ** int(np.log2(heads))
        powers = [*range(1, even + 1), *(n + 0.5 for n in range(heads - even))]
        scores += 2 ** (-self.alibi / even * np.array(powers))[:, None] * self.mask[:, None]
        sinks = np.full((heads, 1), -np.inf) if self.sinks is None else self.sinks[:, None]
        top = np.maximum(scores.max(axis=2, keepdims=True), sinks)
        weights = np.exp(scores - top)
        weights /= weights.sum(axis=2, keepdims=True) + np.exp(sinks - top)
        return np.einsum("thp,phd->thd", weights, values)

    def solve(self, kernels, luck, threads=2, listed=False):
        """The positions are written to cells in a random order, among cells that hold rubbish."""
        (positions, key_heads, _), (tokens, heads, _) = self.keys.shape, self.queries.shape
        size = (positions + 32) // 32 * 32 + int(luck.choice([0, 0, 0, 5]))
        cells = luck.permutation(size)[:positions].astype(np.int64)
        columns = np.sort(cells) if listed else np.arange(size)
        mask = np.full((tokens, len(columns) + 3 * listed), -np.inf, np.float16)
        mask[:, np.searchsorted(columns, cells)] = self.mask
        with Graph() as graph, kernels.profile() as profile:
            caches, writes, views = [], [], []
            for part in (self.keys, self.values):
                with kernels.use_kernels(1):
                    cache = graph.empty((size, part[0].size), "F16", name=b"cache_")
                call("backend_buffer_clear", graph.buffers[-1], 0xFF)  # Not a number.
                caches.append(cache)
                rows = graph.tensor(part.reshape(positions, -1).astype(np.float32))
                writes.append(graph.op("set_rows", cache, rows, graph.tensor(cells)))
                views.append(graph.op("reshape_3d", cache, part.shape[2], key_heads, size))
            sources = [
                graph.op("permute", t, 0, 2, 1, 3) for t in (graph.tensor(self.queries), *views)
            ]
            sources.append(graph.tensor(mask))
            if listed:
                sources.append(graph.tensor(np.int32([*columns, -1, -1, -1])))
            name = "flash_attn_ext_rows" if listed else "flash_attn_ext"
            node = graph.op(name, *sources, self.scale, self.alibi, self.cap)
            if self.sinks is not None:
                call("flash_attn_ext_add_sinks", node, graph.tensor(self.sinks))
            shape = tokens, heads, self.values.shape[2]
            found = graph.run(*writes, node, shape=shape, threads=threads)
            for cache, part in zip(caches, (self.keys, self.values), strict=True):
                saved = graph.read(cache, np.empty((size, *part.shape[1:]), np.float16))
                np.testing.assert_array_equal(saved[cells], part)  # As llama.cpp would export it.
        assert profile.attentions == 1
        return found


def random_problem(luck, tokens):
    """One to three sequences, each causal, with a window or without."""
    positions = tokens + int(luck.choice([0, 1, 31, 100, 300]))
    key_heads, sharing = int(luck.choice([1, 2, 3, 4, 8])), int(luck.choice([1, 1, 3, 4]))
    key_size, value_size = [(16, 16), (64, 64), (80, 80), (128, 128), (96, 48)][luck.integers(5)]
    owners = luck.integers(luck.choice([1, 1, 3]), size=positions)
    owners[-tokens:].sort()
    behind = np.arange(positions)[-tokens:, None] - np.arange(positions)
    seen = (behind >= 0) & (behind < luck.choice([1, 7, 50, 999, 999]))
    seen &= owners[-tokens:, None] == owners
    alibi, sharpness = float(luck.choice([0, 0, 8])), luck.choice([0, 1, 3, 30])
    return Problem(
        np.float32(luck.normal(size=(tokens, key_heads * sharing, key_size)) * sharpness),
        np.float16(luck.normal(size=(positions, key_heads, key_size))),
        np.float16(luck.normal(size=(positions, key_heads, value_size)) * luck.choice([1, 9000])),
        np.where(seen, -behind * bool(alibi), -np.inf),
        float(luck.choice([0, 0, 5, 50])),
        alibi,
        np.float32(luck.normal(size=key_heads * sharing) * 4) if luck.random() < 0.4 else None,
    )


@pytest.mark.parametrize("tokens", [1, 2, 3, 5, 6, 8, 17, 64, 100])
def test_attention_agrees_with_float64(kernels, tokens):
    luck = np.random.default_rng(tokens)
    for turn in range(8):
        problem = random_problem(luck, tokens)
        found = problem.solve(kernels, luck, threads=1 + turn % 3, listed=turn % 2)
        # A score is rounded in proportion to its size, and a weight in proportion to that error.
        allowed = 2e-6 * (2 + np.abs(problem.queries).max() + problem.cap / 4)
        assert np.abs(found - problem.exact()).max() <= allowed * np.abs(problem.values).max()


@pytest.mark.parametrize("seed", range(12))
def test_a_token_has_the_same_bits_wherever_its_cells_lie_and_whatever_is_beside_it(kernels, seed):
    luck = np.random.default_rng(seed)
    problem = random_problem(luck, 14)
    together = problem.solve(kernels, luck, threads=2 + seed % 2, listed=seed % 3 > 0)
    for token in (0, 6, 13):
        seen = problem.mask[token] > -np.inf
        alone = replace(
            problem,
            queries=problem.queries[token, None],
            keys=problem.keys[seen],
            values=problem.values[seen],
            mask=problem.mask[token, None][:, seen],
        )
        assert alone.solve(attached(AVX2), luck, threads=1).tobytes() == together[token].tobytes()


def test_a_guess_that_overflows_does_not_reach_the_tokens_before_it(kernels):
    luck = np.random.default_rng(0)
    keys, values = np.float16(luck.normal(size=(2, 5, 2, 32)))
    mask = np.triu(np.full((5, 5), -np.inf), 1)
    problem = Problem(np.float32(luck.normal(size=(5, 2, 32))), keys, values, mask)
    before = problem.solve(kernels, luck)
    keys[-1], values[-1, 0], values[-1, 1] = np.inf, -np.inf, np.nan
    assert problem.solve(kernels, luck)[:-1].tobytes() == before[:-1].tobytes()


@pytest.mark.parametrize("size", [2, 4094, 4096, 100_002, 5_000_002])
def test_clearing_a_cache_fills_it_to_both_ends(kernels, size):
    with Graph() as graph, kernels.use_kernels(1):
        cache = graph.tensor(np.ones(size // 2, np.float16), name=b"cache_")
        for value in (7, 0):
            call("backend_buffer_clear", graph.buffers[-1], value)
            assert (graph.read(cache, np.empty(size, np.uint8)) == value).all()
