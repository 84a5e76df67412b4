"""The GPUs that this build of llama.cpp can use."""

import ctypes
import logging

import llama_cpp as llama

from specchat.backends.llamacpp import ggml
from specchat.backends.llamacpp.remote import Workers
from specchat.backends.placement import Placement
from specchat.errors import UserError

_log = logging.getLogger(__name__)


def uses_gpu(device: str) -> bool:
    # `llama_supports_gpu_offload` would say yes for any build with RPC.
    find = ggml.function("ggml_backend_dev_by_type", ggml.ADDRESS, ctypes.c_int)
    available = any(map(find, (ggml.DEDICATED_GPU, ggml.INTEGRATED_GPU)))
    if device not in ("auto", "cpu") and not available:
        raise UserError(
            f"This build of llama.cpp cannot use --device {device}. "
            "Run scripts/rebuild (see docs/machines.md), or use --device cpu."
        )
    return available and device != "cpu"


def is_cuda() -> bool:
    return b"CUDA :" in llama.llama_print_system_info()


def on_gpu(placement: Placement) -> bool:
    available = uses_gpu(placement.device)
    if placement.gpu_layers and not available:
        raise UserError("No GPU is in use, so --gpu-layers has no effect. Leave it out.")
    return available and placement.gpu_layers != 0


def workers_of(placement: Placement) -> Workers | None:
    if placement.workers and "workers" not in placement.shared:
        placement.shared["workers"] = Workers(placement.workers)
    return placement.shared["workers"] if placement.workers else None


def free_gpu_memory(device: str) -> int | None:
    """None if the model will run in the host's memory."""
    if not uses_gpu(device):
        return None
    free = free_by_device(ggml.DEDICATED_GPU)
    index = device.partition(":")[2]
    return sum(free[int(index) : int(index) + 1] if index else free) or None


def free_by_device(kind: int) -> list[int]:
    """Free bytes on each of ggml's devices of one kind."""
    try:
        return [*map(ggml.free_memory_of, ggml.devices_of(kind))]
    except AttributeError as error:  # As on Windows.
        _log.warning(
            "The GPU's free memory cannot be read (%s), so the model may not fit it. "
            "If so, lower --gpu-layers.",
            error,
        )
        return []
