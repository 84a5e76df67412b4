"""Turns a choice into files, and files into loaded models."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from specchat.backends.placement import Placement
from specchat.decoding.contracts import Model
from specchat.errors import UsageError, UserError
from specchat.models import heads, ollama
from specchat.models.backend import backend_beside
from specchat.models.formats.gguf_file import read_header
from specchat.models.names import names_weights, resolve
from specchat.models.registry import Registry, Source
from specchat.models.store import Store
from specchat.reporting import Prefaced, Reporter, size_text
from specchat.runtime import machine
from specchat.runtime.footprints import Footprint, folder_footprint, gguf_footprint
from specchat.settings.options import Backend, LoadSettings

_log = logging.getLogger(__name__)
_GGUF_TYPES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16", "int8": "q8_0"}
_SLOW_TO_LOAD = 1e9  # Bytes.
_DTYPES = {file_type: dtype for dtype, file_type in _GGUF_TYPES.items()}


@dataclass(frozen=True)
class Weights:
    """A model that is on this machine, and where it is to run."""

    name: str
    path: Path
    placement: Placement
    backend: Backend

    @property
    def loads_in_parallel(self) -> bool:
        """Loading in transformers, or on a GPU, changes state that all threads share."""
        if self.backend != "llamacpp":
            return False
        from specchat.backends.llamacpp.devices import uses_gpu

        return not uses_gpu(self.placement.device)

    @property
    def head_kind(self) -> heads.Kind | None:
        return heads.kind_of(read_header(self.path)) if self.backend == "llamacpp" else None

    def footprint(self, slots: int = 1) -> Footprint:
        """Also checks the files, so that a damaged one never reaches native code."""
        if self.backend == "llamacpp":
            from specchat.backends.llamacpp.devices import uses_gpu

            small_cache = self.placement.small_cache and not self.placement.draft
            return gguf_footprint(self.path, slots, uses_gpu(self.placement.device), small_cache)
        from specchat.backends.pytorch.devices import weight_size

        return folder_footprint(
            self.path, weight_size(self.placement), self.free_apart() is not None
        )

    def summary(self) -> str:
        backend = "llama.cpp" if self.backend == "llamacpp" else "PyTorch"
        return f"{backend}, {size_text(self.footprint().weights)}"

    def free_memory(self) -> int:
        apart = self.free_apart()
        return machine.free_memory() if apart is None else apart

    def free_apart(self) -> int | None:
        """On its GPU or its workers. None if it runs in this machine's own memory."""
        if self.backend != "llamacpp":
            from specchat.backends.pytorch.devices import free_gpu_memory

            return free_gpu_memory(self.placement.device)
        from specchat.backends.llamacpp import devices

        if workers := devices.workers_of(self.placement):
            return workers.free_memory()
        if not devices.on_gpu(self.placement):
            return None
        return devices.free_gpu_memory(self.placement.device)

    def load(self, reporter: Reporter) -> Model:
        _log.info("Loading %s on %s from %s", self.name, self.backend, self.path)
        if self.backend == "llamacpp":
            from specchat.backends.llamacpp.model import LlamaModel

            header = read_header(self.path)
            mtp, shared = heads.runs_mtp(header), heads.head_layers(header)
            with ollama.explaining(self.name, self.path):
                model = LlamaModel(self.path, replace(self.placement, mtp=mtp, head_layers=shared))
            if model.notice and not self.placement.draft:
                reporter.notice(model.notice)
            return model
        from specchat.backends.pytorch.model import load_model

        return load_model(self.path, self.placement, reporter.notice)


