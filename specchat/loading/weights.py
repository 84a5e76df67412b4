"""A model's files on this machine, with all that differs between the backends before it loads."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from specchat import machine
from specchat.backends.model import Model
from specchat.backends.placement import Placement
from specchat.errors import UsageError, UserError
from specchat.loading.footprints import Footprint, folder_footprint, gguf_footprint
from specchat.loading.memory import within_margin
from specchat.models import heads, ollama
from specchat.models.names import names_weights
from specchat.models.weights.gguf_file import parts_of, read_header
from specchat.reporting import Reporter, size_text
from specchat.storage.tuned import GRAFT

_SLOW_TO_LOAD = 1e9  # Bytes.


@dataclass(frozen=True)
class Weights(ABC):
    name: str
    path: Path
    placement: Placement

    runner: ClassVar[str]
    takes_heads: ClassVar[bool] = False

    @staticmethod
    def at(name: str, path: Path, placement: Placement) -> "Weights":
        return (_Folder if path.is_dir() else _Gguf)(name, path, placement)

    @property
    @abstractmethod
    def files(self) -> list[Path]: ...

    @property
    @abstractmethod
    def has_cheap_slots(self) -> bool: ...

    @abstractmethod
    def footprint(self, slots: int = 1) -> Footprint:
        """Also checks the files, so that a damaged one never reaches native code."""

    @abstractmethod
    def free_apart(self) -> int | None:
        """On its GPU or its workers. None if it runs in this machine's own memory."""

    @abstractmethod
    def load(self, reporter: Reporter) -> Model: ...

    @property
    def loads_in_parallel(self) -> bool:
        """Loading in transformers, or on a GPU, changes state that all threads share."""
        return False

    @property
    def head_kind(self) -> heads.Kind | None:
        return None

    @property
    def is_part(self) -> bool:
        """Whether it is a draft that lies in the target: its MTP layer, or its first layers."""
        return self.placement.draft and not names_weights(self.name)

    @property
    def graft(self) -> Path | None:
        """The file that a tuned draft has beside it."""
        return path if (path := self.path.with_name(GRAFT)).exists() else None

    def advice(self) -> str | None:
        """For a user who has named no backend, if the other would be much quicker."""
        return None

    def free_memory(self) -> int:
        apart = self.free_apart()
        return machine.free_memory() if apart is None else apart


class _Gguf(Weights):
    runner, takes_heads = "llama.cpp", True

    @property
    def files(self) -> list[Path]:
        return [self.path.with_name(name) for name in parts_of(self.path.name)]

    @property
    def has_cheap_slots(self) -> bool:
        return not self.footprint().is_recurrent

    @property
    def loads_in_parallel(self) -> bool:
        return not self._may_use_gpu

    @property
    def head_kind(self) -> heads.Kind | None:
        return heads.kind_of(read_header(self.path))

    def footprint(self, slots: int = 1) -> Footprint:
        small_cache = self.placement.small_cache and not self.placement.draft
        return gguf_footprint(self.path, slots, self._may_use_gpu, small_cache)

    def free_apart(self) -> int | None:
        from specchat.backends.llamacpp import devices

        if workers := devices.workers_of(self.placement):
            return workers.free_memory()
        return free_on_gpu(self.placement.device) if devices.on_gpu(self.placement) else None

    def load(self, reporter: Reporter) -> Model:
        from specchat.backends.llamacpp.model import LlamaModel

        header = read_header(self.path)
        mtp, shared = heads.runs_mtp(header), heads.head_layers(header)
        with ollama.explaining(self.name, self.path):
            model = LlamaModel(self.path, replace(self.placement, mtp=mtp, head_layers=shared))
        if model.notice and not self.placement.draft:
            reporter.notice(model.notice)
        return model

    @property
    def _may_use_gpu(self) -> bool:
        from specchat.backends.llamacpp.devices import uses_gpu

        return uses_gpu(self.placement.device)


class _Folder(Weights):
    runner = "PyTorch"

    @property
    def files(self) -> list[Path]:
        return sorted(filter(Path.is_file, self.path.glob("*")))

    @property
    def has_cheap_slots(self) -> bool:
        """On a GPU, each has a whole cache."""
        return self.free_apart() is None

    def footprint(self, slots: int = 1) -> Footprint:
        from specchat.backends.pytorch.devices import weight_size

        on_gpu = self.free_apart() is not None
        return folder_footprint(self.path, weight_size(self.placement), on_gpu)

    def free_apart(self) -> int | None:
        from specchat.backends.pytorch.devices import free_gpu_memory

        if self.placement.gpu_layers is not None:
            raise UsageError("--gpu-layers is for llama.cpp. Add --backend llamacpp.")
        return within_margin(free_gpu_memory(self.placement.device))

    def load(self, reporter: Reporter) -> Model:
        from specchat.backends.pytorch.model import load_model

        return load_model(self.path, self.placement, reporter.notice)

    def advice(self) -> str | None:
        from specchat.models.weights.convert import check_convertible

        if self.free_apart() is not None or (size := self.footprint().weights) < _SLOW_TO_LOAD:
            return None
        try:
            check_convertible(self.path)
            way = "Add :q4_k_m to its name to convert it for llama.cpp, which is"
        except UserError:
            way = "A ready GGUF file of it would run on llama.cpp, which is"
        return (
            f"{self.name} runs on PyTorch, and takes {size_text(size)} there. "
            f"{way} quicker to load and to reply."
        )


def free_on_gpu(device: str = "auto") -> int | None:
    """For a GGUF model. None if that would run in the host's memory."""
    from specchat.backends.llamacpp.devices import free_gpu_memory

    return within_margin(free_gpu_memory(device))
