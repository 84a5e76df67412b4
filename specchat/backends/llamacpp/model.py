"""A GGUF file, loaded."""

import ctypes
import hashlib
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path

import llama_cpp as llama

from specchat.backends.llamacpp import INSTALLED, ggml, library
from specchat.backends.llamacpp.context import LlamaContext
from specchat.backends.llamacpp.devices import free_gpu_memory, is_cuda, on_gpu, workers_of
from specchat.backends.llamacpp.kernels.bindings import HEAD_MULTIPLE, Coverage
from specchat.backends.llamacpp.remote import directly
from specchat.backends.llamacpp.spreading import keep_experts_here, spread
from specchat.backends.llamacpp.threads import ThreadPool
from specchat.backends.llamacpp.tokenizer import read_tokenizer
from specchat.backends.model import Projector
from specchat.backends.placement import Placement
from specchat.backends.thread_budget import thread_budget
from specchat.decoding.contracts import Context, Head
from specchat.decoding.limits import GPU_CHUNK
from specchat.errors import UserError, WorkerLostError
from specchat.storage.cache import build_cached
from specchat.storage.home import cache_dir

_NO_DEVICES = ggml.device_list([])
_RESHAPE_S = 1.3e-4  # For each layer, on CUDA. It is the host's work, so the GPU matters little.
_STEP_WIDTH = 2  # A draft's step follows one new token, or two if all its guesses were right.