class Loader:
    def __init__(self, choice: LoadSettings, registry: Registry, reporter: Reporter) -> None:
        if choice.rpc and choice.backend == "pytorch":
            raise UsageError("--rpc runs on llama.cpp. Leave out --backend pytorch.")
        choice = replace(choice, backend="llamacpp") if choice.rpc else choice
        self._choice, self._registry, self._reporter = choice, registry, reporter
        self._store = Store(choice.offline, reporter, choice.trust_remote_code)
        threads = choice.threads or machine.default_threads()
        if threads > (usable := machine.usable_processors()):
            reporter.notice(
                f"--threads {threads} is lowered to {usable}, the number of processors that "
                "specchat may use. More threads would wait for each other."
            )
            threads = usable
        how = choice.device, choice.dtype, choice.trust_remote_code
        self._placement = Placement(threads, *how, small_cache=choice.kv_type == "q8_0")

    def pair(
        self, source: Source, named_type: str | None, draft: str | None, fetch_head: bool = True
    ) -> tuple[Weights, Weights | None]:
        """`named_type` is the user's own `:type`, as against the registry's default."""
        if not (draft and names_weights(draft)):
            first_use = source.gguf and self.is_first_use(source)
            target = self._target(source, named_type)
            if (
                (first_use or (source.head and not self._choice.offline))
                and draft is None
                and fetch_head
                and self._choice.draft == "auto"
            ):
                self._fetch_head(source, target)
            return target, None
        resolve(draft, self._registry)  # A mistake here should not wait for the target's download.
        target = self._target(source, named_type)
        return target, self.draft(draft, target)

    def is_first_use(self, source: Source) -> bool:
        return not self._store.ready(source, self._choice.backend)

    def head(self, target: Weights, only_mtp: bool = False) -> Weights | None:
        """The target's head, if one is in its file or beside it."""
        path = heads.find_head(target.path, only_mtp) if target.backend == "llamacpp" else None
        if path is None:
            return None
        name = "mtp" if path == target.path else path.stem
        return Weights(name, path, replace(self._placement, draft=True), "llamacpp")

    def mtp(self, source: Source, target: Weights) -> Weights:
        if not self.head(target, only_mtp=True) and not self._choice.offline:
            self._fetch_head(source, target, only_mtp=True)
        if found := self.head(target, only_mtp=True):
            return found
        raise UserError(
            f"{target.name} has no MTP head that llama.cpp runs, in a GGUF file or beside one. "
            "Name a head's file with --draft, or use --draft auto."
        )

    def _fetch_head(self, source: Source, target: Weights, only_mtp: bool = False) -> None:
        if target.backend == "llamacpp" and not self.head(target, only_mtp):
            try:
                self._store.fetch_head(source, only_mtp)
            except UserError as error:
                self._reporter.notice(f"No head was fetched. {error}")

    def draft(self, name: str, target: Weights, preface: str = "") -> Weights:
        """On the target's device, unless the user says otherwise.

        `preface` is said first, if it must be fetched or converted.
        """
        store = replace(self._store, reporter=Prefaced(self._reporter, preface))
        source = resolve(name, self._registry)
        device = self._choice.draft_device or self._choice.device
        asked = self._choice.draft_backend or backend_beside(source, target.backend, device)
        path, backend = store.obtain_for(source, asked, draft=True)
        placement = replace(self._placement, device=device, draft=True)
        return Weights(source.name, path, placement, backend)

    def _target(self, source: Source, named_type: str | None) -> Weights:
        choice = self._choice
        placement = replace(self._placement, gpu_layers=choice.gpu_layers, workers=choice.rpc)
        if choice.rpc:  # A missing worker should not wait for a download.
            from specchat.backends.llamacpp.devices import workers_of

            workers_of(placement)
        is_file = source.path is not None and source.path.is_file()
        if is_file and (named_type or choice.dtype != "auto"):
            raise UserError(f"{source.path} has its own number type. Leave out --dtype and :type.")
        if choice.backend == "pytorch" and named_type:
            if named_type not in _DTYPES:
                raise UserError(f"{named_type} is a GGUF type. With PyTorch, use --dtype.")
            placement = replace(placement, dtype=_DTYPES[named_type])
        elif choice.dtype != "auto" and (choice.backend == "llamacpp" or not source.path):
            source = replace(source, type=named_type or _GGUF_TYPES[choice.dtype], file=None)
        path, backend = self._store.obtain_for(source, choice.backend)
        target = Weights(source.name, path, placement, backend)
        if backend == "pytorch" and choice.gpu_layers is not None:
            raise UsageError("--gpu-layers is for llama.cpp. Add --backend llamacpp.")
        if backend == "pytorch" and not choice.backend and target.free_apart() is None:
            self._suggest_gguf(target)
        if target.head_kind:
            raise UserError(
                f"{source.name} is a draft head ({target.head_kind}), and no model by itself. "
                "Give its target to -m, and the head to --draft."
            )
        return target

    def _suggest_gguf(self, target: Weights) -> None:
        """For a model that PyTorch runs on the processor, though no one asked for PyTorch."""
        from specchat.models.formats.convert import check_convertible

        if (size := target.footprint().weights) < _SLOW_TO_LOAD:
            return
        try:
            check_convertible(target.path)
            way = "Add :q4_k_m to its name to convert it for llama.cpp, which is"
        except UserError:
            way = "A ready GGUF file of it would run on llama.cpp, which is"
        self._reporter.notice(
            f"{target.name} runs on PyTorch, and takes {size_text(size)} there. "
            f"{way} quicker to load and to reply."
        )
