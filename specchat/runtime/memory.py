"""Estimates what a model needs before it is loaded, and fits a pair into what is free."""

from dataclasses import dataclass
from pathlib import Path

from specchat.decoding.limits import REWIND_STATES
from specchat.errors import UserError
from specchat.models.formats import folder as folders
from specchat.models.formats.gguf_file import read_header
from specchat.models.registry import Registry, Source
from specchat.models.store import BITS, file_type
from specchat.reporting import size_text
from specchat.settings.defaults import DEFAULT_CONTEXT

DRAFT_CONTEXT = 4096
WORKING_MEMORY = 200_000_000  # Compute buffers and logits.
_COMFORTABLE_CONTEXT = 2048  # Below this, context is worth more than a draft model.
_SMALLEST_CONTEXT = 512


@dataclass(frozen=True)
class Footprint:
    weights: int
    per_token: int
    max_context: int

    def needs(self, context: int) -> int:
        return self.weights + self.per_token * min(context, self.max_context)


@dataclass(frozen=True)
class Fit:
    context: int
    with_draft: bool
    notice: str | None = None


def gguf_footprint(path: Path) -> Footprint:
    header = read_header(path)
    layers = header.of_model("block_count")
    heads = header.of_model("attention.head_count")
    kv_heads = header.of_model("attention.head_count_kv", heads)
    widest = max(heads) if isinstance(heads, tuple) else heads
    head_size = header.of_model("attention.key_length") or header.of_model(
        "embedding_length"
    ) // max(widest, 1)
    all_heads = sum(kv_heads) if isinstance(kv_heads, tuple) else kv_heads * layers
    number_size = 4 if header.values.get("general.file_type") == 0 else 2
    context = header.of_model("context_length", DEFAULT_CONTEXT)
    state = 4 * layers * header.of_model("ssm.inner_size") * header.of_model("ssm.state_size")
    fixed = header.size + state * (REWIND_STATES if widest else 1)
    return Footprint(fixed, 2 * all_heads * head_size * number_size, context)


def folder_footprint(path: Path, weight_size: int) -> Footprint:
    config = folders.read_json(path / "config.json")
    config = config.get("text_config", config)

    def value(*keys: str) -> int:
        return next((config[key] for key in keys if isinstance(config.get(key), int)), 0)

    heads = value("num_attention_heads", "n_head")
    head_size = value("head_dim") or value("hidden_size", "n_embd") // max(heads, 1)
    numbers = (
        2
        * value("num_hidden_layers", "n_layer")
        * (value("num_key_value_heads") or heads)
        * head_size
    )
    weights = sum(tensor.count for tensor in folders.tensors(path)) * weight_size
    context = value("max_position_embeddings", "n_positions") or DEFAULT_CONTEXT
    return Footprint(weights, numbers * max(weight_size, 2), context)


def fit(
    target: Footprint, draft: Footprint | None, free: int, context: int | None, slots: int = 1
) -> Fit | None:
    """Shrink a default context, then do without the draft. None if the target cannot fit."""
    each = max(min(DEFAULT_CONTEXT, 2 * DEFAULT_CONTEXT // slots), _COMFORTABLE_CONTEXT)
    wanted = context or min(target.max_context, each)

    def largest(beside: Footprint | None, floor: int) -> int | None:
        size = wanted
        while True:
            needs = target.weights + slots * size * target.per_token + WORKING_MEMORY
            if beside:
                needs += beside.weights + slots * min(size, DRAFT_CONTEXT) * beside.per_token
            if needs <= free:
                return size
            if context or (size := size // 2) < floor:
                return None

    size = largest(draft, _COMFORTABLE_CONTEXT) if draft else None
    with_draft = size is not None
    size = size or largest(None, _SMALLEST_CONTEXT)
    if size is None:
        return None
    losses = [f"the context is {size} tokens, not {wanted}"] if size < wanted else []
    losses += ["the draft model is left out"] if draft and not with_draft else []
    notice = (
        f"Only {size_text(free)} of memory is free, so {' and '.join(losses)}." if losses else None
    )
    return Fit(size, with_draft, notice)


def estimated_size(source: Source, draft: bool = False) -> float | None:
    """The size of a GGUF file that is not here yet."""
    bits = BITS.get(file_type(source, draft))
    return source.billions * 1e9 * bits / 8 if source.billions and bits else None


def roughly_fits(file_size: float, free: int) -> bool:
    """For a model whose cache is not known yet."""
    return 1.2 * file_size + WORKING_MEMORY < free


def too_large(
    name: str, target: Footprint, free: int, context: int | None, registry: Registry
) -> UserError:
    needs = target.needs(context or _SMALLEST_CONTEXT) + WORKING_MEMORY
    room = free - target.weights - WORKING_MEMORY
    if context and target.per_token and room > target.per_token * _SMALLEST_CONTEXT:
        fix = f"--ctx-size {room // target.per_token // 256 * 256} would fit"
    else:
        sizes = {
            pair: size
            for pair, entry in registry.pairs.items()
            if entry.target in registry.models
            and (size := estimated_size(registry.models[entry.target]))
        }
        fitting = [pair for pair, size in sizes.items() if roughly_fits(size, free)]
        most = size_text(max(free - WORKING_MEMORY - target.per_token * _SMALLEST_CONTEXT, 0))
        fix = (
            f"-m {max(fitting, key=sizes.__getitem__)} would fit, as would"
            if fitting
            else "Free some, or use"
        )
        fix += f" a model file under {most}"
    return UserError(
        f"{name} needs {size_text(needs)} of memory, and {size_text(free)} is free. {fix}."
    )
