"""Ollama's names for the served models, and its routes that describe them. None loads one."""

import hashlib
import math
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from specchat.models.registry import load_registry
from specchat.models.weights.gguf_file import Header, read_header
from specchat.server.bodies import parsed
from specchat.server.dialects.exchange import Chunk
from specchat.server.models import Listed, Models
from specchat.server.refusals import RefusalError
from specchat.storage.cache import file_identity

_PROTOCOL = "0.12.0"  # Clients choose features by it, so it is Ollama's version and not ours.
_FOR_EVER = 100 * 365 * 86_400  # Seconds.
_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3}


class Named(BaseModel):
    model: str = Field(validation_alias=AliasChoices("model", "name"))
    keep_alive: float | str | None = None
    messages: list[Any] | None = None
    prompt: str | None = None

    @property
    def keep_s(self) -> float | None:
        """From seconds, or a time such as 1h30m. One below zero is for ever."""
        if (given := self.keep_alive) is None:
            return None
        parts = re.findall(r"([0-9]+(?:\.[0-9]+)?)(ms|[hms])?", str(given))
        if not parts:
            raise RefusalError(400, "'keep_alive' must be seconds, or a time such as 5m.")
        seconds = sum(float(number) * _UNITS[unit or "s"] for number, unit in parts)
        return math.inf if str(given).startswith("-") else seconds

    @property
    def unloads(self) -> bool:
        return self.keep_s == 0 and not (self.messages or self.prompt)


def found_among(asked: str, names: Sequence[str]) -> str:
    """`qwen3:4b` and `qwen3:latest` both find the pair `qwen3`, whose target is `qwen3-4b`."""

    def plain(name: str) -> str:
        return name.lower().removesuffix(":latest").replace(":", "-")

    pairs = load_registry().pairs
    targets = {plain(pairs[name].target): name for name in names if name in pairs}
    if found := (targets | {plain(name): name for name in names}).get(plain(asked)):
        return found
    message = f"model '{asked[:100]}' not found. This server has {', '.join(names)}."
    raise RefusalError(404, message, "model")


def unload(models: Models, named: Named) -> Chunk:
    models.unload(found_among(named.model, models.names()))
    said = {"response": "", "message": {"role": "assistant", "content": ""}}
    ended = {"done": True, "done_reason": "unload"}
    return {"model": named.model, "created_at": _iso(time.time()), **said, **ended}


def version(models: Models, _: bytes) -> Chunk:
    return {"version": _PROTOCOL}


def tags(models: Models, _: bytes) -> Chunk:
    return {"models": [*map(_entry, models.listed())]}


def running(models: Models, _: bytes) -> Chunk:
    return {
        "models": [
            _entry(one)
            | {"expires_at": _iso(time.time() + min(one.left_s, _FOR_EVER))}
            | {"context_length": one.context}
            for one in models.listed()
            if one.left_s is not None
        ]
    }


def show(models: Models, data: bytes) -> Chunk:
    listed = {one.name: one for one in models.listed()}
    model = listed[found_among(parsed(Named, data).model, [*listed])]
    header = _header(model.path)
    family, can = header.architecture, model.capabilities
    info = {"general.architecture": family, f"{family}.context_length": model.context}
    info |= {f"{family}.embedding_length": header.of_model("embedding_length")}
    # Clients only search it for these words.
    template = (
        "{{ .Prompt }}" + "{{ .Suffix }}" * ("insert" in can) + "{{ .Tools }}" * ("tools" in can)
    )
    return {
        **{key: _entry(model)[key] for key in ("modified_at", "details")},
        "model_info": info | {"general.basename": model.name},
        "capabilities": can,
        "parameters": f"num_ctx {model.context}",
        "template": template,
        "modelfile": "",
    }


def _entry(model: Listed) -> Chunk:
    import gguf

    header, name = _header(model.path), model.name + ":latest" * (":" not in model.name)
    types = {kind.value: kind.name.partition("_")[2] for kind in gguf.LlamaFileType}
    details = {
        "parent_model": "",
        "format": "gguf" if model.path.is_file() else "safetensors",
        "family": header.architecture,
        "families": [header.architecture],
        "parameter_size": str(header.values.get("general.size_label", "")),
        "quantization_level": types.get(header.values.get("general.file_type", -1), ""),
    }
    return {
        "name": name,
        "model": name,
        "modified_at": _iso(model.path.stat().st_mtime),
        "size": header.size,
        "digest": hashlib.sha256(file_identity(model.path).encode()).hexdigest(),
        "details": details,
    }


def _header(path: Path) -> Header:
    if path.is_file():
        return read_header(path)
    size = sum(file.stat().st_size for file in path.glob("*.safetensors"))
    return Header({"general.architecture": "unknown"}, size)


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
