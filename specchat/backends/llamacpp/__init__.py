"""GGUF models, run through llama.cpp's C interface."""

from specchat.backends.kernels.install import install

OWN_KERNELS = install()  # Here, so that it comes before any module below loads llama.cpp.
