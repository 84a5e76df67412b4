"""A `llama_batch` whose fields are NumPy arrays."""

import ctypes
from collections.abc import Sequence

import llama_cpp as llama
import numpy as np

from specchat.backends.cache import Run


class Batch:
    def __init__(self, size: int, shadows: list[int]) -> None:
        """`shadows` are the branch sequences, one for each rival of a pass."""
        self._branches = shadows
        self._tokens, self._positions, self._owner_counts = np.zeros((3, size), np.int32)
        self._owners = np.zeros((size, 1 + len(shadows)), np.int32)
        self._wanted = np.zeros(size, np.int8)
        self._owner_rows = np.array([row.ctypes.data for row in self._owners], np.uintp)
        ints = ctypes.POINTER(ctypes.c_int32)
        self._native = llama.llama_batch(
            token=self._tokens.ctypes.data_as(ints),
            pos=self._positions.ctypes.data_as(ints),
            n_seq_id=self._owner_counts.ctypes.data_as(ints),
            seq_id=self._owner_rows.ctypes.data_as(ctypes.POINTER(ints)),
            logits=self._wanted.ctypes.data_as(ctypes.POINTER(ctypes.c_int8)),
        )

    def fill(self, runs: Sequence[Run], shadowed: int | None) -> llama.llama_batch:
        """They share the tokens of the slot `shadowed`, each as far as its rival's place."""
        end = 0
        for run in runs:
            first, end = end, end + len(run.tokens)
            self._tokens[first:end] = run.tokens
            self._positions[first:end] = range(run.start, run.start + len(run.tokens))
            self._own(slice(first, end), [run.slot, *(self._branches * (run.slot == shadowed))])
            self._wanted[first:end] = 0
            self._wanted[end - run.rows : end] = 1

            branches = list(zip(self._branches, run.rivals, strict=False))
            for index in range(end - run.rows + 1, end) if branches else ():
                later = (branch for branch, r in branches if r.depth > self._positions[index])
                self._own(index, [run.slot, *later])
            for branch, rival in branches:
                self._tokens[end], self._positions[end] = rival.token, rival.depth
                self._wanted[end] = 1
                self._own(end, [branch])
                end += 1
        self._native.n_tokens = end
        return self._native

    def _own(self, rows: int | slice, sequences: list[int]) -> None:
        self._owners[rows, : len(sequences)] = sequences
        self._owner_counts[rows] = len(sequences)
