"""GGUF models, run through llama.cpp's C interface."""

from specchat.backends.llamacpp.kernels.install import install

INSTALLED = install()  # Here, so that it comes before any module below loads a model.
OWN_KERNELS = INSTALLED.kernels is not None
