"""Tries our kernels against llama.cpp's own, and prints which ones to keep, as JSON.

It runs in a process of its own, since a layout that llama.cpp has changed could crash it.
"""

import ctypes
import json
import math
import sys
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

WIDTHS = {
    "ggml_gemv_q4_0_8x8_q8_0": (1,),
    "ggml_gemm_q4_0_8x8_q8_0": (4, 16),
    "ggml_gemv_iq4_nl_8x8_q8_0": (1,),
    "ggml_gemm_iq4_nl_8x8_q8_0": (4, 16),
}
_TIMINGS = 15


class Product:
    """Random weights and inputs, which start with the values most likely to overflow."""

    def __init__(self, tokens: int, rows: int, columns: int) -> None:
        self._shape, self._random = (tokens, rows, columns), np.random.default_rng(0)
        group, blocks = min(tokens, 4), columns // 32
        nibbles = self._random.integers(0, 256, (rows // 8 * blocks, 128), np.uint8)
        values = self._random.integers(-127, 128, (tokens // group * blocks, 32 * group), np.int8)
        nibbles[:4], values[:4] = [[0x77], [0x77], [0x88], [0x00]], [[127], [-127], [127], [-127]]
        self._weights, self._input = self._scaled(nibbles, 8), self._scaled(values, group)

    def run(self, kernel: Any) -> tuple[bytes, float]:
        """The result, and the seconds that it took."""
        tokens, rows, columns = self._shape
        output = np.zeros((tokens, rows + 8), np.float32)  # A thread fills only part of each line.
        stride, operands = ctypes.c_size_t(rows + 8), (self._weights.ctypes, self._input.ctypes)
        started = time.perf_counter()
        kernel(columns, output.ctypes, stride, *operands, tokens, rows)
        took = time.perf_counter() - started
        return output.tobytes(), took

    def _scaled(self, blocks: NDArray[Any], count: int) -> NDArray[np.uint8]:
        scales = self._random.normal(size=(len(blocks), count)).astype(np.float16)
        return np.hstack([scales.view(np.uint8), blocks.view(np.uint8)])


def agrees(ours: Any, theirs: Any, tokens: int) -> bool:
    products = (Product(tokens, *shape) for shape in ((8, 128), (24, 576), (64, 8192)))
    return all(product.run(ours)[0] == product.run(theirs)[0] for product in products)


def speed_up(ours: Any, theirs: Any, tokens: int) -> float:
    product = Product(tokens, 512, 2048)
    turns = [(product.run(ours)[1], product.run(theirs)[1]) for _ in range(_TIMINGS)]
    return min(took for _, took in turns) / min(took for took, _ in turns)


def main(our_path: str, their_path: str) -> None:
    libraries = ctypes.CDLL(our_path), ctypes.CDLL(their_path)
    libraries[1].ggml_cpu_init()
    verdicts = {}
    for name, widths in WIDTHS.items():
        ours, theirs = (getattr(library, name, None) for library in libraries)
        same = theirs is not None and all(agrees(ours, theirs, width) for width in widths)
        verdicts[name] = same and math.prod(speed_up(ours, theirs, width) for width in widths) > 1
    print(json.dumps(verdicts))


if __name__ == "__main__":
    main(*sys.argv[1:])
