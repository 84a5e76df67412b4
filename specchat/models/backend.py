"""Chooses the backend that runs a model. Nothing else makes that choice."""

import importlib.util

from specchat.models.registry import Source
from specchat.settings.options import Backend


def has_pytorch() -> bool:
    return all(importlib.util.find_spec(name) for name in ("torch", "transformers"))


def backends_for(source: Source, asked: Backend | None, draft: bool = False) -> list[Backend]:
    """The backends to try, in order. The second is for a model that cannot be converted."""
    if asked:
        return [asked]
    if source.type or not has_pytorch():
        return ["llamacpp"]
    # A target's folder runs as it is, since converting would change its replies. A draft's cannot.
    as_it_is = source.path and source.path.is_dir() and not draft
    return ["pytorch"] if as_it_is else ["llamacpp", "pytorch"]


def backend_beside(draft: Source, target: Backend, device: str) -> Backend | None:
    """The backend that a draft model should share with its target, if any.

    On a processor, llama.cpp steps a small model several times faster, so there it is converted.
    """
    if target == "pytorch" and draft.path and draft.path.is_dir() and not draft.type:
        return "pytorch"
    if target != "pytorch" or draft.path or not draft.safetensors:
        return None
    from specchat.backends.pytorch.devices import pick_device

    return "pytorch" if draft.gguf or pick_device(device).type != "cpu" else None
