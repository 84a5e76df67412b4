"""Which of a model's weights go to workers or a GPU, and which stay on this processor."""

import ctypes

import llama_cpp as llama

from specchat.backends.llamacpp import ggml
from specchat.backends.placement import Placement


def spread(params: llama.llama_model_params, workers: list[int], placement: Placement) -> object:
    """Set `params` for the workers' devices. It points into the result, so keep that till loaded.

    The output stays here, since a token's logits are far more to send than its state. So do the
    layers that a head shares, or each of its steps would cross the network.
    """
    kept, shares = placement.head_layers, None
    if kept:
        # llama.cpp deals out the layers in order, so as the last device this machine gets the last.
        total = kept.stop + 1
        dealt = total if placement.gpu_layers is None else min(placement.gpu_layers, total)
        away = max(dealt - len(kept) - 1.5, 0)  # Half a layer short, so that rounding moves none.
        free = [ggml.free_memory_of(device) or 1 for device in workers]
        own = [away * each / sum(free) for each in free]
        size = max(len(own) + 1, llama.llama_max_devices())
        params.tensor_split = shares = (ctypes.c_float * size)(*own, dealt - away)
        workers = [*workers, *ggml.devices_of(ggml.PROCESSOR)]
    names = "|".join(["output", "token_embd", *(rf"blk\.{layer}\." for layer in kept)])
    devices = ggml.device_list(workers)
    params.devices = ctypes.addressof(devices)
    return devices, shares, _keep_here(params, f"^({names})")


def keep_experts_here(params: llama.llama_model_params, layers: int) -> object:
    """Of the first `layers`. A pass reads few of them, so they lose least by that."""
    numbers = "|".join(map(str, range(layers)))
    return _keep_here(params, rf"^blk\.({numbers})\.ffn_\w+exps\.")


def _keep_here(params: llama.llama_model_params, names: str) -> object:
    pattern = ctypes.create_string_buffer(names.encode())
    host = ggml.function("ggml_backend_cpu_buffer_type", ggml.ADDRESS)()
    overrides = (ggml.ADDRESS * 4)(ctypes.addressof(pattern), host)
    params.tensor_buft_overrides = ctypes.addressof(overrides)
    return pattern, overrides
