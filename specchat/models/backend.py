"""Chooses the backend that runs a model. Nothing else makes that choice, or names a backend.

The choice shows in the model's files: llama.cpp gets a GGUF file, and PyTorch a folder.
"""

import importlib.util
from dataclasses import replace
from pathlib import Path

from specchat.errors import UsageError, UserError
from specchat.models.registry import Source
from specchat.settings.options import Backend, PairSettings

_GGUF_TYPES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16", "int8": "q8_0"}
_DTYPES = {file_type: dtype for dtype, file_type in _GGUF_TYPES.items()}


def has_pytorch() -> bool:
    return all(importlib.util.find_spec(name) for name in ("torch", "transformers"))


def backends_of(source: Source) -> list[Backend]:
    is_folder = source.path.is_dir() if source.path else bool(source.safetensors)
    return ["llamacpp", "pytorch"] if is_folder else ["llamacpp"]


def may_be_folder(source: Source, asked: Backend | None) -> bool:
    """Whether PyTorch may run it, if only because it cannot be converted."""
    return asked == "pytorch" if asked else not source.type and has_pytorch()


def stays_folder(source: Source, asked: Backend | None, draft: bool = False) -> bool:
    """A target's folder runs as it is, as converting would change its replies. A draft's cannot."""
    is_own_folder = bool(source.path and source.path.is_dir() and not draft)
    return bool(asked or is_own_folder) and may_be_folder(source, asked)


def target_as_asked(
    source: Source, named_type: str | None, settings: PairSettings
) -> tuple[Source, Backend | None, str]:
    """The source in the type that the user means, their backend, and PyTorch's number type.

    `named_type` is the user's own `:type`, as against the registry's default.
    """
    if settings.rpc and settings.backend == "pytorch":
        raise UsageError("--rpc runs on llama.cpp. Leave out --backend pytorch.")
    asked, dtype = "llamacpp" if settings.rpc else settings.backend, settings.dtype
    if source.path and source.path.is_file() and (named_type or dtype != "auto"):
        raise UserError(f"{source.path} has its own number type. Leave out --dtype and :type.")
    if asked == "pytorch" and named_type:
        if named_type not in _DTYPES:
            raise UserError(f"{named_type} is a GGUF type. With PyTorch, use --dtype.")
        dtype = _DTYPES[named_type]
    elif dtype != "auto" and (asked == "llamacpp" or not source.path):
        source = replace(source, type=named_type or _GGUF_TYPES[dtype], file=None)
    return source, asked, dtype


def backend_beside(draft: Source, target: Path, device: str) -> Backend | None:
    """The backend that a draft model should share with its target, if any.

    On a processor, llama.cpp steps a small model several times faster, so there it is converted.
    """
    if target.is_dir() and draft.path and draft.path.is_dir() and not draft.type:
        return "pytorch"
    if not target.is_dir() or draft.path or not draft.safetensors:
        return None
    from specchat.backends.pytorch.devices import pick_device

    return "pytorch" if draft.gguf or pick_device(device).type != "cpu" else None
