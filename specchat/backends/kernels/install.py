"""Compiles the kernels once for this processor, and loads those that pass their trial.

The dynamic linker binds a name to the first library that has it, so they must load before
llama.cpp does. Wherever a step cannot be done, llama.cpp simply keeps its own routines.
"""

import ctypes
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from specchat.errors import UserError
from specchat.storage.atomic import build_once
from specchat.storage.home import cache_dir

FILE_TYPES = ("Q4_0", "IQ4_NL")
SOURCE = Path(__file__).with_name("multiply.c")
_CLEAR = Path(__file__).with_name("clear.c")
_TRIAL = Path(__file__).with_name("trial.py")
_NEEDED = {"avx2", "fma", "f16c"}
_PATIENCE = 60  # Seconds.


def install() -> bool:
    """Whether any kernel is in use."""
    if os.environ.get("SPECCHAT_KERNELS") == "off" or "llama_cpp" in sys.modules:
        return False
    try:
        if path := prepare():
            ours = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
            original = ctypes.CDLL(str(original_library()))
            ctypes.c_void_p.in_dll(ours, "specchat_original").value = original._handle
        return bool(path)
    except (OSError, UserError, subprocess.SubprocessError):
        return False


def prepare() -> Path | None:
    """The library for this processor and this build of llama.cpp, if any kernel passed."""
    features, original = processor_features(), original_library()
    if not (original and _NEEDED.issubset(features)):
        return None
    stat = original.stat()
    sources = SOURCE.read_bytes(), _CLEAR.read_bytes()
    identity = ascii((features, sources, original, stat.st_size, stat.st_mtime_ns))
    path = cache_dir() / "kernels" / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.so"
    if not (path.exists() or shutil.which("cc")):
        return None
    return path if build_once(path, partial(_build, original)).stat().st_size else None


def processor_features() -> list[str]:
    """Of an x86 processor on Linux, and else none."""
    info = Path("/proc/cpuinfo")
    found = re.search(r"(?m)^flags\s*:(.*)", info.read_text()) if info.exists() else None
    return found[1].split() if found else []


def original_library() -> Path | None:
    package = find_spec("llama_cpp")
    if not (package and package.origin):
        return None
    folder = os.environ.get("LLAMA_CPP_LIB_PATH") or Path(package.origin).with_name("lib")
    path = Path(folder, "libggml-cpu.so").absolute()
    return path if path.exists() else None


def compile_kernels(result: Path, flags: Sequence[str] = ()) -> None:
    options = "-O3", "-march=native", "-shared", "-fPIC", *flags
    _output("cc", *options, SOURCE, _CLEAR, "-ldl", "-o", result)


def _build(original: Path, result: Path) -> None:
    """An empty result records that no kernel passed."""
    compile_kernels(result)
    try:
        trial = _output(sys.executable, "-P", _TRIAL, result, original)
        verdicts: dict[str, bool] = json.loads(trial)
    except (subprocess.CalledProcessError, ValueError):
        verdicts = {}
    if not any(verdicts.values()):
        result.write_bytes(b"")
    elif failed := [name for name, passed in verdicts.items() if not passed]:
        compile_kernels(result, [f"-D{name}=unused_{name}" for name in failed])


def _output(*command: str | Path) -> bytes:
    quiet = subprocess.DEVNULL
    return subprocess.check_output(command, stdin=quiet, stderr=quiet, timeout=_PATIENCE)
