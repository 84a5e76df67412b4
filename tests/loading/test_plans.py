"""What each pair of the registry gets from `specchat serve`, on five machines.

No model is fetched. A header is made from the model's shape and the registry's size, so the table
checks the planning and is no measurement. The shapes are from memory of the models' configurations.
"""

from pathlib import Path
from typing import NamedTuple

import pytest

from specchat.backends.llamacpp import devices
from specchat.backends.placement import Placement
from specchat.errors import UserError
from specchat.loading import footprints, weights
from specchat.loading.fitting import fit_pair
from specchat.models.registry import load_registry
from specchat.models.store import estimated_size
from specchat.models.weights.gguf_file import Header
from specchat.settings.options import LoadSettings


class Shape(NamedTuple):
    layers: int
    width: int
    kv_heads: int
    head: int
    vocabulary: int
    context: int
    window: int = 0
    period: int = 0
    """Of the layers that see all tokens. The others have a window, or else a recurrent state."""
    in_experts: float = 0
    full_kv_width: int = 0
    """Of the layers that see all tokens, where it differs."""


_CODER, _QWEN, _LLAMA, _GEMMA = (152_064, 32_768), (151_936, 40_960), (128_256, 131_072), 262_144
SHAPES = {
    "smollm2-135m": Shape(30, 576, 3, 64, 49_152, 8192),
    "smollm2-360m": Shape(32, 960, 5, 64, 49_152, 8192),
    "smollm2-1.7b": Shape(24, 2048, 32, 64, 49_152, 8192),
    "smolvlm-256m": Shape(30, 576, 3, 64, 49_280, 8192),
    "smollm3-3b": Shape(36, 2048, 4, 128, 128_256, 65_536),
    "qwen2.5-coder-0.5b": Shape(24, 896, 2, 64, *_CODER),
    "qwen2.5-coder-1.5b": Shape(28, 1536, 2, 128, *_CODER),
    "qwen2.5-coder-7b": Shape(28, 3584, 4, 128, *_CODER),
    "qwen2.5-coder-14b": Shape(48, 5120, 8, 128, *_CODER),
    "qwen2.5-coder-32b": Shape(64, 5120, 8, 128, *_CODER),
    "qwen3-0.6b": Shape(28, 1024, 8, 128, *_QWEN),
    "qwen3-4b": Shape(36, 2560, 8, 128, *_QWEN),
    "qwen3-14b": Shape(40, 5120, 8, 128, *_QWEN),
    "llama3.2-1b": Shape(16, 2048, 8, 64, *_LLAMA),
    "llama3.2-3b": Shape(28, 3072, 8, 128, *_LLAMA),
    "llama3.1-8b": Shape(32, 4096, 8, 128, *_LLAMA),
    "gemma3-270m": Shape(18, 640, 1, 256, _GEMMA, 32_768, 512, 6),
    "gemma3-1b": Shape(26, 1152, 1, 256, _GEMMA, 32_768, 512, 6),
    "gemma3-4b": Shape(34, 2560, 4, 256, _GEMMA, 131_072, 1024, 6),
    "gemma3-27b": Shape(62, 5376, 16, 128, _GEMMA, 131_072, 1024, 6),
    "qwen3.5-4b": Shape(32, 2560, 4, 256, 248_320, 262_144, period=4),
    "qwen3.8-27b": Shape(64, 5120, 4, 256, 248_320, 262_144, period=4),
    "gemma4-e2b": Shape(35, 1536, 1, 256, _GEMMA, 131_072, 512, 5),
    "gemma4-12b": Shape(48, 3840, 8, 256, _GEMMA, 262_144, 1024, 6, full_kv_width=512),
    "gemma4-26b": Shape(30, 2816, 8, 256, _GEMMA, 262_144, 1024, 6, 0.9, 1024),
    "gpt-oss-20b": Shape(24, 2880, 8, 64, 201_088, 131_072, 128, 2, 0.85),
}
GIB = 1 << 30
# What is free on the GPU and in the machine, once the driver and the desktop have their part.
MACHINES = {f"{n} GB GPU": ((n - 0.5) * GIB, 28 * GIB) for n in (8, 16, 24)}
MACHINES |= {f"{n} GB": (None, (n - 4) * GIB) for n in (16, 32)}
TABLE = Path(__file__).with_name("plans.txt")


