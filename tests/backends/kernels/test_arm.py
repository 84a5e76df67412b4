"""The NEON form, under emulation, against this machine's x86 form."""

import shutil
import subprocess
from pathlib import Path

import pytest

from specchat.backends.llamacpp.kernels.build import FLAGS, IS_ARM, NEON, SOURCES, runnable_sets
from tests.support.kernels import TYPES, needs_kernels

COMPILER, EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"
pytestmark = [
    needs_kernels,
    pytest.mark.builds,
    pytest.mark.skipif(
        IS_ARM or not (shutil.which(COMPILER) and shutil.which(EMULATOR)),
        reason=f"It needs {COMPILER} and {EMULATOR}, which `.ci/run` installs.",
    ),
]
ARITHMETIC = [*SOURCES.glob("*/*.cpp"), Path(__file__).with_name("bits.cpp")]


def compiled(compiler, form, *arguments):
    command = [compiler, *FLAGS, "-Werror", *form.flags, f"-I{SOURCES}", *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_it_gives_the_bits_of_x86_for_every_type_and_in_attention():
    compiled(COMPILER, NEON, "-fsyntax-only", *SOURCES.glob("*.cpp"))
    compiled(COMPILER, NEON, *ARITHMETIC, "-static", "-o", "arm")
    compiled("c++", runnable_sets()[0], *ARITHMETIC, "-o", "x86")
    arm, x86 = (
        subprocess.check_output(command, text=True).splitlines()
        for command in ([EMULATOR, "-cpu", "neoverse-n1", "arm"], ["./x86"])
    )
    assert arm == x86
    assert len({line.split()[-1] for line in arm}) == 7 * len(TYPES) + 48
