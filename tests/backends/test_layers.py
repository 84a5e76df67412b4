import pytest
import torch
from transformers import AutoModelForCausalLM

from specchat.backends.pytorch import layers


def packed(module):
    layers.pack(module, [layer for layer in module.modules() if type(layer) is torch.nn.Linear])


def replaced(module):
    """How many layers no longer run transformers' own code."""
    return sum(
        "forward" in vars(layer) or type(layer).__module__ == layers.__name__
        for layer in module.modules()
    )


@pytest.mark.parametrize(
    ("kind", "change", "count", "rounding"),
    [
        ("qwen2", packed, 22, 1e-5),
        ("qwen2", layers.pick_kernels, 22, 1e-5),
        ("qwen2", layers.fuse_norms, 7, 1e-5),
        ("qwen2", layers.quantise, 22, 0.1),
        ("recurrent", layers.quantise, 10, 0.1),
        ("sliding", layers.fuse_norms, 0, 1e-5),  # Gemma's norms add one to their weights.
    ],
)
def test_faster_layers_compute_what_the_plain_ones_did(tiny, kind, change, count, rounding):
    if change in (packed, layers.pick_kernels) and not torch.backends.mkldnn.is_available():
        pytest.skip("This PyTorch has no oneDNN.")
    folder = tiny(kind, "pytorch", tie_word_embeddings=True)
    module = AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    inputs = [torch.arange(width)[None] for width in (1, 5, 70)]
    expected = [module(ids).logits for ids in inputs]
    change(module)
    assert replaced(module) == count
    for ids, logits in zip(inputs, expected, strict=True):
        assert (module(ids).logits - logits).abs().max() < rounding * logits.abs().max()
