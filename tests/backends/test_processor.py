"""A llama.cpp that was compiled on another machine."""

import subprocess
import sys

import pytest

from specchat.backends.llamacpp.kernels.build import processor_features
from specchat.backends.llamacpp.processor import check_build
from specchat.errors import UserError
from tests.support.kernels import needs_kernels


@needs_kernels
def test_a_build_for_instructions_that_the_processor_lacks_is_refused_by_name():
    check_build(processor_features())
    with pytest.raises(UserError, match=r"with avx2, which this one lacks\. Run scripts/rebuild"):
        check_build(processor_features() - {"avx2"})


def test_a_build_that_cannot_load_is_one_line(parrot, tmp_path, monkeypatch):
    (tmp_path / "libllama.so").write_text("Not a library.")
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(tmp_path))
    command = [sys.executable, "-m", "specchat", "-m", parrot("Hello."), "Hi"]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "libllama.so" in line and "scripts/rebuild" in line
