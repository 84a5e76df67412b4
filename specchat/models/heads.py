"""Tells a draft head from a model, finds a target's head, and checks that the two belong together.

Only headers are read. llama.cpp aborts the process on a head that does not fit its target.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, TypeAlias

from specchat.errors import UserError
from specchat.models.weights.gguf_file import Header, read_header

Kind: TypeAlias = Literal["MTP", "Gemma 4 assistant", "EAGLE-3", "DFlash"]

_ARCHITECTURES: dict[str, Kind] = {
    "gemma4-assistant": "Gemma 4 assistant",
    "eagle3": "EAGLE-3",
    "dflash": "DFlash",
}
# In publishers' file names. The cheapest to run comes first.
_PREFIXES = ("mtp", "eagle3", "dspark", "dflash2", "dflash")
_MARK = re.compile(rf"(?i)^({'|'.join(_PREFIXES)})[-_.]|[-_.](eagle3|dspark|dflash2?)(?=[-_.])")
_NOT_A_MODEL = re.compile(r"(?i)mmproj|^imatrix|imatrix\.gguf$")
# The architectures for which this release of llama.cpp has an MTP graph, and offers layers' inputs.
_WITH_MTP = """
    bailingmoe3 cohere2moe deepseek2 deepseek32 deepseek4 deepseek41 glm-dsa glm4moe glm5-next
    hy_v3 mellum mimo2 nemotron_h_moe qwen35 qwen35moe qwen3next qwen4exp step35 xing4_0
""".split()  # noqa: SIM905
_WITH_TAPS = """
    bailingmoe3 clover_moe deepseek4 deepseek41 flint gemma4 gpt-oss granite granite_swa
    granitehybrid graniteswitch hunyuan_vl k2-horizon lfm2 lfm3 llama maion-coder mimo2
    minimax-01 minimax-m2 minimax-m3 mistral-large4 muse-glimmer muse-spark nanbeige
    nemotron_h qwen3 qwen35 qwen35moe qwen3moe qwen3next qwen3vl qwen4exp ricursive
    sensenova_u1 zaya1
""".split()  # noqa: SIM905


def is_model_name(name: str) -> bool:
    """Whether a repository's file is a model, as against a head, a projector or an imatrix."""
    file = name.rpartition("/")[2]
    return name.endswith(".gguf") and not (_MARK.search(file) or _NOT_A_MODEL.search(file))


def head_names(names: Iterable[str], only_mtp: bool = False) -> list[str]:
    """The files that are named as heads. The best kind comes first, and in it a quantised one."""
    ranked = []
    for name in names:
        if name.endswith(".gguf") and (mark := _MARK.search(name.rpartition("/")[2])):
            rank = _PREFIXES.index((mark[1] or mark[2]).lower())
            ranked.append((rank, not re.search(r"(?i)q\d", name), name))
    return [name for rank, _, name in sorted(ranked) if not (only_mtp and rank)]


def kind_of(header: Header) -> Kind | None:
    """None for a file that is a model by itself, even if it has a head too."""
    only_mtp = _has_mtp_layer(header) and not any(n.startswith("blk.0.") for n in header.tensors)
    return _ARCHITECTURES.get(header.architecture) or ("MTP" if only_mtp else None)


def runs_mtp(header: Header) -> bool:
    """Whether the file has an MTP layer that llama.cpp can run."""
    return _has_mtp_layer(header) and header.architecture in _WITH_MTP


def head_layers(header: Header) -> range:
    """A target's last layers, if a head may run them or read their KV cache."""
    blocks = header.of_model("block_count")
    if runs_mtp(header):
        return range(blocks - header.of_model("nextn_predict_layers"), blocks)
    # Gemma 4's assistant reads the last two. In the small models, those borrow far earlier ones'.
    if header.architecture == "gemma4" and not header.of_model("attention.shared_kv_layers"):
        return range(blocks - 2, blocks)
    return range(0)


def find_head(target: Path, only_mtp: bool = False) -> Path | None:
    """The target's own file if that has an MTP layer, or else a head for it that lies beside it."""
    if target.is_dir():
        return None
    if runs_mtp(header := read_header(target)):
        return target
    snapshot = next((p for p in target.parents if p.parent.name == "snapshots"), None)
    files = snapshot.rglob("*.gguf") if snapshot else target.parent.glob("*.gguf")
    for path in map(Path, head_names((file.as_posix() for file in files), only_mtp)):
        try:
            # A folder may hold many models of one shape, so there the names must agree too.
            if (snapshot or _stem(path) == _stem(target)) and not mismatch(
                read_header(path), header
            ):
                return path
        except UserError:
            continue
    return None


def mismatch(head: Header, target: Header) -> str | None:
    """Why the head cannot draft for the target, if it cannot."""
    kind, architecture = kind_of(head), target.architecture
    if kind is None:
        return "it is no head"
    needed = {"MTP": head.architecture, "Gemma 4 assistant": "gemma4"}.get(kind, architecture)
    if needed != architecture:
        return f"it is for the {needed} architecture, not {architecture}"
    if kind != "Gemma 4 assistant" and architecture not in (
        _WITH_MTP if kind == "MTP" else _WITH_TAPS
    ):
        return f"llama.cpp runs no {kind} head on the {architecture} architecture"
    key = {"EAGLE-3": "target_hidden_size", "Gemma 4 assistant": "embedding_length_out"}
    width, own = target.of_model("embedding_length"), head.of_model("embedding_length")
    if (wanted := head.of_model(key.get(kind, "embedding_length"))) != width:
        return f"it reads hidden states of {wanted} numbers, not {width}"
    if (
        kind == "EAGLE-3"
        and own != width
        and not {"token_embd.weight", "output.weight"} <= head.tensors
    ):
        return f"it borrows embeddings of {own} numbers, not {width}"
    layers = target.of_model("block_count") - target.of_model("nextn_predict_layers")
    if (deepest := max(head.of_model("target_layers", [0]))) >= layers + (kind == "EAGLE-3"):
        return f"it reads layer {deepest}, and the target has {layers}"
    shared = ("attention.key_length", "attention.key_length_swa")
    if kind == "Gemma 4 assistant" and any(head.of_model(k) != target.of_model(k) for k in shared):
        return "its attention heads are of another size"
    if head.vocabulary != target.vocabulary:
        return f"its vocabulary has {head.vocabulary} tokens, not {target.vocabulary}"
    return None


def _has_mtp_layer(header: Header) -> bool:
    return any(name.endswith(".nextn.eh_proj.weight") for name in header.tensors)


def _stem(path: Path) -> str:
    """The model's name, without the kind of head, the number type and the part."""
    name = re.sub(r"(?i)[-_.](ud-)?([it]?q\d|b?f16|f32|mxfp4|\d{5}-of).*|\.gguf$", "", path.name)
    return _MARK.sub("", f"{name}.").rstrip(".").lower()