class LlamaModel:
    def __init__(self, path: Path, placement: Placement) -> None:
        self._path, self._placement = path, placement
        self._small_cache = placement.small_cache and not placement.draft
        self._workers = workers_of(placement)
        self._on_gpu = not self._workers and on_gpu(placement)
        multiplies_here = not self._on_gpu or placement.cpu_experts
        self.kernels = INSTALLED.kernels if placement.own_kernels and multiplies_here else None
        self.notice = None if self._on_gpu else INSTALLED.problem
        # A draft joins its target's thread. OpenMP keeps a team for each thread that runs passes,
        # and with more threads than cores, every barrier would sleep.
        beside = placement.shared.get("workers")
        self._call = beside.call if beside else directly
        self._pool = placement.shared.setdefault("pool", ThreadPool(placement.threads))
        # Workers on this machine would count as other programs, though they take turns with us.
        self._budget = None if self._on_gpu or beside else thread_budget(placement.threads)
        self._call(self._load)

    def _load(self) -> None:
        path, placement = self._path, self._placement
        params = llama.llama_model_default_params()
        params.n_gpu_layers = -1 if placement.gpu_layers is None else placement.gpu_layers
        params.load_mtp = placement.mtp
        # Or a GPU build would keep the weights in its own host buffer, which no fast kernel reads.
        params.no_host = not self._on_gpu or bool(placement.cpu_experts)
        params.lazy_mode = llama.LLAMA_LAZY_MODE_ON  # A table of which a pass reads a few rows.
        if placement.mapped:
            params.load_mode, params.use_extra_bufts = llama.LLAMA_LOAD_MODE_MMAP, False
        if self._workers:
            _pointed_to = spread(params, self._workers.devices, placement)
        elif placement.cpu_experts:
            _pointed_to = keep_experts_here(params, placement.cpu_experts)
        elif not self._on_gpu:
            params.devices = ctypes.addressof(_NO_DEVICES)
        if placement.draft and not self.kernels:  # What llama.cpp repacks would stay mapped too.
            params.load_mode = llama.LLAMA_LOAD_MODE_NONE
        if self._on_gpu and (index := placement.device.partition(":")[2]):
            params.split_mode, params.main_gpu = llama.LLAMA_SPLIT_MODE_NONE, int(index)
        with self._use_kernels(loading=True) as coverage:
            handle = llama.llama_model_load_from_file(bytes(path), params)
        if not handle:
            reason = library.failure_reason()
            if "not within the file bounds" in reason:
                raise UserError(f"{path} is cut short. Download it again.")
            raise UserError(
                f"llama.cpp cannot load {path}: {reason}. "
                "Download the file again, or upgrade llama-cpp-python if the model is new."
            )
        self._handle, self._packed = handle, coverage.buffer
        self.tokenizer = read_tokenizer(handle)
        self.max_context = llama.llama_model_n_ctx_train(handle)
        self.layers = llama.llama_model_n_layer(handle)
        # Gemma's cells attend both ways inside an image, so one pass must hold all of it.
        is_gemma = library.metadata(handle, "general.architecture") in ("gemma3", "gemma4")
        self._image_width = GPU_CHUNK * (is_gemma and not placement.draft)
        self.weight_bytes = llama.llama_model_size(handle)
        file_type = llama.llama_ftype_name(llama.llama_model_ftype(handle)).decode()
        self._own_attention = (
            bool(self.kernels)
            and not (self._workers or self._on_gpu)
            and self._suits_own_attention()
        )
        kernels = "" if self._workers else self._kernels_in_use(coverage)
        self.setup = f"llama.cpp, {file_type}, {self._place()}{kernels}"
        self.setup += ", mapped from its file" * placement.mapped
        self.setup += ", 8-bit KV cache" * self._small_cache
        if self._workers:
            self._workers.watch()

    def open(
        self, capacity: int, slots: int = 1, total_capacity: int | None = None
    ) -> LlamaContext:
        def opened() -> LlamaContext:
            sizes = len(self.tokenizer.pieces), capacity, slots, self._placement.threads
            with self._use_kernels():
                return LlamaContext(
                    self._handle,
                    *sizes,
                    on_gpu=self._on_gpu,
                    own_attention=self._own_attention,
                    rewinds=not self._placement.draft,
                    kernels=self.kernels,
                    workers=self._workers,
                    pool=self._pool,
                    call=self._call,
                    total_capacity=total_capacity,
                    small_cache=self._small_cache,
                    image_width=self._image_width,
                )

        context = self._call(opened)
        context.budget = self._budget
        if self._on_gpu and is_cuda():
            context.reshape_s = _RESHAPE_S * self.layers
            context.least_width = _STEP_WIDTH * (self._placement.draft and not context.recurrent)
        return context

    def open_head(self, kind: str, target: Context) -> Head:
        from specchat.backends.llamacpp.heads.dflash import Dflash2Head, DflashHead
        from specchat.backends.llamacpp.heads.hidden import FINAL
        from specchat.backends.llamacpp.heads.stepwise import (
            AssistantHead,
            Eagle3Head,
            LayeredMtpHead,
            MtpHead,
        )

        assert isinstance(target, LlamaContext)
        variant = llama.llama_model_dflash_variant(self._handle)
        if variant == llama.LLAMA_DFLASH_VARIANT_LILICORR:
            raise UserError(
                f"{self._path.name} is a LiliCorr head, which specchat does not run. "
                "Use a DFlash, DSpark, EAGLE-3 or MTP head."
            )
        count = llama.llama_model_target_layer_ids_n(self._handle)
        layers = llama.llama_model_target_layer_ids(self._handle)
        of_target = llama.llama_get_model(target.handle)
        assert of_target is not None
        last = llama.llama_model_n_layer(of_target)
        taps = [FINAL if layers[n] == last else layers[n] for n in range(count)] or [FINAL]
        kinds: dict[str, type[MtpHead | DflashHead]] = {
            "MTP": LayeredMtpHead if llama.llama_model_n_layer_nextn(self._handle) > 1 else MtpHead,
            "Gemma 4 assistant": AssistantHead,
            "EAGLE-3": Eagle3Head,
            "DFlash": Dflash2Head if variant == llama.LLAMA_DFLASH_VARIANT_DFLASH2 else DflashHead,
        }

        def opened() -> Head:
            with self._use_kernels():
                return kinds[kind](self._handle, target, taps)

        return self._call(opened)

    def open_projector(self, path: Path, context: Context) -> Projector:
        try:
            from specchat.backends.llamacpp.projector import LlamaProjector
        except FileNotFoundError:
            raise UserError(
                "This build of llama.cpp reads no images. Run scripts/rebuild."
            ) from None
        assert isinstance(context, LlamaContext)
        room = free_gpu_memory(self._placement.device) if self._on_gpu else None
        on_gpu, threads = (room or 0) > 2 * path.stat().st_size, self._placement.threads
        projector = LlamaProjector(path, self._handle, threads, on_gpu, self._image_width or None)
        context.projector, context.sees = projector, True
        return projector

    def shallow(self, layers: int) -> "LlamaModel":
        """llama.cpp cannot run part of a loaded model, so the layers get a file of their own."""
        stat = self._path.stat()
        source = f"{stat.st_size} {stat.st_mtime_ns}"
        digest = hashlib.sha256(bytes(self._path.resolve())).hexdigest()[:12]
        path = cache_dir() / "shallow" / f"{self._path.stem}-{digest}-{layers}.gguf"
        dropped = range(layers, self.layers)
        build_cached(
            path, source, lambda scratch: library.drop_layers(self._path, scratch, dropped)
        )
        return LlamaModel(path, self._placement.for_draft())

    def release_weights(self) -> None:
        if self.kernels and self._handle and self._packed:
            self.kernels.release(self._packed)

    def close(self) -> None:
        if self._handle:
            with suppress(WorkerLostError):
                self._call(partial(llama.llama_model_free, self._handle))
        self._handle = llama.llama_model_p(0)

    def _place(self) -> str:
        placement, total = self._placement, self.layers + 1
        if not (self._on_gpu or self._workers):
            return placement.threads_text
        place = f"on {', '.join(placement.workers)}" if self._workers else "GPU"
        if placement.gpu_layers is not None and placement.gpu_layers < total:
            where = place if self._workers else "on the GPU"
            place = f"{placement.gpu_layers} of {total} layers {where}"
        if placement.cpu_experts:
            place += f", the experts of {placement.cpu_experts} layers on {placement.threads_text}"
        return place

    def _use_kernels(self, loading: bool = False) -> AbstractContextManager[Coverage]:
        """Beside a GPU they only multiply, and leave the contexts to llama.cpp."""
        if not self.kernels or (self._on_gpu and not loading):
            return nullcontext(Coverage())
        threads = self._placement.threads
        return self.kernels.use_kernels(threads, small_cache=self._small_cache)

    def _suits_own_attention(self) -> bool:
        """It needs a cache in half precision, which a float32 model does not get."""
        handle = self._handle
        if llama.llama_model_is_recurrent(handle):
            return False
        prefix = f"{library.metadata(handle, 'general.architecture')}.attention"
        usual = llama.llama_model_n_embd(handle) // max(llama.llama_model_n_head(handle), 1)
        sizes = (
            library.metadata(handle, f"{prefix}.{part}_length") or usual
            for part in ("key", "value")
        )
        is_float32 = llama.llama_model_ftype(handle) == llama.LLAMA_FTYPE_ALL_F32
        return not is_float32 and all(int(size) % HEAD_MULTIPLE == 0 for size in sizes)

    def _kernels_in_use(self, coverage: Coverage) -> str:
        if not (self.kernels and (coverage.ours or self._own_attention)):
            return ""
        left = [*coverage.theirs] if coverage.ours else ["products"]
        if not (
            self._own_attention or self._on_gpu or llama.llama_model_is_recurrent(self._handle)
        ):
            left.append("attention")
        exceptions = f" except {' and '.join(left)}" if left else ""
        return f", own kernels on {self.kernels.form}{exceptions}"
