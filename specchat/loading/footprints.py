"""Estimates the memory that a model will take, from its header or its configuration."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from specchat.decoding import limits
from specchat.models.weights import folder as folders
from specchat.models.weights.gguf_file import Header, read_header
from specchat.settings.defaults import DEFAULT_CONTEXT

_FOR_EACH_WORD = 450  # Bytes of llama.cpp's tokenizer and of ours, for each token that they know.
_FOR_ANY_MODEL = 12_000_000  # Graphs, threads and the libraries' own pages.
_ROWS_IN_GRAPHS = 127 * 6  # Each CUDA graph keeps its logits: widths 1 to 64, at spans up to 8,192.
_PERIODS = {
    "gemma2": 2,
    "gemma3": 6,
    "gemma3n": 5,
    "gpt-oss": 2,
    "cohere2": 4,
}  # Not in their files.


@dataclass(frozen=True)
class Footprint:
    weights: int
    per_token: int
    max_context: int
    working: int = 0
    """Recurrent states, logits, the buffers of a pass and the tokenizer."""
    layers: tuple[tuple[int, int], ...] = ()
    """The bytes and bytes per token of each layer, in the order in which they go to a GPU."""
    is_recurrent: bool = False
    window: int = 0
    per_window_token: int = 0
    """The part of `per_token` that is in layers with a sliding window."""
    is_pooled: bool = False
    """Whether the slots share their cells."""
    experts: tuple[int, ...] = ()
    """The part of each of `layers` that is a mixture's experts. Empty for a dense model."""
    graph: int = 0
    """The part of `working` that goes to a GPU with the layers."""
    slides: frozenset[int] = frozenset()
    """The places among `layers` of those with a sliding window."""
    checkpoints: int = limits.CHECKPOINTS

    def on_gpu(self) -> "Footprint":
        """Its embeddings, tokenizer and checkpoints, and the logits that it gave, stay behind."""
        weights = sum(fixed for fixed, _ in self.layers)
        return replace(self, weights=weights, working=self.graph, checkpoints=0)

    def layer_costs(self, context: int, slots: int) -> list[int]:
        """On a GPU, with their caches."""
        cells = limits.pool_size(context, slots), self._cells(context, slots)[1]
        return [
            fixed + cells[n in self.slides] * each for n, (fixed, each) in enumerate(self.layers)
        ]

    def needs(self, context: int, slots: int = 1) -> int:
        return self.weights + self.working + self.cache(context, slots)

    def cache(self, context: int, slots: int = 1) -> int:
        cells, sliding = self._cells(context := min(context, self.max_context), slots)
        sliding += self.checkpoints * slots * min(self.window, context)
        return (self.per_token - self.per_window_token) * cells + self.per_window_token * sliding

    def _cells(self, context: int, slots: int) -> tuple[int, int]:
        """Of a layer that sees all tokens, and of one with a window."""
        cells = limits.pool_size(context, slots) if self.is_pooled else context * slots
        windows = slots * min(self.window, context) + limits.GPU_CHUNK
        return cells, min(cells, windows) if context > limits.SHORT_CONTEXT else cells


