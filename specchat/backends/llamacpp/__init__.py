"""GGUF models, run through llama.cpp's C interface."""

from specchat.backends.llamacpp.kernels.build import processor_features
from specchat.backends.llamacpp.kernels.install import install
from specchat.backends.llamacpp.processor import check_build

check_build(processor_features())
INSTALLED = install()  # Here, so that it comes before any module below loads a model.
