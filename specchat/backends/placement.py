"""Where and how a model runs."""

from dataclasses import dataclass, field, replace
from typing import Any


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
    gpu_layers: int | None = None
    """How many of a GGUF model's layers leave the processor, its output included. None is all."""
    workers: tuple[str, ...] = ()
    """The addresses of machines that stand in for a GPU."""
    head_layers: range = range(0)
    """A GGUF model's last layers, if a head uses them. They never go to a worker."""
    small_cache: bool = False
    """Whether a GGUF target's KV cache has 8 bits."""
    cpu_experts: int = 0
    """How many of a mixture's first layers keep their experts off the GPU."""
    mapped: bool = False
    """Whether a GGUF model's weights stay in its file, to be read as they are needed."""
    shared: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """What a backend keeps for all the models that were placed together."""

    def for_draft(self) -> "Placement":
        """Beside this target, and whole in one place."""
        whole: dict[str, Any] = {"gpu_layers": None, "workers": (), "cpu_experts": 0}
        return replace(self, draft=True, mtp=False, mapped=False, **whole)

    @property
    def threads_text(self) -> str:
        return "1 thread" if self.threads == 1 else f"{self.threads} threads"
