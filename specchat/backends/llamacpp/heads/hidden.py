"""Keeps the target's hidden states, so that a head can read them when it is next worth running."""

from collections.abc import Sequence
from dataclasses import dataclass

import llama_cpp as llama
import numpy as np

from specchat.backends.cache import Run
from specchat.decoding.limits import HEAD_CONTEXT
from specchat.decoding.tokens import Logits

FINAL = -1
"""The tap for the state after the last layer. Any other tap is the number of a layer's input."""


@dataclass
class _Ring:
    rows: Logits
    first: int = 0
    end: int = 0


class HiddenStates:
    """A row for each of a slot's latest tokens, with the taps side by side."""

    def __init__(self, context: llama.llama_context_p, taps: Sequence[int], slots: int) -> None:
        model = llama.llama_get_model(context)
        assert model is not None
        self._context, self._taps = context, taps
        inner, final = llama.llama_model_n_embd(model), llama.llama_model_n_embd_out(model)
        self._widths = [final if tap == FINAL else inner for tap in taps]
        self.width = sum(self._widths)
        self._rings = [
            _Ring(np.empty((HEAD_CONTEXT, self.width), np.float32)) for _ in range(slots)
        ]
        self._of_rivals = np.empty((0, self.width), np.float32)
        for tap in taps:
            if tap == FINAL:
                llama.llama_set_embeddings_nextn(context, True, False)
            else:
                llama.llama_set_embeddings_layer_inp(context, tap, True)

    def scored(self, runs: Sequence[Run]) -> None:
        count = sum(len(run.tokens) + len(run.rivals) for run in runs)
        taps = zip(self._taps, self._widths, strict=True)
        rows = np.hstack([np.ctypeslib.as_array(self._data(tap), (count, n)) for tap, n in taps])
        for run in runs:
            own, self._of_rivals, rows = np.split(
                rows, [len(run.tokens), len(run.tokens) + len(run.rivals)]
            )
            self._write(run.slot, run.start, own)

    def promoted(self, slot: int, rival: int, position: int) -> None:
        self._write(slot, position, self._of_rivals[rival : rival + 1])

    def replaced(self, slot: int) -> None:
        self._rings[slot].first = self._rings[slot].end = 0

    def earliest(self, slot: int, end: int) -> int:
        """Where the unbroken run of rows up to `end` starts. That is `end` if there is none."""
        ring = self._rings[slot]
        return min(ring.first, end) if end <= ring.end else end

    def rows(self, slot: int, start: int, end: int) -> Logits:
        return self._rings[slot].rows[np.arange(start, end) % HEAD_CONTEXT]

    def _write(self, slot: int, start: int, rows: Logits) -> None:
        ring, end = self._rings[slot], start + len(rows)
        ring.rows[np.arange(start, end) % HEAD_CONTEXT] = rows
        first = ring.first if ring.first <= start <= ring.end else start
        ring.first, ring.end = max(first, end - HEAD_CONTEXT), end

    def _data(self, tap: int) -> object:
        if tap == FINAL:
            return llama.llama_get_embeddings_nextn(self._context)
        return llama.llama_get_embeddings_layer_inp(self._context, tap)
