"""Attention over a cache that is allocated once, with a mask that allows rivals.

transformers calls this in place of its own attention. A pass packs the tokens of all its
sequences into one row. Each token has a position and a cache cell. It sees the cells before its
position, and its own. A chain's cells are its positions, and a rival's cell lies past the chain.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

NAME = "specchat"
_UNSUPPORTED = ("softcap", "s_aux", "position_bias", "head_mask")


@dataclass
class Cells:
    """Keys and values by layer, each [key-value heads, cells, head size], made on first use."""

    count: int
    zeroed: bool
    """Needed if passes attend over cells not yet written. Otherwise those take up no memory."""
    layers: dict[object, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def of(self, layer: object, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        if layer not in self.layers:
            self.layers[layer] = self._allocate(key), self._allocate(value)
        return self.layers[layer]

    def move(self, source: int, result: int) -> None:
        for pair in self.layers.values():
            for tensor in pair:
                tensor[:, result] = tensor[:, source]

    def _allocate(self, like: Tensor) -> Tensor:
        make = like.new_zeros if self.zeroed else like.new_empty
        return make(like.shape[1], self.count, like.shape[3])


@dataclass
class Segment:
    """One sequence's part of a pass."""

    cache: Cells
    rows: slice
    positions: Tensor
    cells: Tensor
    span: int
    """How many cells are attended over."""
    _masks: dict[object, Tensor] = field(default_factory=dict)

    def mask(self, query: Tensor, groups: int, window: int | None) -> Tensor:
        """[groups * tokens, span], to be added to the scores."""
        key = (query.device, groups, window)
        if key not in self._masks:
            every = torch.arange(self.span, device=self.cells.device)
            seen = every < self.positions[:, None]
            if window:
                seen &= every > self.positions[:, None] - window
            seen |= every == self.cells[:, None]
            mask = torch.where(seen, 0, -torch.inf).repeat(groups, 1)
            self._masks[key] = mask.to(query.device, query.dtype)
        return self._masks[key]


def attend(
    module: Any,
    query: Tensor,  # [1, heads, tokens, head size]
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    segments: Sequence[Segment] = (),
    **options: Any,
) -> tuple[Tensor, None]:
    if not segments:
        plain: tuple[Tensor, None] = sdpa_attention_forward(
            module, query, key, value, attention_mask, **options
        )
        return plain
    if any(options.get(name) is not None for name in _UNSUPPORTED):
        raise NotImplementedError("this attention has more to it than a mask")

    heads, groups = key.shape[1], query.shape[1] // key.shape[1]
    window, results = options.get("sliding_window") or _window(module), []
    for segment in segments:
        keys, values = segment.cache.of(module, key, value)
        cells = segment.cells.to(key.device)
        keys.index_copy_(1, cells, key[0, :, segment.rows])
        values.index_copy_(1, cells, value[0, :, segment.rows])
        # Heads that share keys become extra rows, so that the keys are read once and not copied.
        result = functional.scaled_dot_product_attention(
            query[:, :, segment.rows].reshape(1, heads, -1, query.shape[3]),
            keys[None, :, : segment.span],
            values[None, :, : segment.span],
            segment.mask(query, groups, window),
            scale=options.get("scaling"),
        )
        results.append(result.reshape(1, heads * groups, -1, value.shape[3]))
    return (torch.cat(results, 2) if results[1:] else results[0]).transpose(1, 2), None


def _window(module: Any) -> int | None:
    """For architectures that leave the window to the mask, and tell attention nothing of it."""
    if not hasattr(module, "specchat_window"):
        config = getattr(module, "config", None)
        kinds = getattr(config, "layer_types", None)
        slides = not kinds or kinds[module.layer_idx] == "sliding_attention"
        module.specchat_window = getattr(config, "sliding_window", None) if slides else None
    window: int | None = module.specchat_window
    return window


AttentionInterface.register(NAME, attend)
AttentionMaskInterface.register(NAME, sdpa_mask)
