"""A GGUF file, loaded."""

import hashlib
from dataclasses import replace
from pathlib import Path

import llama_cpp as llama

from specchat.backends.kernels.install import FILE_TYPES
from specchat.backends.llamacpp import OWN_KERNELS, library
from specchat.backends.llamacpp.context import LlamaContext
from specchat.backends.llamacpp.devices import uses_gpu
from specchat.backends.llamacpp.tokenizer import read_tokenizer
from specchat.backends.placement import Placement
from specchat.errors import UserError
from specchat.storage.atomic import build_once
from specchat.storage.home import cache_dir


class LlamaModel:
    def __init__(self, path: Path, placement: Placement) -> None:
        self._path, self._placement = path, placement
        self._on_gpu = uses_gpu(placement.device)
        params = llama.llama_model_default_params()
        params.n_gpu_layers = -1 if self._on_gpu else 0
        if placement.draft:  # Repacked weights would stand in memory twice if the file were mapped.
            params.load_mode = llama.LLAMA_LOAD_MODE_NONE
        if index := placement.device.partition(":")[2]:
            params.split_mode, params.main_gpu = llama.LLAMA_SPLIT_MODE_NONE, int(index)
        handle = llama.llama_model_load_from_file(bytes(path), params)
        if not handle:
            reason = library.failure_reason()
            if "not within the file bounds" in reason:
                raise UserError(f"{path} is cut short. Download it again.")
            raise UserError(
                f"llama.cpp cannot load {path}: {reason}. "
                "Download the file again, or upgrade llama-cpp-python if the model is new."
            )
        self._handle = handle
        self.tokenizer = read_tokenizer(handle)
        self.max_context = llama.llama_model_n_ctx_train(handle)
        self.layers = llama.llama_model_n_layer(handle)
        self.weight_bytes = llama.llama_model_size(handle)
        file_type = llama.llama_ftype_name(llama.llama_model_ftype(handle)).decode()
        place = "GPU" if self._on_gpu else f"{placement.threads} threads"
        if OWN_KERNELS and not self._on_gpu and file_type.startswith(FILE_TYPES):
            place += ", own kernels"
        self.setup = f"llama.cpp, {file_type}, {place}"

    def open(self, capacity: int, slots: int = 1) -> LlamaContext:
        vocabulary = len(self.tokenizer.pieces)
        threads = self._placement.threads
        return LlamaContext(self._handle, vocabulary, capacity, slots, threads, self._on_gpu)

    def shallow(self, layers: int) -> "LlamaModel":
        """llama.cpp cannot run part of a loaded model, so the layers get a file of their own."""
        stat = self._path.stat()
        source = f"{self._path.resolve()} {stat.st_size} {stat.st_mtime_ns}"
        digest = hashlib.sha256(source.encode(errors="replace")).hexdigest()[:12]
        path = cache_dir() / "shallow" / f"{self._path.stem}-{digest}-{layers}.gguf"
        dropped = range(layers, self.layers)
        build_once(path, lambda scratch: library.drop_layers(self._path, scratch, dropped))
        return LlamaModel(path, replace(self._placement, draft=True))

    def close(self) -> None:
        if self._handle:
            llama.llama_model_free(self._handle)
        self._handle = llama.llama_model_p(0)
