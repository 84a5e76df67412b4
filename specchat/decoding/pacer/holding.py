"""Holds the passes at one width, where a change of width costs time."""

from collections.abc import Mapping

from specchat.decoding.pacer.constants import PACER


class Holder:
    """It moves to another width once that would have gained what the way there and back costs.

    llama.cpp replays a CUDA graph only from the third pass in a row of one width, and the first two
    are slow. So filler is cheaper than the width that would suit each round best.
    """

    def __init__(self) -> None:
        self._held = 0
        self._regrets: dict[int, float] = {}
        self._last = self._in_a_row = 0

    def choose(self, values: Mapping[int, float], change: float) -> int:
        """`values` has each width's worth in this round, and `change` is in tokens too."""
        if self._held in values:
            gains = {width: value - values[self._held] for width, value in values.items()}
            self._regrets = {w: max(self._regrets.get(w, 0) + g, 0) for w, g in gains.items()}
            if max(self._regrets.values()) <= 2 * change:
                return self._held
            values = self._regrets
        self._held, self._regrets = max(values, key=values.__getitem__), {}
        return self._held

    def is_steady(self, width: int) -> bool:
        """Ask once for each pass: whether it had nothing more to pay for a change of width."""
        self._in_a_row = self._in_a_row + 1 if width == self._last else 0
        self._last = width
        return self._in_a_row >= PACER.reshaping_passes
