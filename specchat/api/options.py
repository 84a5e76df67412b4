"""The keyword arguments of the API. They are the command line's options, under the same names."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias, TypedDict

from specchat.errors import UsageError, near_names
from specchat.settings.options import Backend, DataType, Settings

FilePath: TypeAlias = str | os.PathLike[str]


class DraftOptions(TypedDict, total=False):
    draft: FilePath
    draft_length: int | None
    lookup: bool


class ReplyOptions(DraftOptions, total=False):
    """What can be set for one reply."""

    temp: float | None
    top_p: float
    top_k: int
    min_p: float
    repeat_penalty: float
    seed: int | None
    max_tokens: int | None
    stop: str | Sequence[str]
    system_prompt: str | None
    encoding: str | None
    presence_penalty: float
    frequency_penalty: float
    model_sampling: bool
    think: str | bool | None
    schema: Mapping[str, Any] | FilePath | type | None
    format: str
    regex: str | None
    extent: Literal["auto", "definition", "any"]
    window: int


class LoadOptions(ReplyOptions, total=False):
    """How to load a pair, and the defaults for its replies."""

    backend: Backend | None
    device: str
    dtype: DataType
    draft_backend: Backend | None
    draft_device: str | None
    ctx_size: int | None
    threads: int | None
    offline: bool
    chat_template: FilePath | None
    mmproj: FilePath | None
    trust_remote_code: bool
    gpu_layers: int | None
    kv_type: Literal["f16", "q8_0"]
    rpc: str | Sequence[str]
    prompt_cache: bool
    prompt_cache_size: float
    prompt_cache_after: float
    keep_alive: str | float | None


def with_options(settings: Settings, options: Mapping[str, object], kind: type) -> Settings:
    """Check `options` against the `kind` that a call takes, and lay them over `settings`.

    None stands for an option's built-in default.
    """
    known = kind.__annotations__
    for name, value in options.items():
        if name not in known:
            fix = near_names(name, known) or f" Use {', '.join(known)}."
            raise UsageError(f"{name} is not an option here.{fix}")
        if value is None or (name == "stop" and not value):
            settings = settings.with_default(name)
            continue
        plain = os.fspath(value) if isinstance(value, os.PathLike) else value
        settings = settings.with_value(name, plain, name)
        if name == "stop":  # Python has escapes of its own, so a backslash stays a backslash.
            assert isinstance(value, Sequence)
            settings = replace(settings, stop=(value,) if isinstance(value, str) else tuple(value))
    return settings
