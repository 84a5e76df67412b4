"""Refuses a llama.cpp that was compiled for another machine, which would crash on this one."""

from collections.abc import Collection

from specchat.backends.llamacpp.kernels.install import BINDINGS_VERSION, ggml_library
from specchat.errors import UserError

# ggml's name for each set of instructions, and Linux's.
_INSTRUCTION_SETS = {
    "avx": "avx",
    "avx2": "avx2",
    "avx_vnni": "avx_vnni",
    "avx512": "avx512f",
    "avx512_vbmi": "avx512vbmi",
    "avx512_vnni": "avx512_vnni",
    "avx512_bf16": "avx512_bf16",
    "amx_int8": "amx_int8",
}


def check_build(features: Collection[str]) -> None:
    """`features` are the processor's, if they are known. Call it before llama.cpp starts."""
    try:
        library = ggml_library()
    except RuntimeError as error:  # As when a GPU's driver has gone.
        raise UserError(
            f"llama.cpp cannot start ({error.__context__ or error}). "
            "Install what it lacks, or build it for this machine with scripts/rebuild."
        ) from None
    for name, feature in _INSTRUCTION_SETS.items():
        # A build that picks its code as it starts has no such functions.
        was_compiled_for = getattr(library, f"ggml_cpu_has_{name}", None)
        if features and feature not in features and was_compiled_for and was_compiled_for():
            raise UserError(
                f"llama.cpp was compiled for a processor with {feature}, which this one lacks. "
                "Run scripts/rebuild, or: pip install --force-reinstall "
                f"--no-deps --no-cache-dir llama-cpp-python=={BINDINGS_VERSION}"
            )
