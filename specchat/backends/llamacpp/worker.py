"""Runs parts of other machines' models, with llama.cpp's RPC server."""

import ctypes
from contextlib import nullcontext

from specchat.backends.llamacpp import INSTALLED, ggml
from specchat.backends.llamacpp.devices import uses_gpu
from specchat.backends.llamacpp.library import failure_reason
from specchat.backends.llamacpp.remote import rpc_function
from specchat.backends.placement import Placement
from specchat.errors import UserError


class Worker:
    def __init__(self, device: str, threads: int) -> None:
        arguments = (ctypes.c_char_p, ctypes.c_char_p, ggml.SIZE, ggml.SIZE, ggml.ADDRESS)
        self._start = rpc_function("ggml_backend_rpc_start_server", None, *arguments)
        self._threads, self._kernels = threads, None
        if uses_gpu(device):
            found = ggml.devices_of(ggml.DEDICATED_GPU) or ggml.devices_of(ggml.INTEGRATED_GPU)
            index = device.partition(":")[2]
            self._devices = found[int(index) : int(index) + 1] if index else found
            if not self._devices:
                raise UserError(f"There is no device {device}. Use --device auto.")
            self.setup = "GPU"
        else:
            self._devices, self._kernels = ggml.devices_of(ggml.PROCESSOR), INSTALLED.kernels
            own = f", own kernels on {self._kernels.form}" if self._kernels else ""
            self.setup = Placement(threads).threads_text + own

    def serve(self, host: str, port: int) -> None:
        """Serve one client after another. It returns only by raising."""
        devices = ggml.device_list(self._devices)
        with (
            self._kernels.use_kernels(self._threads, serving=True)
            if self._kernels
            else nullcontext()
        ):
            self._start(f"{host}:{port}".encode(), None, self._threads, len(self._devices), devices)
        raise UserError(
            f"The worker cannot listen on {host}:{port}: {failure_reason()}. Try again."
        )
