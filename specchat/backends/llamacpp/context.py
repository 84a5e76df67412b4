"""A llama.cpp context, driven through `llama_decode` with no copies."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Protocol

import llama_cpp as llama
import numpy as np

from specchat.backends.cache import NO_LOGITS, PrefixCache, Run, State
from specchat.backends.llamacpp.batch import Batch
from specchat.backends.llamacpp.kernels.bindings import Kernels
from specchat.backends.llamacpp.library import failure_reason
from specchat.backends.llamacpp.remote import Caller, Workers, directly
from specchat.backends.llamacpp.states import PARTIAL, States, state_format
from specchat.backends.llamacpp.threads import ThreadPool
from specchat.decoding.images import position_after
from specchat.decoding.limits import (
    GPU_CHUNK,
    GPU_RIVALS,
    MAX_DRAFT,
    PROCESSOR_CHUNK,
    PROCESSOR_RIVALS,
    SHORT_CONTEXT,
    WORKERS_CHUNK,
    rewind_depth,
)
from specchat.decoding.tokens import Logits
from specchat.errors import UserError, WorkerLostError

if TYPE_CHECKING:  # A build may lack its library.
    from specchat.backends.llamacpp.projector import LlamaProjector

_CUDA_WIDTHS = 9  # Each narrower pass has kernels of its own.


class Listener(Protocol):
    """Hears what goes into the cache."""

    def scored(self, runs: Sequence[Run]) -> None: ...

    def promoted(self, slot: int, rival: int, position: int) -> None: ...

    def replaced(self, slot: int) -> None:
        """The slot has taken tokens that no pass has scored."""


class LlamaContext(PrefixCache):
    """Each slot is a llama.cpp sequence, and all share one pool of cache cells.

    A rival is scored in a branch sequence, which shares the cells on the way to it with one
    slot. llama.cpp's attention may read the whole pool, so idle slots are parked outside
    it. Ours reads only the cells that a pass can see.
    """

    def __init__(
        self,
        model: llama.llama_model_p,
        vocabulary: int,
        capacity: int,
        slots: int,
        threads: int,
        on_gpu: bool,
        own_attention: bool = False,
        rewinds: bool = False,
        kernels: Kernels | None = None,
        workers: Workers | None = None,
        pool: ThreadPool | None = None,
        call: Caller = directly,
        total_capacity: int | None = None,
        small_cache: bool = False,
        image_width: int = 0,
    ) -> None:
        """`rewinds` keeps a recurrent state after each of a pass's tokens, if llama.cpp can."""
        recurrent = llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model)
        self._window = 0 if recurrent else llama.llama_model_n_swa(model)
        # A branch sequence would hold on to the cells that have left the window.
        window_only = bool(self._window) and capacity > SHORT_CONTEXT
        rivals = GPU_RIVALS if on_gpu or workers else PROCESSOR_RIVALS
        rivals = 0 if recurrent or window_only else rivals
        chunk = WORKERS_CHUNK if workers else GPU_CHUNK if on_gpu else PROCESSOR_CHUNK
        super().__init__(capacity, slots, chunk, recurrent, rivals)
        self.workers, self.pool, self.exports = workers, pool, not workers
        self.total_capacity = total_capacity or self.total_capacity
        self.call = call
        """Runs work that may wait for a worker."""
        each = self.prefill_chunk + MAX_DRAFT + 1
        widest = slots * each + rivals
        # Slots that share the room of one get the buffers of one, since most often one is in use.
        busy = 1 if self.total_capacity == capacity else slots

        params = llama.llama_context_default_params()
        params.n_ctx = self.total_capacity
        params.n_batch = max(widest, image_width)
        params.n_ubatch = min(max(busy * each + rivals, image_width), GPU_CHUNK)
        params.n_outputs_max = busy * (MAX_DRAFT + 1) + rivals  # Each has a row of logits ready.
        params.n_seq_max = slots + rivals
        params.n_threads = params.n_threads_batch = threads
        params.n_rs_seq = rewind_depth(slots) if recurrent and rewinds else 0
        params.kv_unified = True
        params.swa_full = not window_only
        params.no_perf = True
        params.offload_kqv, params.op_offload = on_gpu or bool(workers), on_gpu
        # Our attention stands in for flash attention. On a processor, llama.cpp's own costs more
        # for each cell, but skips the cells of other slots.
        is_small = slots == 1 or (busy == 1 and capacity <= SHORT_CONTEXT)
        if is_small and not (on_gpu or workers or own_attention):
            params.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        if llama.llama_model_ftype(model) == llama.LLAMA_FTYPE_ALL_F32:
            params.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED  # It would round.
            params.type_k = params.type_v = llama.GGML_TYPE_F32
        elif small_cache and not own_attention:  # Ours packs the cells of an F16 cache itself.
            params.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_ENABLED
            params.type_k = params.type_v = llama.GGML_TYPE_Q8_0
        handle = llama.llama_init_from_model(model, params)
        if not handle:
            raise UserError(
                f"llama.cpp cannot open a context of {capacity} tokens: {failure_reason()}. "
                "Try a smaller --ctx-size."
            )
        if pool:
            pool.attach(handle)
        memory, vocab = llama.llama_get_memory(handle), llama.llama_model_get_vocab(model)
        assert memory is not None and vocab is not None
        self.handle, self._memory = handle, memory
        self.params, self.slots, self.free_rewind = params, slots, llama.llama_n_rs_seq(handle)
        self.listeners: list[Listener] = []
        self.projector: LlamaProjector | None = None
        self.vocabulary, self._row_length = vocabulary, llama.llama_vocab_n_tokens(vocab)
        self.takes_checkpoints |= bool(self._window)
        self.exports_whole |= bool(self._window)  # An exported slot keeps only its window.
        self.shares_cells = not self.exports_whole
        self._states = States(handle, kernels if own_attention else None)
        self.state_format = state_format(model, params, kernels) + " 8 bits" * small_cache
        self._parks = not (self._window or own_attention or workers)
        self._branch_sequences = list(range(slots, slots + rivals))
        self._branching_slot: int | None = None
        self._branched_at: int | None = None  # Where the branches part from their slot.
        self._parked: dict[int, State] = {}
        self._scattered = False  # Whether the slots' cells may lie among each other's.
        self._batch = Batch(widest, self._branch_sequences)
        self._widths: set[int] = set()

    def focus(self, slots: Collection[int]) -> None:
        super().focus(slots)
        if not self._parks:
            return
        packing = self._scattered and len(slots) == 1
        for slot in self._in_pool():
            if packing or slot not in slots:
                if slot == self._branching_slot:
                    self._branch_from(None)
                self._parked[slot] = self._states.export(slot)
                self._slots[slot].rivals = ()
                self._remove(slot, 0)
                self._unshare(slot, 0)
        self._scattered &= not packing

    def export_state(self, slot: int) -> State:
        return self._parked.get(slot) or self._states.export(slot)

    def state_size(self, slot: int) -> int:
        return len(self._parked[slot][0]) if slot in self._parked else self._states.size(slot)

    def close(self) -> None:
        if self.handle:
            with suppress(WorkerLostError):
                self.call(partial(llama.llama_free, self.handle))
        self.handle = llama.llama_context_p(0)

    def _run(self, runs: Sequence[Run]) -> list[Logits]:
        # The first pass of a width asks workers for its tensors' sizes, or loads CUDA's kernels.
        if self.workers or self.reshape_s:
            width = sum(len(run.tokens) + len(run.rivals) for run in runs)
            width = width if self.workers else min(width, _CUDA_WIDTHS)
            self.warming_up = width not in self._widths
            self._widths.add(width)
        if sum(run.rows + len(run.rivals) for run in runs) <= self.params.n_outputs_max:
            return self.call(partial(self._decode, runs))
        # No round scores so many, but a program may ask for a long text's logits.
        return [np.vstack([self._run([part])[0].copy() for part in _parts(run)]) for run in runs]

    def _decode(self, runs: Sequence[Run]) -> list[Logits]:
        self._scattered |= len({*self._in_pool(), *(run.slot for run in runs)}) > 1
        placed = [*map(self._placed, runs)] if self.projector else runs
        if self.projector and runs[0].tokens[0] < 0:
            self._read_image(self.projector, *placed)
            return [NO_LOGITS]
        for run in placed:
            if run.rivals:
                self._branch_from(run.slot)
                self._branched_at = run.start + len(run.tokens) - run.rows + 1
        if llama.llama_decode(self.handle, self._batch.fill(placed, self._branching_slot)):
            raise UserError(
                f"llama.cpp could not run the model: {failure_reason()}. Try a smaller --ctx-size."
            )
        for listener in self.listeners:
            listener.scored(runs)
        counts = [run.rows + len(run.rivals) for run in runs]
        if not sum(counts):
            llama.llama_synchronize(self.handle)
            return [NO_LOGITS] * len(runs)
        shape = (sum(counts), self._row_length)
        logits = np.ctypeslib.as_array(llama.llama_get_logits(self.handle), shape)
        ends = np.cumsum(counts).tolist()
        return [
            logits[end - n : end, : self.vocabulary] for n, end in zip(counts, ends, strict=True)
        ]

    def _read_image(self, projector: "LlamaProjector", run: Run) -> None:
        if run.slot == self._branching_slot:
            self._branch_from(None)
        projector.read(self.handle, run.tokens, run.slot, run.start, self.params.n_ubatch)
        for listener in self.listeners:
            listener.replaced(run.slot)

    def _placed(self, run: Run) -> Run:
        """With positions in the place of indices."""
        lag = run.start - self._position(run.slot, run.start)
        rivals = [replace(rival, depth=rival.depth - lag) for rival in run.rivals]
        return replace(run, start=run.start - lag, rivals=rivals)

    def _position(self, slot: int, index: int) -> int:
        """llama.cpp's, which falls behind the index after some models' images."""
        held = self._slots[slot].held[:index]
        return position_after(held) + index - len(held) if self.projector else index

    def _use_threads(self, count: int) -> None:
        llama.llama_set_n_threads(self.handle, count, count)

    def _truncate(self, slot: int, length: int) -> bool:
        parked, length = self._parked.pop(slot, None), self._position(slot, length)
        if parked is not None and length and not self._states.load(slot, parked):
            return False
        if not self._remove(slot, length) or self._has_lost_window(slot, length):
            return False
        if slot == self._branching_slot:
            branched_at, self._branched_at = self._branched_at, None
            start = length if branched_at is None else min(length, branched_at)
            for branch in self._branch_sequences:
                self._remove(branch, start)
                if start < length:
                    llama.llama_memory_seq_cp(self._memory, slot, branch, start, -1)
        return True

    def _promote(self, slot: int, rival: int, position: int) -> None:
        branch, at = self._branch_sequences[rival], self._position(slot, position)
        self._remove(slot, at)
        llama.llama_memory_seq_cp(self._memory, branch, slot, at, at + 1)
        self._truncate(slot, position + 1)
        for listener in self.listeners:
            listener.promoted(slot, rival, position)

    def _share(self, source: int, result: int, length: int) -> bool:
        if source in self._parked:
            if not self._states.load(source, self._parked[source]):
                return False
            del self._parked[source]
        if result == self._branching_slot:
            self._branch_from(None)
        llama.llama_memory_seq_cp(self._memory, source, result, 0, self._position(source, length))
        for listener in self.listeners:
            listener.replaced(result)
        self._scattered = True
        return True

    def _load(self, slot: int, length: int, state: State) -> bool:
        if slot == self._branching_slot:
            self._branch_from(None)
        self._scattered |= bool(self._in_pool())
        for listener in self.listeners:
            listener.replaced(slot)
        return self._states.load(slot, state)

    def _save(self, slot: int) -> object:
        return self.call(partial(self._states.export, slot, PARTIAL))

    def _restore(self, slot: int, length: int, state: object) -> None:
        assert isinstance(state, list)
        if slot == self._branching_slot:
            self._branch_from(None)
        loaded = self.call(partial(self._states.load, slot, state, PARTIAL))
        if not (loaded and self._truncate(slot, length)):
            raise UserError("llama.cpp cannot roll this model back. Run it with --draft none.")

    def _has_lost_window(self, slot: int, length: int) -> bool:
        """llama.cpp may reuse cells that have left the window, even if it has free ones."""
        if not (self._window and length):
            return False
        oldest: int = llama.llama_memory_seq_pos_min(self._memory, slot)
        return not 0 <= oldest <= max(length + 1 - self._window, 0)

    def _branch_from(self, slot: int | None) -> None:
        if slot != self._branching_slot:
            self._branching_slot, self._branched_at = slot, None
            for branch in self._branch_sequences:
                self._remove(branch, 0)
                if slot is not None:
                    llama.llama_memory_seq_cp(self._memory, slot, branch, -1, -1)

    def _in_pool(self) -> list[int]:
        return [n for n in range(len(self._slots)) if self._length(n) and n not in self._parked]

    def _remove(self, sequence: int, start: int) -> bool:
        return bool(llama.llama_memory_seq_rm(self._memory, sequence, start, -1))


def _parts(run: Run) -> Iterator[Run]:
    """The same run in passes that each score few enough tokens."""
    unscored = len(run.tokens) - run.rows
    ends = [*range(len(run.tokens), unscored, -MAX_DRAFT)][::-1] or [len(run.tokens)]
    for start, end in pairwise([0, *ends]):
        rivals = run.rivals if end == len(run.tokens) else ()
        rows = end - max(start, unscored)
        yield Run(run.slot, run.start + start, run.tokens[start:end], rows, rivals)
