"""Runs single operations in the real ggml, on NumPy arrays."""

import ctypes
from ctypes import c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache

import gguf
import numpy as np

from specchat.backends.llamacpp.kernels.install import ggml_library

_NUMPY_TYPES = {"float32": "F32", "float16": "F16", "int32": "I32", "int64": "I64"}


class _Parameters(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("memory", c_void_p), ("no_data", c_bool))


@cache
def _library():
    import specchat.backends.llamacpp.library  # noqa: F401 - It starts llama.cpp.

    return ggml_library()


def call(name, *arguments):
    """Whole numbers go as 64 bits, which suits pointers, sizes and smaller numbers alike."""
    function = getattr(_library(), f"ggml_{name}")
    function.restype = c_void_p
    kinds = {int: c_int64, float: c_float, bytes: c_char_p}
    return function(*(kinds.get(type(value), lambda same: same)(value) for value in arguments))


def type_id(name):
    return int(gguf.GGMLQuantizationType[name])


def quantise(values, name):
    """The bytes of each row, from ggml's own quantiser."""
    shape = gguf.quant_shape_to_byte_shape(values.shape, gguf.GGMLQuantizationType[name])
    values, blocks = np.ascontiguousarray(values, np.float32), np.empty(shape, np.uint8)
    size = (values.size // values.shape[-1], values.shape[-1])
    call("quantize_chunk", c_int(type_id(name)), values.ctypes, blocks.ctypes, 0, *size, None)
    return blocks


class Graph:
    """Shapes are in NumPy's order, which is the reverse of ggml's."""

    def __init__(self):
        self._contexts, self.buffers = [], []
        self._context = self._new_context()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for buffer in self.buffers:
            call("backend_buffer_free", buffer)
        for context in self._contexts:
            call("free", context)

    def tensor(self, array, quantised=None, buffer_type=None, name=b""):
        shape, kind = array.shape, quantised or _NUMPY_TYPES[array.dtype.name]
        if quantised:
            shape = gguf.quant_shape_from_byte_shape(shape, gguf.GGMLQuantizationType[kind])
        tensor, data = self.empty(shape, kind, buffer_type, name), np.ascontiguousarray(array)
        call("backend_tensor_set", tensor, data.ctypes, 0, data.nbytes)
        return tensor

    def empty(self, shape, kind, buffer_type=None, name=b""):
        """In a buffer of its own, so that a sanitizer sees any access beyond it."""
        context, sizes = self._new_context(), (c_int64 * len(shape))(*reversed(shape))
        tensor = call("new_tensor", context, type_id(kind), len(shape), sizes)
        call("set_name", tensor, name)
        self._allocate(context, buffer_type)
        return tensor

    def op(self, name, *arguments):
        return call(name, self._context, *arguments)

    def run(self, *nodes, shape, threads=2):
        """Computes the nodes in order, and returns the last one's floats."""
        graph = call("new_graph_custom", self._context, 64, 0)
        for node in nodes:
            call("build_forward_expand", graph, node)
        self._allocate(self._context, None)
        backend = call("backend_cpu_init")
        call("backend_cpu_set_n_threads", backend, threads)
        call("backend_graph_compute", backend, graph)
        call("backend_free", backend)
        self._context = self._new_context()
        return self.read(nodes[-1], np.empty(shape, np.float32))

    def read(self, tensor, into):
        assert call("nbytes", tensor) == into.nbytes
        call("backend_tensor_get", tensor, into.ctypes, 0, into.nbytes)
        return into

    def _new_context(self):
        self._contexts.append(call("init", _Parameters(1 << 16, None, True)))
        return self._contexts[-1]

    def _allocate(self, context, buffer_type):
        buffer_type = buffer_type or call("backend_cpu_buffer_type")
        self.buffers.append(call("backend_alloc_ctx_tensors_from_buft", context, buffer_type))
