"""Compiles the kernels, one library for each form.

The package's build runs this file before anything is installed, so it imports only the standard
library. After a change to the C++, run it again with Python.
"""

import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent
SOURCES = FOLDER / "src"
IS_ARM = platform.machine() in ("aarch64", "arm64")
IS_MAC = platform.system() == "Darwin"
SUPPORTED = (IS_MAC and IS_ARM) or (
    sys.platform == "linux" and (IS_ARM or platform.machine() == "x86_64")
)
WHAT_IS_LOST = "specchat is slower, and drafting may round a near-tie differently"

# Nothing may be fused or reordered behind the source's back: that would change the bits.
FLAGS = ("-std=c++17", "-O2", "-ffp-contract=off", "-pthread", "-Wall", "-Wextra", "-Wshadow")
_AS_LIBRARY = ("-shared", "-fPIC", "-fvisibility=hidden", "-ldl")


class BuildError(Exception):
    """Says why the compiler gave no result."""


@dataclass(frozen=True)
class InstructionSet:
    name: str
    features: tuple[str, ...]
    """What the processor needs, as Linux names it."""

    @property
    def flags(self) -> list[str]:
        if self == NEON:
            return ["-march=armv8.2-a+dotprod"]
        return [f"-m{feature.replace('_', '')}" for feature in self.features]

    @property
    def library(self) -> Path:
        return FOLDER / f"lib{self.name.lower().replace(' ', '-')}.so"


_AVX2 = ("avx2", "fma", "f16c")
NEON = InstructionSet("NEON", ("asimddp",))
_X86 = (
    InstructionSet(
        "AVX-512 VNNI", (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_vnni")
    ),
    InstructionSet("AVX-VNNI", (*_AVX2, "avx_vnni")),
    InstructionSet("AVX2", _AVX2),
)
INSTRUCTION_SETS = (NEON,) if IS_ARM else _X86
"""Those of this kind of processor. The fastest comes first."""


def processor_features() -> set[str]:
    """Empty where the kernels are not supported."""
    if not SUPPORTED:
        return set()
    if IS_MAC:  # All of Apple's processors have them.
        return set(NEON.features)
    found = re.search(r"(?m)^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text())
    return set(found[1].split() if found else ())


def runnable_sets() -> list[InstructionSet]:
    """The fastest comes first."""
    features = processor_features()
    return [form for form in INSTRUCTION_SETS if features.issuperset(form.features)]


def compile_library(result: Path, flags: Sequence[str], sources: Sequence[Path] = ()) -> None:
    """By default, of the kernels' own sources. `CXX` and `CXXFLAGS` apply as usual."""
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    flags = [*FLAGS, *shlex.split(os.environ.get("CXXFLAGS", "")), *flags, f"-I{SOURCES}"]
    files = map(str, sources or sorted(SOURCES.rglob("*.cpp")))
    command = [*compiler, *flags, *files, *_AS_LIBRARY, "-o", str(result)]
    result.unlink(missing_ok=True)  # A failure must not leave an older library in use.
    try:
        subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"{compiler[0]}: {error.strerror}") from error
    except subprocess.CalledProcessError as error:
        raise BuildError(error.stderr.strip() or f"{compiler[0]} failed") from error


def build_all(
    forms: Sequence[InstructionSet] = INSTRUCTION_SETS,
) -> dict[InstructionSet, BuildError]:
    """Returns the forms that failed. An old compiler may know only some."""

    def attempt(form: InstructionSet) -> BuildError | None:
        try:
            compile_library(form.library, form.flags)
        except BuildError as error:
            return error
        return None

    with ThreadPoolExecutor(len(INSTRUCTION_SETS)) as pool:
        errors = zip(forms, pool.map(attempt, forms), strict=True)
        return {form: error for form, error in errors if error}


if __name__ == "__main__":
    sys.exit("\n".join(f"{form.name}: {error}" for form, error in build_all().items()) or 0)
