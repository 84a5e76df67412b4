"""A context whose cache never moves: a rollback changes a length, and one pass serves all slots."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from specchat.backends.cache import NO_LOGITS, PrefixCache, Run, State
from specchat.backends.pytorch import attention, sampling, states
from specchat.backends.pytorch.attention import Cells, Segment
from specchat.backends.pytorch.devices import (
    out_of_memory_as_error,
    prefill_chunk_for,
    steady_attention,
    upload,
)
from specchat.backends.pytorch.graphs import WIDTHS, Capture, Graphs
from specchat.decoding.contracts import Feed
from specchat.decoding.tokens import Scores, as_tokens

_RIVALS = 16
_PROBE = 6


class StaticContext(PrefixCache):
    state_format = f"static, {states.VERSIONS}"

    def __init__(
        self,
        module: Any,
        vocabulary: int,
        capacity: int,
        slots: int,
        capture: Capture | None = None,
        notice: Callable[[str], None] = lambda _: None,
    ) -> None:
        """With `capture`, the device is worth keeping busy: shapes are fixed, and it samples."""
        self._module, self._vocabulary, self._device = module, vocabulary, module.device
        super().__init__(capacity, slots, prefill_chunk_for(self._device), False, _RIVALS)
        count = -(-(capacity + _RIVALS + WIDTHS[-1]) // 64) * 64
        self._caches = [Cells(count, zeroed=capture is not None) for _ in range(slots)]
        self._rivals_at = 0
        self._graphs = capture and Graphs(self._forward_one, capture, self._device, count, notice)
        # A mask with four axes is passed on as it is, so transformers builds none.
        self._no_mask = torch.zeros(1, 1, 1, 1, dtype=torch.bool, device=self._device)

    def export_state(self, slot: int) -> State:
        written = self._written(slot, self._length(slot))
        return states.as_state([tensor.to("cpu", copy=True).contiguous() for tensor in written])

    def state_size(self, slot: int) -> int:
        return states.size_of(self._written(slot, self._length(slot)))

    def close(self) -> None:
        self._caches, self._graphs, self._module = [], None, None

    def _use_threads(self, count: int) -> None:
        torch.set_num_threads(count)

    def _run(self, runs: Sequence[Run]) -> list[Scores]:
        with out_of_memory_as_error(), steady_attention(), torch.inference_mode():
            logits = self._logits(runs)[:, : self._vocabulary]
            parts = logits.split([run.rows + len(run.rivals) for run in runs])
            return self._fetch([run.feed if self._graphs else None for run in runs], parts)

    def _logits(self, runs: Sequence[Run]) -> Tensor:
        """Only the positions that are scored are projected on to the vocabulary."""
        layouts = [_layout(run) for run in runs]
        spans = [run.start + layout.shape[1] for run, layout in zip(runs, layouts, strict=True)]
        ends = np.cumsum([layout.shape[1] for layout in layouts]).tolist()
        wanted: list[int] = []
        for run, end in zip(runs, ends, strict=True):
            wanted += range(end - run.rows - len(run.rivals), end)
            if run.rivals:
                self._rivals_at = run.start + len(run.tokens)

        packed = torch.from_numpy(np.concatenate(layouts, axis=1))
        self.warming_up = False
        if self._graphs and len(runs) == 1 and wanted:
            logits = self._graphs.run(packed, runs[0].slot, spans[0])
            self.warming_up = self._graphs.warming_up
            if logits is not None:
                return logits[wanted[0] :]
        packed = upload(packed, self._device)
        segments = [
            self._segment(packed, slice(start, end), run.slot, span)
            for run, span, start, end in zip(runs, spans, [0, *ends], ends, strict=False)
        ]
        rows = upload(torch.tensor(wanted, dtype=torch.long), self._device)
        return self._forward(packed, segments, rows if len(runs) > 1 or not wanted else len(wanted))

    def _fetch(self, feeds: Sequence[Feed | None], parts: Sequence[Tensor]) -> list[Scores]:
        remote = {
            n: feed for n, feed in enumerate(feeds) if feed and feed.sampler and len(parts[n])
        }
        ranked = sampling.rank([*remote.values()], [parts[n] for n in remote]) if remote else []
        found = dict(zip(remote, ranked, strict=True))
        return [
            found.get(n) or (part.float().cpu().numpy() if len(part) else NO_LOGITS)
            for n, part in enumerate(parts)
        ]

    def _forward_one(self, packed: Tensor, slot: int, span: int) -> Tensor:
        return self._forward(packed, [self._segment(packed, slice(None), slot, span)], 0)

    def _segment(self, packed: Tensor, rows: slice, slot: int, span: int) -> Segment:
        return Segment(self._caches[slot], rows, packed[1, rows], packed[2, rows], span)

    def _forward(self, packed: Tensor, segments: Sequence[Segment], rows: Tensor | int) -> Tensor:
        logits: Tensor = self._module(
            input_ids=packed[:1],
            position_ids=packed[1:2],
            attention_mask=self._no_mask,
            use_cache=False,
            logits_to_keep=rows,
            segments=segments,
        ).logits[0]
        return logits

    def _load(self, slot: int, length: int, state: State) -> bool:
        if not self._caches[slot].layers:  # The first pass allocates them.
            self._run([Run(slot, 0, as_tokens([0]))])
        with torch.inference_mode():
            written = self._written(slot, length)
            for tensor, stored in zip(written, states.from_state(state), strict=True):
                tensor.copy_(stored)
        return True

    def _written(self, slot: int, length: int) -> list[Tensor]:
        return [
            tensor[:, :length] for pair in self._caches[slot].layers.values() for tensor in pair
        ]

    def _truncate(self, slot: int, length: int) -> bool:
        if not (length or self._graphs):  # An empty slot gives its memory back.
            self._caches[slot].layers.clear()
        return True

    def _promote(self, slot: int, rival: int, position: int) -> None:
        with torch.inference_mode():
            self._caches[slot].move(self._rivals_at + rival, position)


def _layout(run: Run) -> np.ndarray[Any, np.dtype[np.int64]]:
    """[3, width]: tokens, positions and cells."""
    end = run.start + len(run.tokens)
    tokens = [*run.tokens.tolist(), *(rival.token for rival in run.rivals)]
    positions = [*range(run.start, end), *(rival.depth for rival in run.rivals)]
    return np.array([tokens, positions, range(run.start, end + len(run.rivals))], np.int64)


def use_static_cache(module: Any) -> bool:
    """Switch a model to the static cache's attention, if it then computes what it did before."""
    config = module.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or ())
    if config._attn_implementation != "sdpa" or kinds - {"full_attention", "sliding_attention"}:
        return False
    tokens = np.arange(1, _PROBE + 1, dtype=np.int32)
    with torch.inference_mode():
        ids = torch.tensor(tokens[None], dtype=torch.long, device=module.device)
        expected = module(ids, use_cache=False).logits[0, -2:].float().cpu().numpy()
    try:
        module.set_attn_implementation(attention.NAME)
        context = StaticContext(module, expected.shape[1], _PROBE, 1)
        context.score([Feed(tokens[:-2], rows=0)])
        (found,) = context.score([Feed(tokens, rows=2)])
        rounding = 1e-3 if module.dtype == torch.float32 else 0.05
        if np.abs(found - expected).max() <= rounding * np.abs(expected).max():
            return True
    except (RuntimeError, ValueError, TypeError, IndexError, AttributeError):
        pass
    module.set_attn_implementation("sdpa")
    return False
