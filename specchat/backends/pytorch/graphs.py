"""Replays passes of a few fixed shapes as CUDA graphs, to save launching each kernel."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor

from specchat.errors import first_line

WIDTHS = (1, 4, 16, 64)  # Few, since a capture takes several passes, and a wider pass hardly more.
_SHORTEST_SPAN = 256
_CHECKED = 2  # Replays of each graph that are compared with an eager pass.
_TOLERANCE = 0.02  # Of the largest logit.

Forward: TypeAlias = Callable[[Tensor, int, int], Tensor]
"""From tokens, positions and cells as [3, width], a slot and a span, to their logits."""
Capture: TypeAlias = Callable[[Callable[[], Tensor]], Callable[[], Tensor]]


@dataclass
class _Graph:
    inputs: Tensor
    replay: Callable[[], Tensor]
    replays: int = 0


class Graphs:
    """A graph is captured when its shape is first needed. After any failure, all is eager."""

    def __init__(
        self,
        forward: Forward,
        capture: Capture,
        device: torch.device,
        cells: int,
        notice: Callable[[str], None],
    ) -> None:
        self._forward, self._capture, self._notice = forward, capture, notice
        self._device, self._cells = device, cells
        self._graphs: dict[tuple[int, int, int], _Graph] = {}
        self._working = True
        self.warming_up = False
        """Whether the latest `run` captured or checked a graph."""

    def run(self, inputs: Tensor, slot: int, span: int) -> Tensor | None:
        """The logits, or None if this pass must be eager."""
        count = inputs.shape[1]
        width = next((width for width in WIDTHS if width >= count), None)
        self.warming_up = False
        if width is None or not self._working:
            return None
        # Padding stands at position 0 in the cells that follow, where no token sees it.
        padded = torch.zeros(len(inputs), width, dtype=torch.long)
        padded[:, :count], padded[2, count:] = inputs, torch.arange(span, span + width - count)
        span = min(max(1 << (span + width - count - 1).bit_length(), _SHORTEST_SPAN), self._cells)
        try:
            return self._replay(padded, slot, span)[:count]
        except RuntimeError as error:
            self._working = False
            self._graphs.clear()
            self._notice(f"CUDA graphs failed ({first_line(error)}). Decoding goes on, slower.")
            return None

    def _replay(self, padded: Tensor, slot: int, span: int) -> Tensor:
        shape = (slot, padded.shape[1], span)
        if shape not in self._graphs:
            fixed = padded.to(self._device, copy=True)
            replay = self._capture(lambda: self._forward(fixed, slot, span))
            self._graphs[shape] = _Graph(fixed, replay)
        graph = self._graphs[shape]
        graph.inputs.copy_(padded, non_blocking=True)
        logits = graph.replay()
        graph.replays += 1
        if graph.replays <= _CHECKED:  # The second has other inputs than those captured.
            self.warming_up = True
            eager = self._forward(graph.inputs, slot, span)
            if not (logits - eager).abs().max() <= _TOLERANCE * eager.abs().max():
                raise RuntimeError("a graph's logits differ from the eager pass's")
        return logits


def cuda_capture(device: torch.device) -> Capture:
    """Its graphs share their working memory, so a result lasts until the next replay.

    The allocator reuses a block only on the stream that first had it, so they share that too.
    """
    pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def capture(run: Callable[[], Tensor]) -> Callable[[], Tensor]:
        graph = torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.device(device), torch.cuda.stream(stream):
            run()  # Libraries set themselves up on first use, which cannot be captured.
            stream.synchronize()
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                result = run()
            finally:
                _end_capture(graph, pool)

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay

    return capture


def _end_capture(graph: Any, pool: Any) -> None:
    try:
        graph.capture_end()
    except RuntimeError:
        # It raises before it has told the allocator, which would then go on as in a capture.
        with contextlib.suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
        raise
