"""Tiny seeded targets and heads of the real architectures, for llama.cpp."""

import gguf
import numpy as np

from specchat.models.weights.convert_vocabulary import add_vocabulary
from tests.support.ggml import quantise
from tests.support.models.architectures import VOCABULARY
from tests.support.models.vocabulary import write_tokenizer

WIDTH, HEADS, HEAD, LAYERS = 128, 4, 32, 4
MASK = 255
_QWEN35 = {
    "rope.dimension_count": 16,
    "rope.dimension_sections": [3, 3, 2, 0],
    "ssm.conv_kernel": 4,
    "ssm.inner_size": WIDTH,
    "ssm.state_size": HEAD,
    "ssm.time_step_rank": HEADS,
    "ssm.group_count": 2,
    "full_attention_interval": 2,
}
_GEMMA4 = {
    "attention.sliding_window": 16,
    "attention.key_length_swa": HEAD,
    "attention.value_length_swa": HEAD,
}


def write(path, architecture, keys, shapes, weights=None, fixed=None):
    """Tensors are seeded by their names, so that files share those of the same name and shape."""
    write_tokenizer(path.parent)
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{weights}" if weights else "ALL_F32"])
    add_vocabulary(writer, path.parent, {"vocab_size": VOCABULARY})
    writer.add_mask_token_id(MASK)
    usual = {
        "context_length": 4096,
        "embedding_length": WIDTH,
        "feed_forward_length": 2 * WIDTH,
        "attention.head_count": HEADS,
        "attention.head_count_kv": HEADS,
        "attention.key_length": HEAD,
        "attention.value_length": HEAD,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    for key, value in (usual | keys).items():
        add = {
            int: writer.add_uint32,
            float: writer.add_float32,
            list: writer.add_array,
            bool: writer.add_bool,
        }
        add[type(value)](f"{architecture}.{key}", value)
    for name, shape in shapes.items():
        name += "" if name.endswith(("ssm_a", "bias", "d2t", "conv_base")) else ".weight"
        luck = np.random.default_rng([*name.encode()])
        values = luck.standard_normal(shape, np.float32) * np.float32(1.2 / shape[-1] ** 0.5)
        if len(shape) == 1:
            values = -abs(values) if "ssm_a" in name else 1 + values / 4
        values = (fixed or {}).get(name, values)
        if weights and values.ndim > 1 and shape[-1] % 32 == 0 and "conv_base" not in name:
            kind = gguf.GGMLQuantizationType[weights]
            writer.add_tensor(name, quantise(values, weights), raw_dtype=kind)
        else:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _blocks(*blocks, first=0):
    return {f"blk.{n}.{k}": shape for n, b in enumerate(blocks, first) for k, shape in b.items()}


def _ends(n=WIDTH):
    return {"token_embd": (VOCABULARY, n), "output": (VOCABULARY, n), "output_norm": (n,)}


def _feed_forward(n=WIDTH):
    return {"ffn_gate": (2 * WIDTH, n), "ffn_up": (2 * WIDTH, n), "ffn_down": (n, 2 * WIDTH)}


def _dense(n=WIDTH):
    attention = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (n, n))
    norms = {"attn_norm": (n,), "ffn_norm": (n,), "attn_q_norm": (HEAD,), "attn_k_norm": (HEAD,)}
    return attention | norms | _feed_forward()


def qwen3(path, **options):
    shapes = _ends() | _blocks(*[_dense()] * LAYERS)
    return write(path, "qwen3", {"block_count": LAYERS}, shapes, **options)


def qwen3vl(path, **options):
    """It has rotary positions of several dimensions, and no recurrent state."""
    keys = {"block_count": LAYERS, "rope.dimension_sections": [6, 5, 5, 0], "n_deepstack_layers": 0}
    return write(path, "qwen3vl", keys, _ends() | _blocks(*[_dense()] * LAYERS), **options)


def qwen35(path, trunk=True, mtp=True, **options):
    """A hybrid model. With no `trunk`, the file is only its MTP head."""
    n = WIDTH
    both = {"attn_norm": (n,), "post_attention_norm": (n,)} | _feed_forward()
    full = {k: v for k, v in _dense().items() if k != "ffn_norm"} | both | {"attn_q": (2 * n, n)}
    linear = both | {
        "attn_qkv": (2 * n, n),
        "attn_gate": (n, n),
        "ssm_conv1d": (2 * n, 4),
        "ssm_dt.bias": (HEADS,),
        "ssm_a": (HEADS,),
        "ssm_norm": (HEAD,),
        "ssm_out": (n, n),
        **dict.fromkeys(("ssm_beta", "ssm_alpha"), (HEADS, n)),
    }
    head = full | {"nextn.eh_proj": (n, 2 * n), "nextn.enorm": (n,), "nextn.hnorm": (n,)}
    shapes = _ends() | _blocks(*[linear, full] * 2 * trunk) | _blocks(*[head] * mtp, first=LAYERS)
    keys = {"block_count": LAYERS + mtp, "nextn_predict_layers": int(mtp)}
    return write(path, "qwen35", _QWEN35 | keys, shapes, **options)


