"""Picks the device and the number type."""

import contextlib
from collections.abc import Iterator

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from specchat.backends.placement import Placement
from specchat.errors import UserError


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    device = torch.device(name)
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.mps.is_available())}
    if (device.index or 0) >= present.get(device.type, 0):
        raise UserError(
            f"PyTorch finds no device {name}. Install a build of torch for it "
            "(see the README), or use --device cpu."
        )
    return device


def device_map(placement: Placement) -> str | None:
    """With no GPU named, a target fills one after another, so one that fits stays on one."""
    device = pick_device(placement.device)
    unnamed = device.type == "cuda" and device.index is None and not placement.draft
    if unnamed and torch.cuda.device_count() > 1:
        return "sequential"
    return None if device.type == "cpu" else str(device)


def pick_dtype(placement: Placement) -> torch.dtype:
    """Half precision where the hardware computes in it. Emulated, it is slower than float32."""
    if placement.dtype not in ("auto", "int8"):
        chosen: torch.dtype = getattr(torch, placement.dtype)
        return chosen
    kind = pick_device(placement.device).type
    if kind == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    if kind == "mps":
        return torch.float16
    features = torch.cpu.get_capabilities()
    native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return torch.bfloat16 if native else torch.float32


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """CUDA has read the source when this returns. MPS would read it later, after it is freed."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def steady_attention() -> contextlib.AbstractContextManager[None]:
    """Leave cuDNN's attention out, which plans anew for each length of the keys."""
    others = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel([*others, SDPBackend.OVERRIDEABLE])


def prefill_chunk_for(device: torch.device) -> int:
    """Tokens of a prompt to read in one pass. Ctrl-C waits for one."""
    return 128 if device.type == "cpu" else 512


def weight_size(placement: Placement) -> int:
    """Bytes for each weight while loading."""
    return 3 if placement.dtype == "int8" else pick_dtype(placement).itemsize


def free_gpu_memory(device: str) -> int | None:
    """None if the model will run in the host's memory."""
    picked = pick_device(device)
    if picked.type != "cuda":
        return None
    indexes = range(torch.cuda.device_count()) if picked.index is None else [picked.index]
    return sum(torch.cuda.mem_get_info(index)[0] for index in indexes)


@contextlib.contextmanager
def out_of_memory_as_error() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        torch.cuda.empty_cache()
        raise UserError(
            "The GPU ran out of memory. Try --draft lookup, a smaller --ctx-size or another model."
        ) from None
