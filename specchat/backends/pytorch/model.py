"""A transformers folder, loaded. transformers supplies the architecture; the loop is ours."""

import contextlib
import copy
import ctypes
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import torch
import transformers

from specchat.backends.cache import PrefixCache
from specchat.backends.placement import Placement
from specchat.backends.pytorch import layers as faster
from specchat.backends.pytorch.devices import (
    device_map,
    out_of_memory_as_error,
    pick_device,
    pick_dtype,
)
from specchat.backends.pytorch.general import GeneralContext
from specchat.backends.pytorch.graphs import cuda_capture
from specchat.backends.pytorch.static import StaticContext, use_static_cache
from specchat.backends.pytorch.tokenizer import wrap_tokenizer
from specchat.backends.thread_budget import ThreadBudget, thread_budget
from specchat.decoding.contracts import Context, Head
from specchat.errors import UserError, first_line
from specchat.text.tokenizer import Tokenizer

_PAUSE_SOFT = 1
_UNBOUNDED = 1 << 20  # A recurrent model has no longest context.

Notice: TypeAlias = Callable[[str], None]


class TorchModel:
    def __init__(
        self,
        module: Any,
        tokenizer: Tokenizer,
        setup: str,
        notice: Notice,
        static: bool,
        budget: ThreadBudget | None = None,
    ) -> None:
        self.module, self.tokenizer, self.setup = module, tokenizer, setup
        self._notice, self._static, self._budget = notice, static, budget
        config = module.config.get_text_config()
        self.max_context: int = getattr(config, "max_position_embeddings", _UNBOUNDED)
        self.layers: int = config.num_hidden_layers
        self.weight_bytes = sum(p.numel() * p.element_size() for p in module.parameters())

    def open(self, capacity: int, slots: int = 1, total_capacity: int | None = None) -> PrefixCache:
        context = self._new_context(capacity, slots)
        context.total_capacity = total_capacity or context.total_capacity
        context.budget = self._budget
        _end_this_threads_team()
        return context

    def _new_context(self, capacity: int, slots: int) -> GeneralContext | StaticContext:
        vocabulary, device = len(self.tokenizer.pieces), self.module.device
        if not self._static:
            return GeneralContext(self.module, vocabulary, capacity, slots)
        on_one_gpu = (
            device.type == "cuda" and len({p.device for p in self.module.parameters()}) == 1
        )
        capture = cuda_capture(device) if on_one_gpu else None
        return StaticContext(self.module, vocabulary, capacity, slots, capture, self._notice)

    def open_head(self, kind: str, target: Context) -> Head:
        raise UserError("PyTorch runs no heads. Use --backend llamacpp.")

    def open_projector(self, path: Path, context: Context) -> NoReturn:
        raise UserError("PyTorch is given no images. Use --backend llamacpp.")

    def shallow(self, layers: int) -> "TorchModel":
        """Shares every weight with this model."""
        config = copy.deepcopy(self.module.config)
        text = config.get_text_config()
        text.num_hidden_layers = layers
        if "layer_types" in vars(text) and text.layer_types:
            text.layer_types = text.layer_types[:layers]
        module = self._cut(self.module, layers, config)
        return TorchModel(
            module, self.tokenizer, self.setup, self._notice, self._static, self._budget
        )

    def release_weights(self) -> None:
        """Its contexts hold the weights too, so they go only when those close."""

    def close(self) -> None:
        self.module = None

    def _cut(self, module: Any, layers: int, config: Any) -> Any:
        """Copy the modules above the stack of layers, and share all the others."""
        if isinstance(module, torch.nn.ModuleList) and len(module) == self.layers:
            return module[:layers]
        if not isinstance(module, transformers.PreTrainedModel):
            return module
        clone = copy.copy(module)
        clone._modules = {
            name: self._cut(child, layers, config) for name, child in module._modules.items()
        }
        if module.config is self.module.config:
            clone.config = config
        elif module.config is self.module.config.get_text_config():
            clone.config = config.get_text_config()
        return clone


def _end_this_threads_team() -> None:
    """Another thread runs the passes. Beside a second team, OpenMP sleeps at each barrier."""
    with contextlib.suppress(AttributeError, TypeError):  # This build has no OpenMP 5.
        ctypes.CDLL(None).omp_pause_resource_all(_PAUSE_SOFT)


def load_model(folder: Path, placement: Placement, notice: Notice = lambda _: None) -> TorchModel:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    source = {"local_files_only": True, "trust_remote_code": placement.trust_remote_code}
    device, dtype = pick_device(placement.device), pick_dtype(placement)
    if placement.dtype == "int8" and device.type != "cpu":
        raise UserError("PyTorch runs int8 on a processor only. On a GPU, use --backend llamacpp.")
    direct = importlib.util.find_spec("accelerate")  # Without it, the weights come by the host.
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **source)
        with out_of_memory_as_error():
            module, report = transformers.AutoModelForCausalLM.from_pretrained(
                folder,
                dtype=torch.bfloat16 if placement.dtype == "int8" else dtype,
                device_map=device_map(placement) if direct else None,
                use_safetensors=True,
                use_kernels=False,  # On a GPU, it would fetch code from the hub and run it.
                output_loading_info=True,
                **source,
            )
            module = module if direct else module.to(device)
    except (OSError, ValueError, KeyError, RuntimeError, ImportError) as error:
        if "trust_remote_code" in str(error):
            raise UserError(
                f"{folder} needs to run its own code. If you trust it, add --trust-remote-code."
            ) from None
        raise UserError(
            f"transformers cannot load {folder}: {first_line(error)}. "
            "Download it again, or upgrade transformers if the model is new."
        ) from None
    if missing := sorted(report["missing_keys"]):  # transformers would fill them with noise.
        raise UserError(f"{folder} has no weights for {missing[0]}. Download it again.")
    return prepare(module, wrap_tokenizer(tokenizer, module), placement, notice)


def prepare(module: Any, tokenizer: Tokenizer, placement: Placement, notice: Notice) -> TorchModel:
    """Give a module the fastest layers and cache that it can take where it is."""
    torch.set_num_threads(placement.threads)
    module.eval().requires_grad_(False)
    devices = sorted({str(parameter.device) for parameter in module.parameters()})
    if placement.dtype == "int8":
        faster.quantise(module)
        if pick_dtype(placement) == torch.float32:
            module.float()
    with out_of_memory_as_error():
        if len(devices) == 1:  # A model that is spread out has hooks that move its tensors.
            faster.fuse_norms(module)
        static = use_static_cache(module)
    if static and devices == ["cpu"] and placement.dtype != "int8":
        faster.pick_kernels(module)
    kind = "int8" if placement.dtype == "int8" else str(module.dtype).removeprefix("torch.")
    place = placement.threads_text if devices == ["cpu"] else " and ".join(devices)
    budget = thread_budget(placement.threads) if devices == ["cpu"] else None
    return TorchModel(module, tokenizer, f"PyTorch, {kind}, {place}", notice, static, budget)