def header_of(path):
    """A head has one layer of its target, and an output of its own."""
    name, _, role = path.name.partition("+")
    shape = next(shape for start, shape in SHAPES.items() if name.startswith(start))
    size = estimated_size(load_registry().models[name], draft=role == "draft")
    ends = shape.vocabulary * shape.width * 0.7
    each, layers = (size - ends) / shape.layers, 1 if role == "head" else shape.layers
    is_full = [role == "head" or (n + 1) % (shape.period or 1) == 0 for n in range(layers)]
    sizes = {"token_embd.weight": ends}
    for n, full in enumerate(is_full):
        mixer = "attn_output" if full or shape.window else "ssm_out"
        sizes[f"blk.{n}.{mixer}.weight"] = each * (1 - shape.in_experts)
        sizes[f"blk.{n}.ffn_up_exps.weight"] = each * shape.in_experts * (role != "head")
    narrow = shape.full_kv_width // shape.head or shape.kv_heads
    values = {
        "block_count": layers,
        "embedding_length": shape.width,
        "feed_forward_length": 4 * shape.width,
        "context_length": shape.context,
        "attention.head_count_kv": tuple(narrow if full else shape.kv_heads for full in is_full),
        **dict.fromkeys(("attention.key_length", "attention.value_length"), shape.head),
        "attention.sliding_window": shape.window,
        "attention.sliding_window_pattern": tuple(not full for full in is_full),
        "ssm.inner_size": max(4096, shape.width * 6 // 5),
        "ssm.state_size": 128,
        "ssm.group_count": 16,
        "ssm.conv_kernel": 4,
    }
    values = {f"it.{key}": value for key, value in values.items()} | {"general.architecture": "it"}
    sizes = {name: int(size) for name, size in sizes.items()}
    return Header(values, sum(sizes.values()), frozenset(sizes), shape.vocabulary, sizes)


def plan(monkeypatch, pair, machine):
    on_gpu, here = MACHINES[machine]
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr("specchat.machine.free_memory", lambda: here)
    monkeypatch.setattr(footprints, "read_header", header_of)
    monkeypatch.setattr(devices, "free_gpu_memory", lambda *_: on_gpu and int(on_gpu))
    for name in ("uses_gpu", "on_gpu"):
        monkeypatch.setattr(devices, name, lambda *_: bool(on_gpu))
    registry, placement = load_registry(), Placement(2)
    entry = registry.pairs[pair]
    draft = f"{entry.draft}+draft" if entry.draft else f"{entry.target}+head"
    target = weights.Weights.at(pair, Path(entry.target), placement)
    draft = weights.Weights.at(draft, Path(draft), placement.for_draft())
    settings = LoadSettings(slots=4, long_context=True)
    return fit_pair(pair, target, draft, settings, registry, lambda _: None)


def worded(monkeypatch, pair, machine):
    try:
        fit = plan(monkeypatch, pair, machine)
    except UserError:
        return "refused"
    parts = [f"{fit.context // 1024}k"]
    parts += [f"{fit.gpu_layers} layers"] * (fit.gpu_layers is not None and not fit.cpu_experts)
    parts += [f"{fit.cpu_experts} experts off"] * bool(fit.cpu_experts)
    parts += [f"{fit.slots} of 4 slots"] * bool(fit.slots)
    return ", ".join(parts + ["mapped"] * fit.mapped + ["no draft"] * (not fit.with_draft))


def test_the_table_of_plans(monkeypatch):
    """A cell has the context. Unless it says otherwise, the whole model fits with its draft."""
    rows = [["", *MACHINES]]
    rows += [[p, *(worded(monkeypatch, p, m) for m in MACHINES)] for p in load_registry().pairs]
    table = "".join("".join(f"{cell:22}" for cell in row).rstrip() + "\n" for row in rows)
    assert table == TABLE.read_text(), table


@pytest.mark.parametrize("machine", ["8 GB GPU", "16 GB GPU", "24 GB GPU"])
def test_a_server_on_a_gpu_has_room_for_an_agent(monkeypatch, machine):
    assert plan(monkeypatch, "qwen3.8", machine).context >= 32_768
