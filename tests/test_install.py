"""What `scripts/run` builds for, on machines that are made up of files."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

AMD, INTEL = "0x1002", "0x8086"


@pytest.fixture
def install(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts/install")
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    for name in ("CMAKE_ARGS", "VULKAN_SDK"):
        monkeypatch.delenv(name, raising=False)
    return importlib.import_module("install")


def put(name, text=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    Path(name).chmod(0o755)


def card(vendor, address="0000:03:00.0", memory=8 << 30):
    put("dev/dri/renderD128")
    put(f"sys/devices/{address}/vendor", f"{vendor}\n")
    put(f"sys/devices/{address}/mem_info_vram_total", f"{memory}\n")
    (node := Path("sys/class/drm/renderD128")).mkdir(parents=True)
    (node / "device").symlink_to(Path(f"sys/devices/{address}").absolute())


PARTS = {
    "driver": lambda: put("bin/nvidia-smi", "#!/bin/sh\necho 8.6; echo 12.0; echo 8.6"),
    "dead driver": lambda: put("bin/nvidia-smi", "#!/bin/sh\necho NVIDIA-SMI has failed; exit 9"),
    "nvcc": lambda: put("usr/local/cuda/bin/nvcc"),
    "glslc": lambda: put("bin/glslc"),
    "headers": lambda: put("usr/include/vulkan/vulkan_core.h", "#define VK_EXT_layer_settings 1"),
    "old headers": lambda: put("usr/include/vulkan/vulkan_core.h"),
    "radeon": lambda: card(AMD),
    "ryzen graphics": lambda: card(AMD, memory=512 << 20),
    "arc": lambda: card(INTEL),
    "core graphics": lambda: card(INTEL, "0000:00:02.0"),
}


def chosen(install, parts):
    for part in parts:
        PARTS[part]()
    return install.gpus.choose(root=Path.cwd())


@pytest.mark.parametrize(
    ("parts", "name", "advice"),
    [
        (["nvcc", "glslc", "headers"], "the processor", ""),
        (["dead driver", "nvcc"], "the processor", ""),
        (["driver", "nvcc", "glslc", "headers"], "CUDA", ""),
        (["driver", "glslc", "headers"], "Vulkan", ""),
        (["driver"], "the processor", "install the CUDA toolkit"),
        (["radeon", "glslc", "headers"], "Vulkan", ""),
        (["arc", "glslc", "headers"], "Vulkan", ""),
        (["radeon", "nvcc"], "the processor", "install Vulkan's SDK"),
        (["radeon", "glslc", "old headers"], "the processor", "1.3.272 or later"),
        (["ryzen graphics", "glslc", "headers"], "the processor", ""),
        (["core graphics", "glslc", "headers"], "the processor", ""),
    ],
)
def test_it_builds_for_the_gpu_or_says_what_to_install(install, parts, name, advice):
    build = chosen(install, parts)
    assert build.name == name and advice in build.notice and bool(advice) == bool(build.notice)


def test_cuda_is_compiled_for_the_cards_at_hand_only(install):
    flags = chosen(install, ["driver", "nvcc"]).flags
    assert "-DCMAKE_CUDA_ARCHITECTURES=120-real;86-real" in flags


@pytest.mark.parametrize(("machine", "name"), [("arm64", "Metal"), ("x86_64", "the processor")])
def test_a_mac_gets_metal_on_apple_silicon(install, monkeypatch, machine, name):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert chosen(install, []).name == name


def test_the_users_own_flags_win(install, monkeypatch):
    monkeypatch.setenv("CMAKE_ARGS", "-DGGML_HIP=ON")
    assert not chosen(install, ["driver", "nvcc"]).flags


def test_a_failed_gpu_build_falls_back_with_its_cause_unless_it_was_named(
    install, monkeypatch, capsys
):
    PARTS["driver"]()
    put("bin/nvcc")
    put(
        "bin/pip",
        """#!/bin/sh
        case "$1 $CMAKE_ARGS" in
        cache*) ;;
        *CUDA*) echo "-- Could NOT find NCCL"; echo "  CMake Error at a.txt:9:"; echo "  No cuBLAS."
            echo "Over."; echo "error: it has failed"; exit 1 ;;
        *) echo > built ;;
        esac""",
    )
    monkeypatch.setattr(install, "PIP", [shutil.which("pip")])
    with pytest.raises(install.PipError, match="Over"):
        install.compile_or_fall_back("bindings", ".", install.Board(), "cuda")
    assert not Path("built").exists()
    install.compile_or_fall_back("bindings", ".", install.Board(), "auto")
    assert Path("built").exists()
    assert "CUDA build failed (CMake Error at a.txt:9: No cuBLAS.)" in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("cmake"), reason="It needs CMake.")
@pytest.mark.parametrize(("flags", "expected"), [([], "ON"), (["-DGGML_METAL=OFF"], "OFF")])
def test_metal_stays_off_if_that_is_asked_for(flags, expected):
    """On Apple silicon, llama-cpp-python forces the cached variable on."""
    lines = (
        *("cmake_minimum_required(VERSION 3.21)", "project(it NONE)"),
        f"include({Path(__file__).parents[1] / 'scripts/install/llama.cmake'})",
        *("function(specchat_shorten_build)", "endfunction()"),
        *('set(GGML_METAL ON CACHE BOOL "" FORCE)', 'file(WRITE metal "${GGML_METAL}")'),
    )
    Path("CMakeLists.txt").write_text("\n".join(lines))
    subprocess.run(["cmake", "-B", "build", *flags], check=True, capture_output=True)
    assert Path("metal").read_text() == expected
