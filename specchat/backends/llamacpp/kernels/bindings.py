"""One compiled form of the kernels, attached to llama.cpp."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

HEAD_MULTIPLE = 16
"""Attention runs on the kernels if the size of a head is a multiple of this."""


class _KernelUse(ctypes.Structure):
    _fields_ = (
        ("threads", ctypes.c_int),
        ("packed", ctypes.c_uint64),
        ("declined", ctypes.c_uint64),
        ("packs_in_place", ctypes.c_bool),
        ("small_cache", ctypes.c_bool),
        ("weights", ctypes.c_void_p),
    )


class Transfer(ctypes.Structure):
    """`done` counts the cells that have been exported or imported."""

    _fields_ = (
        ("times", ctypes.c_void_p),
        ("room", ctypes.c_size_t),
        ("done", ctypes.c_size_t),
        ("threads", ctypes.c_int),
    )


class Profile(ctypes.Structure):
    """Seconds in the layers' products, the output head and attention; and how many nodes ran."""

    _fields_ = (
        *((name, ctypes.c_double) for name in ("layers", "head", "attention")),
        *((name, ctypes.c_int64) for name in ("products", "attentions")),
    )


@dataclass
class Coverage:
    """The types of a model's matrices, by who multiplies them."""

    ours: tuple[str, ...] = ()
    theirs: tuple[str, ...] = ()
    buffer: int | None = None
    """Where ours lie, for `Kernels.release`."""


class Kernels:
    def __init__(self, form: str, path: Path, ggml: ctypes.CDLL) -> None:
        """`ggml` is its processor library. If that is of another build, `weights_type` is None."""
        self.form, self.path, self._ggml = form, path, ggml
        self._native = ctypes.CDLL(str(path))
        self._native.specchat_attach.restype = ctypes.c_void_p
        self._native.specchat_kernel_use.restype = ctypes.POINTER(_KernelUse)
        self._native.specchat_transfer.restype = ctypes.POINTER(Transfer)
        self.weights_type: int | None = self._native.specchat_attach(ctypes.c_void_p(ggml._handle))

    @contextmanager
    def use_kernels(
        self, threads: int, serving: bool = False, small_cache: bool = False
    ) -> Iterator[Coverage]:
        """Models that this thread loads meanwhile, and contexts that it opens, use the kernels.

        So do the graphs that it runs for another machine, if it is `serving`.
        The coverage is filled in at the end.
        """
        kernel_use, coverage = self._native.specchat_kernel_use().contents, Coverage()
        kernel_use.threads, kernel_use.packed, kernel_use.declined, kernel_use.packs_in_place = (
            threads,
            0,
            0,
            serving,
        )
        kernel_use.weights, kernel_use.small_cache = None, small_cache
        try:
            yield coverage
        finally:
            kernel_use.threads, kernel_use.packs_in_place = 0, False
            coverage.ours, coverage.theirs = (
                self._types(kernel_use.packed),
                self._types(kernel_use.declined),
            )
            coverage.buffer = kernel_use.weights

    def release(self, buffer: int) -> None:
        """Give back the memory of a loaded model's packed weights, which then read as zeros."""
        self._native.specchat_release(ctypes.c_void_p(buffer))

    @contextmanager
    def transfer(self, times: NDArray[np.uint64], threads: int = 1) -> Iterator[Transfer]:
        """A state that this thread exports meanwhile fills `times`, and an import reads them.

        They give the order in which the cells were written, which llama.cpp's state lacks.
        """
        transfer = self._native.specchat_transfer().contents
        transfer.times, transfer.room, transfer.done = times.ctypes.data, len(times), 0
        transfer.threads = threads
        try:
            yield transfer
        finally:
            transfer.times = None

    @contextmanager
    def profile(self) -> Iterator[Profile]:
        """Times the passes that this thread runs meanwhile."""
        totals = Profile()
        self._native.specchat_profile(ctypes.byref(totals))
        try:
            yield totals
        finally:
            self._native.specchat_profile(None)

    def _types(self, bits: int) -> tuple[str, ...]:
        name_of = self._ggml.ggml_type_name
        name_of.restype = ctypes.c_char_p
        return tuple(name_of(n).decode().upper() for n in range(64) if bits >> n & 1)
