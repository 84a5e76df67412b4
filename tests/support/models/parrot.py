"""A real Llama model whose weights are set so that it answers everything with one text."""

import json

import numpy as np
from safetensors.numpy import save_file

from specchat.models.weights.convert import convert
from tests.support.models.vocabulary import BYTES, write_tokenizer

_WIDTH = 192


def parrot_folder(folder, text, endless=False, **tokenizer):
    """Its layers add nothing, so each token alone picks the next."""
    pieces = _unique_pieces(text.encode())
    controls = write_tokenizer(folder, pieces, **tokenizer)
    size, first = max(controls.values()) + 1, len(BYTES) + 1
    script = range(first, first + len(pieces))

    states = np.random.default_rng(0).standard_normal((len(pieces) + 1, _WIDTH), np.float32)
    embedding, head = np.tile(states[0], (size, 1)), np.zeros((size, _WIDTH), np.float32)
    embedding[script], head[script] = states[1:], states[:-1]
    head[first if endless else controls["<|im_end|>"]] += states[-1]

    weights = {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
    weights["model.norm.weight"] = np.ones(_WIDTH, np.float32)
    for layer in ("model.layers.0", "model.layers.1"):
        for name in ("input_layernorm", "post_attention_layernorm"):
            weights[f"{layer}.{name}.weight"] = np.ones(_WIDTH, np.float32)
        for name in (*(f"self_attn.{x}" for x in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"):
            weights[f"{layer}.{name}_proj.weight"] = np.zeros((_WIDTH, _WIDTH), np.float32)
    save_file(weights, folder / "model.safetensors")
    config = {
        "model_type": "llama",
        "vocab_size": size,
        "hidden_size": _WIDTH,
        "intermediate_size": _WIDTH,
        "num_hidden_layers": 2,
        "num_attention_heads": 3,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": False,
        "bos_token_id": None,
        "eos_token_id": controls["<|im_end|>"],
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def parrot_file(folder, text, **options):
    convert(parrot_folder(folder, text, **options), folder.with_suffix(".gguf"), half=False)
    return folder.with_suffix(".gguf")


def _unique_pieces(data):
    """Pieces of two bytes or more, none twice. They are cut with no regard for characters."""
    pieces, piece = {}, b""
    for byte in data:
        piece += bytes([byte])
        if len(piece) > 1 and piece not in pieces:
            pieces[piece], piece = None, b""
    pieces = list(pieces)
    while piece and (len(piece) < 2 or piece in pieces):
        piece = pieces.pop() + piece
    return [*pieces, piece] if piece else pieces
