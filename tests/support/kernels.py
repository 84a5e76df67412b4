"""Every form of the kernels: as it was built if this processor runs it, and else emulated."""

import os
import tempfile
from functools import cache
from pathlib import Path

import pytest

from specchat.backends.llamacpp.kernels.bindings import Kernels
from specchat.backends.llamacpp.kernels.build import (
    INSTRUCTION_SETS,
    compile_library,
    runnable_sets,
)
from specchat.backends.llamacpp.kernels.install import ggml_library

TYPES = [
    *("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"),
    *("IQ4_NL", "IQ4_XS", "MXFP4", "F16", "BF16", "F32"),
]
AVX2 = INSTRUCTION_SETS[-1]
SANITISED = "TEST_SANITISED_KERNELS"
"""Names one library to test in place of all the forms."""

needs_kernels = pytest.mark.skipif(
    not runnable_sets(), reason="This processor runs no form of the kernels."
)


def forms_to_test():
    forms = [form for form in INSTRUCTION_SETS if _sanitised(form)] or INSTRUCTION_SETS
    return [
        form if form in runnable_sets() else pytest.param(form, marks=pytest.mark.builds)
        for form in forms
    ]


@cache
def attached(form):
    from specchat.backends.llamacpp import INSTALLED

    if _sanitised(form):
        return _attach(form, Path(os.environ[SANITISED]))
    if form == runnable_sets()[0]:
        assert INSTALLED.kernels and INSTALLED.kernels.form == form.name, INSTALLED.problem
        return INSTALLED.kernels
    if form in runnable_sets():
        return _attach(form, form.library)
    bits = 512 if "avx512f" in form.features else 256
    header = Path(__file__).parents[1] / "backends/kernels/emulate.h"
    flags = ["-O1", "-w", "-Wno-psabi", f"-DEMULATE_{bits}", "-include", str(header)]
    with tempfile.TemporaryDirectory() as folder:
        compile_library(path := Path(folder, form.library.name), [*AVX2.flags, *flags])
        return _attach(form, path)


def _sanitised(form):
    return Path(os.environ.get(SANITISED, "")).name == form.library.name


def _attach(form, path):
    kernels = Kernels(form.name, path, ggml_library())
    assert kernels.weights_type
    return kernels
