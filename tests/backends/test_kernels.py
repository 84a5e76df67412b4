import ctypes
import os
import re
import subprocess
import sys

import pytest

from specchat.backends.kernels import install, trial
from specchat.models.registry import load_registry
from specchat.models.store import Store

pytestmark = pytest.mark.skipif(
    "avx2" not in install.processor_features() or not install.original_library(),
    reason="The kernels are for x86 processors on Linux.",
)

LOGITS = """
import hashlib, pathlib, sys
from specchat.backends.llamacpp.model import LlamaModel
from specchat.backends.placement import Placement
from specchat.decoding.contracts import Feed
from specchat.decoding.tokens import as_tokens

model = LlamaModel(pathlib.Path(sys.argv[1]), Placement(2, "cpu", "auto", False))
context, digest = model.open(128), hashlib.sha256()
tokens = as_tokens(model.tokenizer.encode("A wider pass gives the same bits. " * 5))
for width in (1, 2, 4, 7, 16, 33):
    digest.update(context.score([Feed(tokens, tokens[: width - 1].tolist())])[0].tobytes())
print(digest.hexdigest(), model.setup)
"""

AVX2 = "#include <immintrin.h>\n#undef __AVX512VNNI__\n#undef __AVXVNNI__\n"

# What the instruction does, for processors that lack it.
VNNI = """
static inline __m256i by_hand(__m256i sums, __m256i a, __m256i b) {
    __v8si result = (__v8si)sums;
    for (int n = 0; n < 32; n++) result[n / 4] += ((__v32qu)a)[n] * ((__v32qs)b)[n];
    return (__m256i)result;
}
#define __AVXVNNI__ 1
#define _mm256_dpbusd_avx_epi32 by_hand
"""


@pytest.fixture
def unbuilt(home):
    (home / "cache/kernels").unlink()


@pytest.fixture
def altered(unbuilt, tmp_path, monkeypatch):
    def alter(old, new):
        source = install.SOURCE.read_text()
        assert old in source
        (tmp_path / "multiply.c").write_text(source.replace(old, new))
        monkeypatch.setattr(install, "SOURCE", tmp_path / "multiply.c")

    return alter


def kept():
    path = install.prepare()
    return {name for name in trial.WIDTHS if path and hasattr(ctypes.CDLL(path), name)}


def logits(path, **variables):
    environment = {**os.environ, **variables}
    command = [sys.executable, "-c", LOGITS, path]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


@pytest.fixture
def draft_file(real_models):
    return Store().obtain(load_registry().models["smollm2-135m"], "llamacpp", draft=True)


@pytest.mark.parametrize("header", ["", AVX2, AVX2 + VNNI], ids=["native", "AVX2", "AVX-VNNI"])
def test_each_kernel_gives_the_bits_of_llama_cpps(header, tmp_path):
    import specchat.backends.llamacpp  # noqa: F401 - Later tests need the usual order of loading.

    (tmp_path / "first.h").write_text(header)
    install.compile_kernels(tmp_path / "all.so", ["-include", str(tmp_path / "first.h")])
    ours, theirs = ctypes.CDLL(tmp_path / "all.so"), ctypes.CDLL(install.original_library())
    theirs.ggml_cpu_init()
    for name, widths in trial.WIDTHS.items():
        assert all(trial.agrees(ours[name], theirs[name], width) for width in widths), name


def test_a_real_model_is_bound_to_them_and_gives_the_same_logits(draft_file):
    on = logits(draft_file, LD_DEBUG="bindings")
    off = logits(draft_file, LD_DEBUG="bindings", SPECCHAT_KERNELS="off")

    def bound(run):
        pattern = r"binding file \S*/lib(?:ggml-cpu|llama)\S* .* to .*/cache/kernels/.*`(\w+)'"
        return set(re.findall(pattern, run.stderr))

    assert (bound(on), bound(off)) == (kept() and kept() | {"ggml_backend_buffer_clear"}, set())
    assert on.stdout.split()[0] == off.stdout.split()[0]
    assert ("own kernels" in on.stdout, "own kernels" in off.stdout) == (bool(kept()), False)


@pytest.mark.parametrize("size", [1, 8191, 8192, 100_003, 50_000_001])
def test_clearing_fills_a_used_buffer_to_both_ends(size):
    import specchat.backends.llamacpp

    if not specchat.backends.llamacpp.OWN_KERNELS:
        pytest.skip("No kernel is faster on this processor.")
    ours, theirs = ctypes.CDLL(install.prepare()), ctypes.CDLL(install.original_library())
    for name in ("cpu_buffer_type", "buft_alloc_buffer", "buffer_get_base"):
        getattr(theirs, f"ggml_backend_{name}").restype = ctypes.c_void_p
    kind = ctypes.c_void_p(theirs.ggml_backend_cpu_buffer_type())
    buffer = ctypes.c_void_p(theirs.ggml_backend_buft_alloc_buffer(kind, ctypes.c_size_t(size)))
    for value in (7, 0):
        ours.ggml_backend_buffer_clear(buffer, value)
        held = ctypes.string_at(theirs.ggml_backend_buffer_get_base(buffer), size)
        assert held.count(value) == size
    theirs.ggml_backend_buffer_free(buffer)


def test_a_kernel_that_gives_other_bits_is_left_out(altered):
    altered("89, 113", "89, 112")
    assert not any("iq4_nl" in name for name in kept())


def test_a_crash_in_the_trial_leaves_all_out_and_is_not_tried_again(altered, monkeypatch):
    altered("const int blocks =", "__builtin_trap(); const int blocks =")
    assert not kept()
    monkeypatch.delattr(install, "compile_kernels")
    assert not kept()


@pytest.mark.parametrize("compiler", [None, "#!/bin/sh\nexit 1\n"], ids=["missing", "broken"])
def test_without_a_compiler_llama_cpp_keeps_its_own(compiler, unbuilt, draft_file, tmp_path, home):
    if compiler:
        (tmp_path / "cc").write_text(compiler)
        (tmp_path / "cc").chmod(0o755)
    run = logits(draft_file, PATH=str(tmp_path))
    assert "llama.cpp" in run.stdout and "own kernels" not in run.stdout and not run.stderr
    assert not list(home.glob("cache/kernels/*.so"))  # So a compiler installed later is used.
