"""Measures an importance matrix: how large each input of each weight matrix usually is.

With it, quantising spends its precision on the columns that matter.
"""

import contextlib
import ctypes
from pathlib import Path

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from specchat.backends.llamacpp import ggml
from specchat.backends.llamacpp.library import failure_reason
from specchat.errors import UserError

_TOKENS = 256  # A column's size depends little on the text.
_MUL_MAT = 28


class _Tensor(ctypes.Structure):
    """As `kernels/src/ggml.h` describes it."""


_Tensor._fields_ = (
    ("type", ctypes.c_int32),
    ("buffer", ggml.ADDRESS),
    ("shape", ctypes.c_int64 * 4),
    ("strides", ggml.SIZE * 4),
    ("op", ctypes.c_int32),
    ("parameters_and_flags", ctypes.c_int32 * 17),
    ("sources", ctypes.POINTER(_Tensor) * 10),
    ("view", ggml.ADDRESS * 2),
    ("data", ctypes.POINTER(ctypes.c_float)),
    ("name", ctypes.c_char * 64),
)


def measure_importance(path: Path) -> dict[bytes, NDArray[np.float32]]:
    """By matrix: the mean square of each input, over a passage of Python's own documentation."""
    from pydoc_data.topics import topics

    squares = {}

    def watch(address: int, asking: bool, _: object) -> bool:
        node = _Tensor.from_address(address)
        if asking:
            return bool(node.op == _MUL_MAT and node.sources[0][0].name.endswith(b".weight"))
        weights, given = node.sources[0][0], node.sources[1][0]
        inputs = np.ctypeslib.as_array(given.data, (given.shape[1], given.shape[0]))
        # The first token's inputs are huge, and unlike any other's.
        squares[weights.name] = np.square(inputs[1:]).mean(axis=0) + np.float32(1e-9)
        return True

    of_model, no_devices = llama.llama_model_default_params(), ggml.device_list([])
    of_model.devices = ctypes.addressof(no_devices)
    params = llama.llama_context_default_params()
    params.n_ctx = params.n_batch = params.n_ubatch = _TOKENS
    params.n_threads = params.n_threads_batch = 1  # It takes seconds, even on a busy machine.
    params.cb_eval = llama.ggml_backend_sched_eval_callback(watch)
    with contextlib.ExitStack() as closing:
        model = _checked(llama.llama_model_load_from_file(bytes(path), of_model))
        closing.callback(llama.llama_model_free, model)
        context = _checked(llama.llama_init_from_model(model, params))
        closing.callback(llama.llama_free, context)
        text, vocab = topics["exceptions"].encode(), llama.llama_model_get_vocab(model)
        tokens = (llama.llama_token * (len(text) + 1))()
        count = llama.llama_tokenize(vocab, text, len(text), tokens, len(tokens), True, False)
        count = min(count, _TOKENS, llama.llama_model_n_ctx_train(model))
        batch = llama.llama_batch_get_one(tokens, count)
        batch.logits = (ctypes.c_int8 * count)(*[1] * count)  # Or the last layer sees one token.
        _checked(llama.llama_decode(context, batch) == 0)
    return squares


def _checked(result: int | None) -> int:
    if not result:
        raise UserError(
            f"llama.cpp cannot run the model: {failure_reason()}. Put :q8_0 after its name."
        )
    return result