def gemma4(path, shared_layers=0, per_layer=0, **options):
    block = _dense() | {"post_attention_norm": (WIDTH,), "post_ffw_norm": (WIDTH,)}
    keys = {
        "block_count": LAYERS,
        "attention.sliding_window_pattern": [True, False] * 2,
        "embedding_length_per_layer_input": per_layer,
        "attention.shared_kv_layers": shared_layers,
    }
    shapes = _ends() | {"rope_freqs": (HEAD // 2,)}
    if n := per_layer:
        block |= {"inp_gate": (n, WIDTH), "proj": (WIDTH, n), "post_norm": (WIDTH,)}
        shapes["per_layer_token_embd"] = (VOCABULARY, n * LAYERS)
        shapes |= {"per_layer_model_proj": (n * LAYERS, WIDTH), "per_layer_proj_norm": (n,)}
    shapes |= _blocks(*[block] * LAYERS)
    return write(path, "gemma4", _GEMMA4 | keys, shapes, **options)


def assistant(path, **options):
    n = WIDTH // 2
    norms = ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
    block = dict.fromkeys(norms, (n,)) | _feed_forward(n) | {"layer_output_scale": (1,)}
    block |= {"attn_q": (WIDTH, n), "attn_output": (n, WIDTH), "attn_q_norm": (HEAD,)}
    keys = {
        "block_count": 2,
        "nextn_predict_layers": 2,
        "embedding_length": n,
        "embedding_length_out": WIDTH,
        "attention.sliding_window_pattern": [True, False],
    }
    shapes = {"token_embd": (VOCABULARY, n), "output_norm": (n,), "rope_freqs": (HEAD // 2,)}
    shapes |= {"nextn.pre_projection": (n, 2 * WIDTH), "nextn.post_projection": (WIDTH, n)}
    return write(
        path, "gemma4-assistant", _GEMMA4 | keys, shapes | _blocks(block, block), **options
    )


def eagle3(path, keys=None, **options):
    """It borrows the target's embeddings, and guesses among every other token."""
    n, known = WIDTH, np.arange(0, VOCABULARY - 4, 2, dtype=np.int64)
    block = dict.fromkeys(("attn_norm", "attn_norm_2", "ffn_norm"), (n,)) | _feed_forward()
    block |= dict.fromkeys(("attn_q", "attn_k", "attn_v"), (n, 2 * n)) | {"attn_output": (n, n)}
    shapes = {"fc": (n, 3 * n), "output_norm": (n,), "output": (len(known), n), "d2t": known.shape}
    keys = {"block_count": 1, "target_layers": [1, 2, 3], "target_hidden_size": n} | (keys or {})
    return write(path, "eagle3", keys, shapes | _blocks(block), fixed={"d2t": known}, **options)


def dflash(path, keys=None, tensors=None, each=None, **options):
    """It borrows the target's embeddings and its output."""
    shapes = {"fc": (WIDTH, 2 * WIDTH), "enc.output_norm": (WIDTH,), "output_norm": (WIDTH,)}
    keys = {"block_count": 2, "target_layers": [1, 3], "block_size": 8} | (keys or {})
    shapes |= (tensors or {}) | _blocks(*[_dense() | (each or {})] * 2)
    return write(path, "dflash", keys, shapes, **options)


def dspark(path, from_anchor=True, **options):
    markov = dict.fromkeys(("markov_w1", "markov_w2"), (VOCABULARY, 2))
    return dflash(path, {"sample_from_anchor": from_anchor}, markov, **options)


def dflash2(path, **options):
    rank, groups = 32, 8
    keys = {"conv_kernel_size": 2, "conv_group_size": WIDTH // groups}
    keys |= {"selector_rank": rank, "selector_top_k": 8}
    selector = dict.fromkeys(("selector_predecessor", "selector_successor"), (VOCABULARY, rank))
    each = dict.fromkeys(("attn_conv_base", "ffn_conv_base"), (2, 2, WIDTH))
    each |= dict.fromkeys(("attn_conv_proj", "ffn_conv_proj"), (4 * groups, WIDTH))
    return dflash(path, keys, selector | {"selector_hidden": (rank, WIDTH)}, each, **options)


def step35(path, **options):
    """It has four MTP layers."""
    n = WIDTH
    head = _dense() | {"nextn.eh_proj": (n, 2 * n), "nextn.enorm": (n,), "nextn.hnorm": (n,)}
    keys = {"block_count": LAYERS + 4, "nextn_predict_layers": 4, "expert_feed_forward_length": n}
    keys |= {"attention.sliding_window": 64, "attention.sliding_window_pattern": [False, True] * 4}
    keys |= {"expert_count": 2, "expert_used_count": 1}
    shapes = _ends() | _blocks(*[_dense()] * LAYERS, *[head] * 4)
    return write(path, "step35", keys, shapes, **options)


PAIRS = {
    "mtp": (qwen35, None),
    "mtp beside": (lambda p, **o: qwen35(p, mtp=False, **o), lambda p, **o: qwen35(p, False, **o)),
    "assistant": (gemma4, assistant),
    "eagle3": (qwen3, eagle3),
    "dflash": (qwen3, dflash),
    "dflash on a hybrid": (lambda p, **o: qwen35(p, mtp=False, **o), dflash),
    "dflash2": (qwen3, dflash2),
    "dspark": (qwen3, dspark),
    "dspark after its anchor": (qwen3, lambda p, **o: dspark(p, False, **o)),
    "mtp of four layers": (step35, None),
}


def pair_files(folder, kind, **options):
    """A target's file, and the `--draft` value for its head."""
    target, head = PAIRS[kind]
    draft = str(head(folder / "head.gguf", **options)) if head else "mtp"
    return str(target(folder / "target.gguf", **options)), draft
