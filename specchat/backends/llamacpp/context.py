"""A llama.cpp context, driven through `llama_decode` with no copies."""

import ctypes
from collections.abc import Sequence

import llama_cpp as llama
import numpy as np

from specchat.backends.cache import NO_LOGITS, PrefixCache, Run
from specchat.backends.llamacpp.library import failure_reason
from specchat.decoding.contracts import MAX_DRAFT
from specchat.decoding.tokens import Logits
from specchat.errors import UserError

_RIVALS = 4
_RECURRENT_PART = llama.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY


class LlamaContext(PrefixCache):
    """Each slot is a llama.cpp sequence.

    A lone slot can also score rivals. Each rival gets a sequence of its own, which shares
    every cache cell before the rival with the slot's.
    """

    def __init__(
        self,
        model: llama.llama_model_p,
        vocabulary: int,
        capacity: int,
        slots: int,
        threads: int,
        on_gpu: bool,
    ) -> None:
        recurrent = llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model)
        rivals = _RIVALS if slots == 1 and not recurrent else 0
        # A processor reads short pieces as fast as long ones, and Ctrl-C waits for only one.
        super().__init__(capacity, slots, 512 if on_gpu else 64, recurrent, rivals)
        widest = slots * (self.piece + MAX_DRAFT + 1) + rivals

        params = llama.llama_context_default_params()
        params.n_ctx = capacity * slots
        params.n_batch, params.n_ubatch = widest, min(widest, 512)
        params.n_seq_max = slots + rivals
        params.n_threads = params.n_threads_batch = threads
        params.kv_unified = True
        params.swa_full = True  # Or a rollback past the window would find its cells gone.
        params.no_perf = True
        params.offload_kqv = params.op_offload = on_gpu
        if not on_gpu:  # On a processor it slows decoding, and the more so as the context grows.
            params.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        if llama.llama_model_ftype(model) == llama.LLAMA_FTYPE_ALL_F32:
            params.type_k = params.type_v = llama.GGML_TYPE_F32
        handle = llama.llama_init_from_model(model, params)
        if not handle:
            raise UserError(
                f"llama.cpp cannot open a context of {capacity} tokens: {failure_reason()}. "
                "Try a smaller --ctx-size."
            )
        memory, vocab = llama.llama_get_memory(handle), llama.llama_model_get_vocab(model)
        assert memory is not None and vocab is not None
        self._handle, self._memory = handle, memory
        self._vocabulary, self._row_length = vocabulary, llama.llama_vocab_n_tokens(vocab)
        self._rival_sequences = range(1, 1 + rivals)
        self._branched_at: int | None = None
        self._batch = _Batch(widest, 1 + rivals)

    def close(self) -> None:
        if self._handle:
            llama.llama_free(self._handle)
        self._handle = llama.llama_context_p(0)

    def _run(self, runs: Sequence[Run]) -> list[Logits]:
        if runs[0].rivals:
            self._branched_at = runs[0].start + len(runs[0].tokens) - runs[0].rows + 1
        if llama.llama_decode(self._handle, self._batch.fill(runs)):
            raise UserError(
                f"llama.cpp could not run the model: {failure_reason()}. Try a smaller --ctx-size."
            )
        counts = [run.rows + len(run.rivals) for run in runs]
        if not sum(counts):
            llama.llama_synchronize(self._handle)
            return [NO_LOGITS] * len(runs)
        shape = (sum(counts), self._row_length)
        logits = np.ctypeslib.as_array(llama.llama_get_logits(self._handle), shape)
        ends = np.cumsum(counts).tolist()
        return [
            logits[end - n : end, : self._vocabulary] for n, end in zip(counts, ends, strict=True)
        ]

    def _truncate(self, slot: int, length: int) -> bool:
        if not self.max_rivals:
            return bool(llama.llama_memory_seq_rm(self._memory, slot, length, -1))
        branched_at, self._branched_at = self._branched_at, None
        if not llama.llama_memory_seq_rm(self._memory, -1, length, -1):
            return False
        if branched_at is not None:
            for sequence in self._rival_sequences:
                llama.llama_memory_seq_rm(self._memory, sequence, branched_at, -1)
                llama.llama_memory_seq_cp(self._memory, slot, sequence, branched_at, -1)
        return True

    def _promote(self, slot: int, rival: int, position: int) -> None:
        llama.llama_memory_seq_rm(self._memory, slot, position, -1)
        sequence = self._rival_sequences[rival]
        llama.llama_memory_seq_cp(self._memory, sequence, slot, position, position + 1)
        self._truncate(slot, position + 1)

    def _save(self, slot: int) -> object:
        size = llama.llama_state_seq_get_size_ext(self._handle, slot, _RECURRENT_PART)
        state = (ctypes.c_uint8 * size)()
        llama.llama_state_seq_get_data_ext(self._handle, state, size, slot, _RECURRENT_PART)
        return state

    def _restore(self, slot: int, length: int, state: object) -> None:
        assert isinstance(state, ctypes.Array)
        restored = llama.llama_state_seq_set_data_ext(
            self._handle, state, len(state), slot, _RECURRENT_PART
        )
        if not (restored and self._truncate(slot, length)):
            raise UserError("llama.cpp cannot roll this model back. Run it with --draft none.")


class _Batch:
    """A `llama_batch` whose fields are NumPy arrays."""

    def __init__(self, size: int, sequences: int) -> None:
        self._tokens, self._positions, self._owner_counts = np.zeros((3, size), np.int32)
        self._owners = np.zeros((size, sequences), np.int32)
        self._wanted = np.zeros(size, np.int8)
        self._owner_rows = self._owners.ctypes.data + np.arange(size, dtype=np.uintp) * (
            4 * sequences
        )
        ints = ctypes.POINTER(ctypes.c_int32)
        self._native = llama.llama_batch(
            token=self._tokens.ctypes.data_as(ints),
            pos=self._positions.ctypes.data_as(ints),
            n_seq_id=self._owner_counts.ctypes.data_as(ints),
            seq_id=self._owner_rows.ctypes.data_as(ctypes.POINTER(ints)),
            logits=self._wanted.ctypes.data_as(ctypes.POINTER(ctypes.c_int8)),
        )

    def fill(self, runs: Sequence[Run]) -> llama.llama_batch:
        sequences = self._owners.shape[1]
        end = 0
        for run in runs:
            first, end = end, end + len(run.tokens)
            self._tokens[first:end] = run.tokens
            self._positions[first:end] = range(run.start, run.start + len(run.tokens))
            self._owners[first:end] = range(run.slot, run.slot + sequences)
            self._owner_counts[first:end] = sequences
            self._wanted[first:end] = 0
            self._wanted[end - run.rows : end] = 1
            if run.rivals:
                for index in range(end - run.rows + 1, end):
                    later = (
                        n for n, r in enumerate(run.rivals, 1) if r.depth > self._positions[index]
                    )
                    self._own(index, [run.slot, *later])
            for sequence, rival in enumerate(run.rivals, 1):
                self._tokens[end], self._positions[end] = rival.token, rival.depth
                self._wanted[end] = 1
                self._own(end, [sequence])
                end += 1
        self._native.n_tokens = end
        return self._native

    def _own(self, index: int, sequences: list[int]) -> None:
        self._owners[index, : len(sequences)] = sequences
        self._owner_counts[index] = len(sequences)
