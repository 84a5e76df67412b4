"""Which pair the user asked for, and how it should run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Choice:
    model: str | None = None
    draft: str = "auto"
    draft_length: int | None = None
    lookup: bool = True
    backend: Literal["llamacpp", "pytorch"] | None = None
    device: str = "auto"
    dtype: str = "auto"
    draft_backend: Literal["llamacpp", "pytorch"] | None = None
    draft_device: str | None = None
    ctx_size: int | None = None
    threads: int | None = None
    offline: bool = False
    chat_template: Path | None = None
    trust_remote_code: bool = False
    slots: int = 1
