"""Where and how a model runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Placement:
    threads: int
    device: str = "auto"
    dtype: str = "auto"
    trust_remote_code: bool = False
    draft: bool = False
    own_kernels: bool = True
    """False leaves a GGUF model to llama.cpp's routines, for comparisons in one process."""
    mtp: bool = False
    """Whether to load a GGUF model's MTP layer too, so that it can draft at any time."""
