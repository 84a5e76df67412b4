"""Takes one sequence's state out of a llama.cpp context, and puts it back."""

import ctypes
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from specchat.backends.cache import State
from specchat.backends.llamacpp.kernels.bindings import HEAD_MULTIPLE, Kernels, Transfer
from specchat.backends.llamacpp.kernels.install import ggml_library
from specchat.backends.llamacpp.library import failure_reason, metadata
from specchat.storage.cache import file_identity

WHOLE, PARTIAL = 0, llama.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
"""The second is what cannot be cut short: a recurrent state, or a sliding window."""
_BYTES = ctypes.POINTER(ctypes.c_uint8)


class States:
    """A state is llama.cpp's own bytes, and then the order of its cells for our attention."""

    def __init__(self, context: llama.llama_context_p, kernels: Kernels | None) -> None:
        self._context, self._kernels = context, kernels

    def size(self, sequence: int, part: int = WHOLE) -> int:
        return int(llama.llama_state_seq_get_size_ext(self._context, sequence, part))

    def export(self, sequence: int, part: int = WHOLE) -> State:
        data = np.empty(self.size(sequence, part), np.uint8)
        times = np.empty(len(data) // HEAD_MULTIPLE, np.uint64)
        with self._transfer(times) as transfer:
            at = data.ctypes.data_as(_BYTES)
            llama.llama_state_seq_get_data_ext(self._context, at, len(data), sequence, part)
            return [data, times[: transfer.done].copy().view(np.uint8)]

    def load(self, sequence: int, state: State, part: int = WHOLE) -> bool:
        data, times = state
        with self._transfer(times.view(np.uint64).copy()):  # The copy is aligned.
            at = data.ctypes.data_as(_BYTES)
            if llama.llama_state_seq_set_data_ext(self._context, at, len(data), sequence, part):
                return True
        failure_reason()  # Or it would be given for the next failure.
        return False

    def _transfer(self, times: NDArray[np.uint64]) -> AbstractContextManager[Transfer]:
        if not self._kernels:
            return nullcontext(Transfer())
        return self._kernels.transfer(times, llama.llama_n_threads(self._context))


def state_format(
    model: llama.llama_model_p, params: llama.llama_context_params, kernels: Kernels | None
) -> str:
    """Another build rounds differently. Some models also rotate keys by the context's size."""
    libraries = [Path(ggml_library()._name), *([kernels.path] if kernels else [])]
    rope = f"{metadata(model, 'general.architecture')}.rope.scaling.original_context_length"
    stretched = params.n_ctx > int(metadata(model, rope) or params.n_ctx)
    layout = (params.flash_attn_type, params.type_k, params.type_v, stretched)
    return ascii((*map(file_identity, libraries), *layout))
