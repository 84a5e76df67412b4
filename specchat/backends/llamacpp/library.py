"""Starts llama.cpp, passes its log to `logging`, and wraps its file-to-file tools."""

import ctypes
import logging
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from specchat.errors import UserError

_DEBUG_LEVEL, _ERROR_LEVEL, _CONTINUED = 1, 4, 5
_logger = logging.getLogger("specchat.llamacpp")
_errors: dict[int, list[str]] = {}
_unfinished = threading.local()  # A line may come in several calls.


def _log(level: int, data: bytes, _: object) -> None:
    """Its errors reach the user through `failure_reason`, so none is logged above INFO."""
    if level == _ERROR_LEVEL:
        _errors.setdefault(threading.get_ident(), []).append(data.decode(errors="replace").strip())
    if not _logger.isEnabledFor(logging.INFO):
        return
    if level != _CONTINUED:
        _unfinished.level = logging.DEBUG if level == _DEBUG_LEVEL else logging.INFO
    *lines, _unfinished.data = (getattr(_unfinished, "data", b"") + data).split(b"\n")
    for line in filter(None, lines):
        _logger.log(getattr(_unfinished, "level", logging.INFO), line.decode(errors="replace"))


LOG_CALLBACK = llama.llama_log_callback(_log)
llama.llama_log_set(LOG_CALLBACK, ctypes.c_void_p())
llama.llama_backend_init()


def failure_reason() -> str:
    """The first error that llama.cpp logged on this thread since the last call."""
    logged = _errors.pop(threading.get_ident(), None) or ["no reason given"]
    return logged[0].split(": ", 1)[-1].removeprefix("error loading model: ").partition("\n")[0]


def metadata(model: llama.llama_model_p, key: str) -> str:
    """A short value from the model's header, or an empty string."""
    value = ctypes.create_string_buffer(1024)
    llama.llama_model_meta_val_str(model, key.encode(), value, len(value))
    return value.value.decode()


def quantise(
    source: Path,
    result: Path,
    file_type: str,
    head_type: str | None = None,
    importance: Mapping[bytes, NDArray[np.float32]] | None = None,
) -> None:
    """Write `source` as `file_type`, such as "q4_0". `head_type` sets the vocabulary's tensors."""
    params = llama.llama_model_quantize_default_params()
    params.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{file_type.upper()}")
    if head_type:
        head = getattr(llama, f"GGML_TYPE_{head_type.upper()}")
        params.output_tensor_type = params.token_embedding_type = head
    if importance:
        entry, floats = llama.llama_model_imatrix_data, ctypes.POINTER(ctypes.c_float)
        entries = [entry(n, v.ctypes.data_as(floats), len(v)) for n, v in importance.items()]
        params.imatrix = (entry * (len(entries) + 1))(*entries)  # An empty one ends the list.
    _rewrite(source, result, params)


def drop_layers(source: Path, result: Path, layers: Sequence[int]) -> None:
    params = llama.llama_model_quantize_default_params()
    dropped = (ctypes.c_int32 * (len(layers) + 1))(*layers, -1)
    params.only_copy = True
    params.prune_layers = ctypes.cast(dropped, ctypes.POINTER(ctypes.c_int32))
    _rewrite(source, result, params)


def _rewrite(source: Path, result: Path, params: llama.llama_model_quantize_params) -> None:
    if llama.llama_model_quantize(bytes(source), bytes(result), ctypes.pointer(params)):
        raise UserError(
            f"llama.cpp could not write a model in {result.parent}: {failure_reason()}. "
            "Check the free space there."
        )
