"""Tiny seeded models of real architectures, for llama.cpp."""

import gguf
import numpy as np

from specchat.models.weights.convert_vocabulary import add_vocabulary
from tests.support.ggml import quantise
from tests.support.models.architectures import HEADS, LAYERS, VOCABULARY, WIDTH, WINDOW
from tests.support.models.vocabulary import write_tokenizer


def gguf_file(folder, kind, width=WIDTH, weights=None, experts=4, context=1024, **splitting):
    """`weights` is a type for the matrices, such as "Q4_K", whose blocks must divide `width`."""
    architecture = {"sliding": "gemma3", "recurrent": "mamba", "hybrid": "lfm2"}.get(kind, "llama")
    write_tokenizer(folder)
    writer = gguf.GGUFWriter(folder / f"{kind}.gguf", architecture, **splitting)
    writer.add_file_type(_file_type(weights or "F32"))
    add_vocabulary(writer, folder, {"vocab_size": VOCABULARY})
    _add_shape(writer, kind, width, experts)
    writer.add_context_length(context)

    shapes = {"token_embd.weight": (VOCABULARY, width), "output.weight": (VOCABULARY, width)}
    shapes["token_embd_norm.weight" if kind == "hybrid" else "output_norm.weight"] = (width,)
    for layer in range(LAYERS):
        shapes |= {
            f"blk.{layer}.{name}": shape
            for name, shape in _block(kind, layer, width, experts).items()
        }
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.standard_normal(shape, np.float32) * np.float32(1.2 / shape[-1] ** 0.5)
        values = 1 + values if "norm" in name else -abs(values) if "ssm_a" in name else values
        if weights and values.ndim > 1 and "gate_inp" not in name and ".conv." not in name:
            quantised = quantise(values, weights)
            writer.add_tensor(name, quantised, raw_dtype=gguf.GGMLQuantizationType[weights])
        else:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return min(folder.glob("*.gguf"))


def _file_type(weights):
    names = (f"ALL_{weights}", f"MOSTLY_{weights}", f"MOSTLY_{weights}_M", f"MOSTLY_{weights}_MOE")
    return next(kind for kind in gguf.LlamaFileType if kind.name in names)


def _add_shape(writer, kind, width, experts):
    writer.add_block_count(LAYERS)
    writer.add_embedding_length(width)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_feed_forward_length(0 if kind == "recurrent" else 2 * width)
    writer.add_head_count(0 if kind == "recurrent" else HEADS)
    if kind == "sliding":
        writer.add_sliding_window(WINDOW)
    elif kind == "experts":
        writer.add_expert_count(experts)
        writer.add_expert_used_count(2)
    elif kind == "recurrent":
        writer.add_ssm_conv_kernel(4)
        writer.add_ssm_inner_size(2 * width)
        writer.add_ssm_state_size(16)
        writer.add_ssm_time_step_rank(4)
    elif kind == "hybrid":
        writer.add_head_count_kv([0, HEADS, 0])
        writer.add_shortconv_l_cache(3)


def _block(kind, layer, n, experts):
    wide = 2 * n
    if kind == "recurrent":
        matrices = {"in": (2 * wide, n), "conv1d": (wide, 4), "x": (36, wide), "dt": (wide, 4)}
        return {
            **{f"ssm_{name}.weight": shape for name, shape in matrices.items()},
            **dict.fromkeys(("ssm_conv1d.bias", "ssm_dt.bias", "ssm_d"), (wide,)),
            "ssm_a": (wide, 16),
            "ssm_out.weight": (n, wide),
            "attn_norm.weight": (n,),
        }
    shapes = {"attn_norm": (n,), "ffn_norm": (n,)}
    feed_forward = {"ffn_gate": (wide, n), "ffn_up": (wide, n), "ffn_down": (n, wide)}
    if kind == "experts":
        feed_forward = {f"{name}_exps": (experts, *shape) for name, shape in feed_forward.items()}
        feed_forward["ffn_gate_inp"] = (experts, n)
    if kind == "hybrid" and layer != 1:
        convolution = {"conv": (n, 3), "in_proj": (3 * n, n), "out_proj": (n, n)}
        shapes |= {f"shortconv.{name}": shape for name, shape in convolution.items()}
    else:
        shapes |= dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (n, n))
        if kind in ("sliding", "hybrid"):
            shapes |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), (n // HEADS,))
    if kind == "sliding":
        shapes |= dict.fromkeys(("post_attention_norm", "post_ffw_norm"), (n,))
    return {f"{name}.weight": shape for name, shape in (shapes | feed_forward).items()}