def gguf_footprint(
    path: Path, slots: int = 1, on_gpu: bool = False, small_cache: bool = False
) -> Footprint:
    header = read_header(path)
    sizes: Counter[str] = Counter()
    in_experts: Counter[str] = Counter()
    for name, size in header.tensor_bytes.items():
        sizes[part := name.split(".")[1] if name.startswith("blk.") else name] += size
        in_experts[part] += size * name.endswith("exps.weight")
    del sizes["per_layer_token_embd.weight"]  # It stays in the file.
    blocks = range(header.of_model("block_count"))
    caches = [_cache_per_token(header, layer) for layer in blocks]
    caches = [size * 17 // 32 for size in caches] if small_cache else caches
    # The state itself, and one for each token that can be taken back, lie with their layer.
    copies = slots * (1 + limits.rewind_depth(slots) * any(caches))
    states = [_recurrent_state(header, layer) for layer in blocks]
    output = sizes["output.weight"] or sizes["token_embd.weight"]
    layers = [(sizes[str(n)] + copies * states[n], caches[n]) for n in reversed(blocks)]
    logits, graph = _buffers(header, slots, on_gpu)
    working = (copies + slots * (1 + limits.CHECKPOINTS)) * sum(states) + logits + graph
    working += _FOR_ANY_MODEL + _FOR_EACH_WORD * header.vocabulary
    context = header.of_model("context_length", DEFAULT_CONTEXT)
    layers.insert(0, (output, 0))
    window = header.of_model("attention.sliding_window")
    slides = frozenset(len(blocks) - n for n in blocks if window and _slides(header, n))
    sliding = sum(layers[place][1] for place in slides)
    parts = sizes.total(), sum(caches), context, working, tuple(layers)
    experts = (0, *(in_experts[str(n)] for n in reversed(blocks))) if in_experts.total() else ()
    return Footprint(
        *parts,
        any(states),
        window,
        sliding,
        is_pooled=True,
        experts=experts,
        graph=graph,
        slides=slides,
    )


def _slides(header: Header, layer: int) -> bool:
    """A pattern is a flag for each layer, or the period of those that see all tokens."""
    period = header.of_model("attention.sliding_window_pattern", _PERIODS.get(header.architecture))
    if isinstance(period, tuple):
        return bool(_of_layer(header, "attention.sliding_window_pattern", layer))
    return bool(period and (layer + 1) % period)


def _of_layer(header: Header, key: str, layer: int, default: int = 0) -> int:
    """A value that a model may give once, or for each layer."""
    value = header.of_model(key, default)
    return int(value[min(layer, len(value) - 1)] if isinstance(value, tuple) else value)


def _has(header: Header, layer: int, *names: str) -> bool:
    return any(f"blk.{layer}.{name}.weight" in header.tensors for name in names)


def _cache_per_token(header: Header, layer: int) -> int:
    borrows = layer >= header.of_model("block_count") - header.of_model(
        "attention.shared_kv_layers"
    )
    if borrows or not _has(header, layer, "attn_output", "attn_output_a", "attn_k", "attn_kv"):
        return 0
    heads = _of_layer(header, "attention.head_count", layer)
    slides = _slides(header, layer)
    key, value = (
        (slides and header.of_model(f"attention.{part}_length_swa"))
        or header.of_model(f"attention.{part}_length")
        or header.of_model("embedding_length") // max(heads, 1)
        for part in ("key", "value")
    )
    latent = header.of_model("attention.key_length_mla")  # Its values are a part of its keys.
    numbers = _of_layer(header, "attention.head_count_kv", layer, heads) * (
        key + (0 if latent else value)
    )
    return int(numbers * (4 if header.values.get("general.file_type") == 0 else 2))


def _recurrent_state(header: Header, layer: int) -> int:
    inner, state = header.of_model("ssm.inner_size"), header.of_model("ssm.state_size")
    width, numbers = header.of_model("embedding_length"), 0
    if _has(header, layer, "ssm_out"):
        convolved = inner + 2 * header.of_model("ssm.group_count") * state
        numbers = inner * state + (header.of_model("ssm.conv_kernel") - 1) * convolved
    elif _has(header, layer, "shortconv.conv"):
        numbers = (header.of_model("shortconv.l_cache") - 1) * width
    elif _has(header, layer, "time_mix_output"):
        numbers = (header.of_model("wkv.head_size") + 2) * width
    return int(4 * numbers)


def _buffers(header: Header, slots: int, on_gpu: bool) -> tuple[int, int]:
    """For the widest pass: its logits where they are read, and its graph, which has them too."""
    rivals = limits.GPU_RIVALS if on_gpu else limits.PROCESSOR_RIVALS
    rows = slots * (limits.MAX_DRAFT + 1) + rivals
    tokens = limits.GPU_CHUNK if on_gpu else min(rows + limits.PROCESSOR_CHUNK, limits.GPU_CHUNK)
    width, dense = header.of_model("embedding_length"), _of_layer(header, "feed_forward_length", 0)
    expert = _of_layer(header, "expert_feed_forward_length", 0) or dense
    hidden = max(dense, _of_layer(header, "expert_used_count", 0) * expert)
    logits = rows * header.vocabulary
    return 4 * logits, int(4 * max(logits, tokens * (3 * hidden + 4 * width)))


def folder_footprint(path: Path, weight_size: int, on_gpu: bool = False) -> Footprint:
    config = folders.read_json(path / "config.json")
    config = config.get("text_config", config)

    def value(*keys: str) -> int:
        return next((config[key] for key in keys if isinstance(config.get(key), int)), 0)

    heads = value("num_attention_heads", "n_head")
    head_size = value("head_dim") or value("hidden_size", "n_embd") // max(heads, 1)
    kinds = config.get("layer_types") or ["attention"] * value("num_hidden_layers", "n_layer")
    attending = sum("attention" in str(kind) and "linear" not in str(kind) for kind in kinds)
    numbers = 2 * attending * (value("num_key_value_heads") or heads) * head_size
    weights = sum(tensor.count for tensor in folders.tensors(path)) * weight_size
    context = value("max_position_embeddings", "n_positions") or DEFAULT_CONTEXT
    logits = 8 * (limits.MAX_DRAFT + 1) * value("vocab_size")
    logits += 4 * _ROWS_IN_GRAPHS * value("vocab_size") * on_gpu
    return Footprint(weights, numbers * max(weight_size, 2), context, logits)
