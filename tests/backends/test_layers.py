import pytest
import torch
from transformers import AutoModelForCausalLM

from specchat.backends.pytorch import layers


def packed(module):
    layers.pack(module, [layer for layer in module.modules() if type(layer) is torch.nn.Linear])


@pytest.mark.parametrize(
    ("kind", "change", "rounding"),
    [
        ("qwen2", packed, 1e-5),
        ("qwen2", layers.pick_kernels, 1e-5),
        ("qwen2", layers.fuse_norms, 1e-5),
        ("sliding", layers.fuse_norms, 1e-5),
        ("qwen2", layers.quantise, 0.1),
        ("recurrent", layers.quantise, 0.1),
    ],
)
def test_faster_layers_compute_what_the_plain_ones_did(tiny, kind, change, rounding):
    folder = tiny(kind, "pytorch", tie_word_embeddings=True)
    module = AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    inputs = [torch.arange(width)[None] for width in (1, 5, 70)]
    expected = [module(ids).logits for ids in inputs]
    change(module)
    for ids, logits in zip(inputs, expected, strict=True):
        assert (module(ids).logits - logits).abs().max() < rounding * logits.abs().max()
