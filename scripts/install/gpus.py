"""Chooses what to compile llama.cpp for. It imports only the standard library."""

import contextlib
import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

KINDS = ("auto", "cuda", "metal", "vulkan", "cpu")
_AMD, _INTEL, _NVIDIA = "0x1002", "0x8086", "0x10de"
_LEAST_MEMORY = 3e9  # Bytes. With less, it is a processor's graphics, which share its bandwidth.
_VULKAN_TOOLS = "Vulkan's SDK, 1.3.272 or later (glslc, libvulkan-dev and spirv-headers)"


@dataclass(frozen=True)
class Build:
    name: str
    flags: tuple[str, ...] = ()
    """For CMake."""
    notice: str = ""


PROCESSOR = Build("the processor", ("-DGGML_METAL=OFF",) * (sys.platform == "darwin"))
METAL = Build("Metal", ("-DGGML_METAL=ON",))
VULKAN = Build("Vulkan", ("-DGGML_VULKAN=ON",))


def choose(kind: str = "auto", root: Path = Path("/")) -> Build:
    """A toolkit with no GPU counts for nothing. `root` holds `sys`, `dev` and `usr`."""
    if kind == "cuda":
        return _cuda(_nvidia_architectures(), _nvcc(root) or "nvcc")
    if kind != "auto":
        return {"metal": METAL, "vulkan": VULKAN, "cpu": PROCESSOR}[kind]
    if "GGML_" in os.environ.get("CMAKE_ARGS", ""):
        return Build("your CMAKE_ARGS")
    if sys.platform == "darwin":
        return METAL if platform.machine() == "arm64" else PROCESSOR
    architectures, nvcc = _nvidia_architectures(), _nvcc(root)
    if architectures and nvcc:
        return _cuda(architectures, nvcc)
    if not (architectures or _has_discrete_gpu(root)):
        return PROCESSOR
    if _has_vulkan_sdk(root):
        return VULKAN
    tools = "the CUDA toolkit" if architectures else _VULKAN_TOOLS
    notice = f"This machine has a GPU. To use it, install {tools}, and run scripts/rebuild."
    return replace(PROCESSOR, notice=notice)


def _cuda(architectures: list[str], nvcc: str) -> Build:
    """Each architecture takes as long again to compile, so only those at hand are."""
    flags = ["-DGGML_CUDA=ON", f"-DCMAKE_CUDA_COMPILER={nvcc}"]
    if architectures:
        flags.append(f"-DCMAKE_CUDA_ARCHITECTURES={';'.join(f'{a}-real' for a in architectures)}")
    return Build("CUDA", tuple(flags))


def _nvcc(root: Path) -> str | None:
    found = shutil.which("nvcc") or shutil.which("nvcc", path=root / "usr/local/cuda/bin")
    return found and os.path.realpath(found)


def _has_vulkan_sdk(root: Path) -> bool:
    """With older headers, such as Debian 12's, the build would fail only after its shaders."""
    header = Path(os.environ.get("VULKAN_SDK") or root / "usr", "include/vulkan/vulkan_core.h")
    is_recent = header.exists() and b"VK_EXT_layer_settings" in header.read_bytes()
    return is_recent and bool(shutil.which("glslc"))


def _nvidia_architectures() -> list[str]:
    command = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    try:
        printed = subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True, timeout=20)
    except (OSError, subprocess.SubprocessError):
        return []
    return sorted(filter(str.isdecimal, {*printed.replace(".", "").split()}))


def _has_discrete_gpu(root: Path) -> bool:
    for node in root.glob("dev/dri/renderD*"):
        device = root / "sys/class/drm" / node.name / "device"
        with contextlib.suppress(OSError, ValueError):
            vendor = (device / "vendor").read_text().strip()
            if vendor == _NVIDIA or (vendor == _INTEL and ":00:" not in device.resolve().name):
                return True
            if vendor == _AMD and int((device / "mem_info_vram_total").read_text()) > _LEAST_MEMORY:
                return True
    return False
