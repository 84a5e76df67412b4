"""Finds a small model that can draft for a target which has no draft of its own."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from specchat.models.heads import find_head
from specchat.models.registry import Registry
from specchat.models.store import estimated_size
from specchat.models.weights import folder as folders
from specchat.models.weights.gguf_file import read_header, token_texts

# Past the bytes and control tokens, and before any that a fine-tune adds.
_DIGESTED = range(2000, 3000)
# A draft's bytes, as a share of those that a pass of the target reads.
_MOST_SHARE = 0.2
_MOST_FOREIGN_SHARE = 0.12  # It is right less often, and may need two passes for a guess.
_SLIGHT_SHARE = 0.035  # Below this, a larger draft's better guesses repay its step.


@dataclass(frozen=True)
class Traits:
    """What decides which draft suits a target."""

    vocabulary: str
    """A digest."""
    pass_bytes: float
    """Of weights that a pass reads for one token."""


def auto_drafts(target: Path, registry: Registry) -> list[str]:
    """For a target whose registry entry names no draft: its head, or else small models."""
    if head := find_head(target):
        return ["mtp" if head == target else str(head)]
    return suitable_drafts(traits_of(target), registry)


def traits_of(path: Path) -> Traits:
    """Of a GGUF file or a transformers folder."""
    if path.is_dir():
        return Traits(_digest(folders.token_texts(path, _DIGESTED)), _folder_pass_bytes(path))
    return Traits(_digest(token_texts(path, _DIGESTED)), _gguf_pass_bytes(path))


def suitable_drafts(target: Traits, registry: Registry) -> list[str]:
    """The best with the target's vocabulary, and then the best of any. Either may be missing."""

    def best(names: list[str], most_share: float) -> str | None:
        sizes = {name: estimated_size(registry.models[name], draft=True) for name in names}
        shares = {name: size / target.pass_bytes for name, size in sizes.items() if size}
        fitting = sorted((share, name) for name, share in shares.items() if share <= most_share)
        slight = [entry for entry in fitting if entry[0] <= _SLIGHT_SHARE]
        return (slight[-1] if slight else fitting[0])[1] if fitting else None

    family = [name for name, own in registry.models.items() if own.vocabulary == target.vocabulary]
    found = best(family, _MOST_SHARE), best(registry.general_drafts, _MOST_FOREIGN_SHARE)
    return list(dict.fromkeys(filter(None, found)))


def _digest(texts: list[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode(errors="replace")).hexdigest()[:12]


def _gguf_pass_bytes(path: Path) -> float:
    header = read_header(path)
    sizes = header.tensor_bytes
    used = header.of_model("expert_used_count")
    active = (max(used) if isinstance(used, tuple) else used) / (
        header.of_model("expert_count") or 1
    )
    layers = (
        s * (active if "_exps." in n else 1) for n, s in sizes.items() if n.startswith("blk.")
    )
    return float(sum(layers) + sizes.get("output.weight", sizes.get("token_embd.weight", 1)))


def _folder_pass_bytes(path: Path) -> float:
    """At two bytes for each weight, which is what PyTorch takes at least, unless told otherwise."""
    config = folders.read_json(path / "config.json")
    config = config.get("text_config", config)
    experts = config.get("num_local_experts") or config.get("num_experts")
    active = config.get("num_experts_per_tok", experts) / experts if experts else 1
    counts = (t.count * (active if ".experts." in t.name else 1) for t in folders.tensors(path))
    return float(2 * sum(counts))
