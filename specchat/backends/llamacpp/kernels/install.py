"""Picks the form of the kernels for this processor, and attaches it to llama.cpp.

The kernels rely on ggml's private layouts, so on any doubt llama.cpp keeps its own routines.
"""

import ctypes
import os
from dataclasses import dataclass

from specchat.backends.llamacpp.kernels.bindings import Kernels
from specchat.backends.llamacpp.kernels.build import IS_MAC, WHAT_IS_LOST, runnable_sets

BINDINGS_VERSION = "0.3.38"
"""The llama-cpp-python that `src/ggml.h` describes. pyproject.toml pins the same."""
_COMMIT = b"f5e6915"  # Of the llama.cpp that it bundles.


@dataclass(frozen=True)
class Installation:
    kernels: Kernels | None = None
    problem: str | None = None
    """Set if this processor could run the kernels, and the user can do something about it."""


def install() -> Installation:
    """Call once, before any model loads."""
    forms = runnable_sets()
    # They have never run on macOS, so there they wait to be asked for.
    if not forms or os.environ.get("SPECCHAT_KERNELS", "off" if IS_MAC else "on") == "off":
        return Installation()
    form = next((form for form in forms if form.library.exists()), None)
    if form is None:
        return _lost("were not compiled", "Install a C++ compiler, and then specchat again")
    try:
        if _is_known_build():
            kernels = Kernels(form.name, form.library, ggml_library())
            if kernels.weights_type:
                return Installation(kernels)
    except OSError as error:
        return _lost(f"cannot load ({error})", "Install specchat again on this machine")
    return _lost("do not know this llama.cpp", f"Install llama-cpp-python {BINDINGS_VERSION}")


def ggml_library() -> ctypes.CDLL:
    """The library of llama.cpp that is in use. Looking in it finds ggml's functions too."""
    from llama_cpp import llama_cpp

    return ctypes.CDLL(llama_cpp._lib._name)


def _is_known_build() -> bool:
    import llama_cpp

    if llama_cpp.__version__ != BINDINGS_VERSION:
        return False
    read_commit = ggml_library().ggml_commit
    read_commit.restype = ctypes.c_char_p
    commit: bytes = read_commit()
    # A build made without git has no commit. The version vouches for it only if it is bundled.
    bundled = "LLAMA_CPP_LIB_PATH" not in os.environ
    return commit.startswith(_COMMIT) or (commit == b"unknown" and bundled)


def _lost(cause: str, fix: str) -> Installation:
    return Installation(problem=f"The kernels {cause}, so {WHAT_IS_LOST}. {fix}.")
