"""Writes a transformers folder as an unquantised GGUF file, without torch."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from specchat.errors import UnsupportedModelError
from specchat.models.weights.convert_projector import VISION_TENSORS, has_projector
from specchat.models.weights.convert_vocabulary import add_vocabulary, pre_tokenizer
from specchat.models.weights.folder import Tensor, read_json, tensors
from specchat.models.weights.sampling import GGUF_PREFIX, KEYS, recommended_sampling

_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "smollm3": gguf.MODEL_ARCH.SMOLLM3,
    "gpt2": gguf.MODEL_ARCH.GPT2,
}
_NOT_WEIGHTS = re.compile(r"\.(attn\.bias|attn\.masked_bias|inv_freq)$")
_GPT2_TRANSPOSED = re.compile(r"\.(c_attn|c_proj|c_fc)\.weight$")


def check_convertible(folder: Path) -> None:
    """Needs only the folder's small files, so it can run before the weights are fetched."""
    config = _text_config(folder)
    kind = config.get("model_type")
    if kind not in _ARCHITECTURES:
        raise UnsupportedModelError(f"its architecture is {kind}")
    if (scaling := _rope(config)["rope_type"]) not in ("default", "llama3"):
        raise UnsupportedModelError(f"it uses {scaling} rope scaling")
    for feature in ("quantization_config", "use_sliding_window"):
        if config.get(feature):
            raise UnsupportedModelError(f"it sets {feature}")
    if config.get("hidden_act", "silu") != "silu":
        raise UnsupportedModelError(f"its activation is {config['hidden_act']}")
    # The file cannot say which layers have no rope. llama.cpp assumes every fourth.
    if any(bool(on) != bool(n % 4) for n, on in enumerate(config.get("no_rope_layers") or (), 1)):
        raise UnsupportedModelError("its layers without rope are not every fourth")
    pre_tokenizer(read_json(folder / "tokenizer.json", required=False))


def convert(
    folder: Path, result: Path, half: bool, progress: Callable[[float], None] = lambda _: None
) -> None:
    """Matrices become float16 if `half`, and all else is float32. One is in memory at a time."""
    check_convertible(folder)
    config = _text_config(folder)
    architecture = _ARCHITECTURES[config["model_type"]]
    writer = gguf.GGUFWriter(result, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16 if half else gguf.LlamaFileType.ALL_F32)
    (_add_gpt2_shape if config["model_type"] == "gpt2" else _add_llama_shape)(writer, config)
    add_vocabulary(writer, folder, config)
    for option, value in recommended_sampling(folder).items():
        add = writer.add_int32 if isinstance(value, int) else writer.add_float32
        add(GGUF_PREFIX + KEYS[option][0], value)  # type: ignore[arg-type]

    names = gguf.get_tensor_name_map(
        architecture, config.get("num_hidden_layers") or config["n_layer"]
    )
    weights = [tensor for tensor in tensors(folder) if not _NOT_WEIGHTS.search(tensor.name)]
    weights = [tensor for tensor in weights if not tensor.name.startswith(VISION_TENSORS)]
    types = []
    for tensor in weights:
        name = names.get_name(tensor.name.replace(".text_model.", "."), (".weight", ".bias"))
        name = name or names.get_name(f"transformer.{tensor.name}", (".weight", ".bias"))
        if name is None:
            raise UnsupportedModelError(f"it has a tensor named {tensor.name}")
        shape = tensor.shape[::-1] if _GPT2_TRANSPOSED.search(tensor.name) else tensor.shape
        halved = half and len(shape) == 2 and name != "position_embd.weight"
        types.append(np.dtype(np.float16 if halved else np.float32))
        writer.add_tensor_info(name, shape, types[-1], math.prod(shape) * types[-1].itemsize)
    factors = _llama3_rope_factors(config)
    if factors is not None:
        writer.add_tensor_info("rope_freqs.weight", factors.shape, factors.dtype, factors.nbytes)

    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for done, (tensor, dtype) in enumerate(zip(weights, types, strict=True), 1):
            values = tensor.load_half() if dtype == np.float16 else tensor.load()
            writer.write_tensor_data(np.ascontiguousarray(_arranged(tensor, values, config)))
            progress(done / len(weights))
        if factors is not None:
            writer.write_tensor_data(factors)
    finally:
        writer.close()


def _text_config(folder: Path) -> dict[str, Any]:
    config = read_json(folder / "config.json")
    return dict(config["text_config"]) if has_projector(folder) else config


def _add_llama_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config.get("num_key_value_heads") or config["num_attention_heads"])
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(_rope(config)["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_gpt2_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(config.get("n_inner") or 4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])


def _arranged(tensor: Tensor, values: NDArray[Any], config: dict[str, Any]) -> NDArray[Any]:
    if _GPT2_TRANSPOSED.search(tensor.name):
        return values.T
    if config["model_type"] in ("llama", "smollm3") and re.search(r"\.[qk]_proj\.", tensor.name):
        # transformers rotates a head's two halves; llama.cpp rotates neighbouring rows.
        halves = values.reshape(-1, 2, _head_size(config) // 2, *values.shape[1:])
        return halves.swapaxes(1, 2).reshape(values.shape)
    return values


def _head_size(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    """The rope settings, from either of the layouts that transformers has written."""
    given = config.get("rope_parameters") or config.get("rope_scaling") or {}
    theta = config.get("rope_theta", 10_000.0)
    return {"rope_theta": theta, "rope_type": given.get("type", "default"), **given}


def _llama3_rope_factors(config: dict[str, Any]) -> NDArray[np.float32] | None:
    """How much Llama 3 slows each rotation: fully for slow ones, not at all for fast ones."""
    rope = _rope(config)
    if rope["rope_type"] != "llama3":
        return None
    size = _head_size(config)
    frequencies = rope["rope_theta"] ** -(np.arange(0, size, 2) / size)
    turns = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    unscaled = np.clip((turns - low) / (high - low), 0, 1)
    return np.asarray(1 / ((1 - unscaled) / rope["factor"] + unscaled), np.float32)
