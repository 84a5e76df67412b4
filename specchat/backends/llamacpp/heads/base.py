"""What all heads share: a llama.cpp context of their own, and batches that carry hidden states."""

import ctypes
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import llama_cpp as llama
import numpy as np

from specchat.backends.llamacpp.context import LlamaContext
from specchat.backends.llamacpp.heads.hidden import HiddenStates
from specchat.backends.llamacpp.library import failure_reason
from specchat.decoding.tokens import Logits, Tokens, as_tokens, shared_prefix
from specchat.errors import UserError, WorkerLostError

CHUNK = 256
"""The most entries in one of a head's passes."""


@dataclass(frozen=True)
class Entry:
    """One position of a head's input: a token, a hidden state, or both."""

    sequence: int
    position: int
    token: int | None
    state: Logits | None = None


@dataclass
class _Reading:
    """The tokens that a slot of the head's KV cache stands for, of which it holds `first` on."""

    tokens: Tokens = field(default_factory=as_tokens)
    first: int = 0


class LlamaHead:
    """A head reads the target's hidden states only when it is asked, so a pause costs nothing."""

    block = 1
    context_type: ClassVar[int] = llama.LLAMA_CONTEXT_TYPE_DEFAULT
    spare_cells: ClassVar[int] = CHUNK
    """For blocks at the end of a full context."""

    def __init__(
        self, model: llama.llama_model_p, target: LlamaContext, taps: Sequence[int]
    ) -> None:
        params = llama.llama_context_params.from_buffer_copy(target.params)
        params.ctx_type, params.ctx_other, params.n_rs_seq = self.context_type, target.handle, 0
        params.n_batch = params.n_ubatch = params.n_outputs_max = CHUNK
        params.n_ctx += self.spare_cells
        handle = llama.llama_init_from_model(model, params)
        if not handle:
            raise UserError(
                f"llama.cpp cannot run the head: {failure_reason()}. Use --draft lookup."
            )
        if target.pool:
            target.pool.attach(handle)
        batch, memory = llama.llama_batch_ext_init(handle), llama.llama_get_memory(handle)
        vocab = llama.llama_model_get_vocab(model)
        assert batch is not None and memory is not None and vocab is not None
        self._handle, self._batch, self._memory, self._target = handle, batch, memory, target
        self._row_length = llama.llama_vocab_n_tokens(vocab)
        self._states = HiddenStates(target.handle, taps, target.slots)
        self._readings: dict[int, _Reading] = defaultdict(_Reading)
        target.listeners.append(self._states)

    def backlog(self, tokens: Tokens, slot: int) -> int:
        known = shared_prefix(self._readings[slot].tokens, tokens)
        return max(len(tokens) - known, 1)

    def focus(self, slots: Collection[int]) -> None:
        """A head's cache is too small for idle slots to slow it."""

    def forget(self, slot: int) -> None:
        self._readings.pop(slot, None)
        self._states.replaced(slot)
        self._remove(slot, 0)

    def close(self) -> None:
        if self._handle:
            self._target.listeners.remove(self._states)
            llama.llama_batch_ext_free(self._batch)
            with suppress(WorkerLostError):
                self._target.call(partial(llama.llama_free, self._handle))
        self._handle = llama.llama_context_p(0)

    def _unread(self, tokens: Tokens, slot: int, allowance: int) -> range:
        """The positions whose hidden states to read now, which are then taken as read.

        The state at a position stands for the token that follows it, so the last token has none.
        If the head's cache does not reach the first of them, that cache is emptied.
        """
        for other, read in self._readings.items():  # Its cells must go with the target's.
            if other != slot and self._target.cached(read.tokens, other) < len(read.tokens) - 1:
                read.tokens = as_tokens()
                self._remove(other, 0)
        reading, end = self._readings[slot], len(tokens) - 1
        earliest = end
        if self._target.settle(tokens[:-1], slot):
            earliest = max(self._states.earliest(slot, end), end - allowance)
        start = min(shared_prefix(reading.tokens, tokens), end) - 1
        if start < earliest or start <= reading.first:
            reading.first = start = earliest
            self._remove(slot, 0)
        reading.tokens = tokens.copy() if start < end else as_tokens()
        return range(start, end)

    def _remove(self, sequence: int, start: int) -> None:
        llama.llama_memory_seq_rm(self._memory, sequence, start, -1)

    def _read(self, entries: Sequence[Entry]) -> None:
        for start in range(0, len(entries), CHUNK):
            self._run(entries[start : start + CHUNK], outputs=False)

    def _logits(self, count: int) -> Logits:
        data = llama.llama_get_logits(self._handle)
        return np.ctypeslib.as_array(data, (count, self._row_length))[:, : self._target.vocabulary]

    def _own_states(self, count: int, width: int) -> Logits:
        """The hidden states that the head's last pass gave."""
        data = llama.llama_get_embeddings_nextn(self._handle)
        return np.ctypeslib.as_array(data, (count, width)).copy()

    def _run(
        self, entries: Sequence[Entry], outputs: bool, kind: int = llama.LLAMA_PROCESS_TYPE_DECODE
    ) -> None:
        """All entries have outputs or none has, since some heads' graphs cannot pick among them."""
        llama.llama_batch_ext_clear(self._batch)
        for entry in entries:
            index = self._add(entry)
            # With multimodal rotary embeddings, an entry that has no token takes four positions.
            position = (llama.llama_pos * 4)(*[entry.position] * 3, 0)
            llama.llama_batch_ext_set_pos(self._batch, index, position)
            llama.llama_batch_ext_set_output_logits(self._batch, index, outputs)
        if budget := self._target.budget:
            llama.llama_set_n_threads(self._handle, budget.threads, budget.threads)
        if self._target.call(partial(llama.llama_process, self._handle, kind, self._batch)):
            self._readings.clear()
            raise UserError(
                f"llama.cpp could not run the head: {failure_reason()}. Use --draft lookup."
            )

    def _add(self, entry: Entry) -> int:
        batch, state = self._batch, None
        if entry.state is not None:
            data = entry.state.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
            state = llama.llama_embd(data, 1, len(entry.state))
        if entry.token is None:
            assert state is not None
            return int(llama.llama_batch_ext_add_embd(batch, entry.sequence, state))
        index: int = llama.llama_batch_ext_add_token(batch, entry.sequence, entry.token)
        if state is not None and self.context_type == llama.LLAMA_CONTEXT_TYPE_MTP:
            llama.llama_batch_ext_set_embd_state(batch, index, state)
        elif state is not None:
            llama.llama_batch_ext_set_embd_token(batch, index, state)
        return index
