"""A transformers folder, loaded. transformers supplies the architecture; the loop is ours."""

import copy
from pathlib import Path
from typing import Any

import torch
import transformers

from specchat.backends.placement import Placement
from specchat.backends.pytorch.devices import out_of_memory_as_error, pick_device, pick_dtype
from specchat.backends.pytorch.general import GeneralContext
from specchat.backends.pytorch.tokenizer import wrap_tokenizer
from specchat.decoding.contracts import Context
from specchat.errors import UserError, first_line
from specchat.text.tokenizer import Tokenizer

_UNBOUNDED = 1 << 20  # A recurrent model has no longest context.


class TorchModel:
    def __init__(self, module: Any, tokenizer: Tokenizer, setup: str) -> None:
        self.module, self.tokenizer, self.setup = module, tokenizer, setup
        config = module.config.get_text_config()
        self.max_context: int = getattr(config, "max_position_embeddings", _UNBOUNDED)
        self.layers: int = config.num_hidden_layers
        self.weight_bytes = sum(p.numel() * p.element_size() for p in module.parameters())

    def open(self, capacity: int, slots: int = 1) -> Context:
        return GeneralContext(self.module, len(self.tokenizer.pieces), capacity, slots)

    def shallow(self, layers: int) -> "TorchModel":
        """Shares every weight with this model."""
        config = copy.deepcopy(self.module.config)
        text = config.get_text_config()
        text.num_hidden_layers = layers
        if "layer_types" in vars(text) and text.layer_types:
            text.layer_types = text.layer_types[:layers]
        return TorchModel(self._cut(self.module, layers, config), self.tokenizer, self.setup)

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


def load_model(folder: Path, placement: Placement) -> TorchModel:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(placement.threads)
    device, dtype = pick_device(placement.device), pick_dtype(placement)
    source = {"local_files_only": True, "trust_remote_code": placement.trust_remote_code}
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **source)
        with out_of_memory_as_error():
            module, report = transformers.AutoModelForCausalLM.from_pretrained(
                folder, dtype=dtype, use_safetensors=True, output_loading_info=True, **source
            )
            module.to(device).eval()
    except (OSError, ValueError, KeyError, RuntimeError, ImportError) as error:
        if "trust_remote_code" in str(error):
            raise UserError(
                f"{folder} needs to run its own Python code. If you trust it, add --trust-remote-code."
            ) from None
        raise UserError(
            f"transformers cannot load {folder}: {first_line(error)}. "
            "Download it again, or upgrade transformers if the model is new."
        ) from None
    if missing := sorted(report["missing_keys"]):  # transformers would fill them with noise.
        raise UserError(f"{folder} has no weights for {missing[0]}. Download it again.")
    place = f"{placement.threads} threads" if device.type == "cpu" else str(device)
    setup = f"PyTorch, {str(dtype).removeprefix('torch.')}, {place}"
    return TorchModel(module, wrap_tokenizer(tokenizer, module), setup)
