"""How many processors and how much memory this process may really use."""

import contextlib
import ctypes
import math
import os
import platform
import subprocess
import sys
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

import psutil

_ROOT = Path("/")
_REPORTING_ORDER = Path("/sys/module/page_reporting/parameters/page_reporting_order")
_HUGE_PAGE_ORDER = 9
_PR_SET_THP_DISABLE = 41


def default_threads(root: Path = _ROOT) -> int:
    """One for each physical core but efficiency cores, within what the process may use."""
    cores = _performance_cores(root) or psutil.cpu_count(logical=False) or os.cpu_count() or 1
    return min(cores, usable_processors(root))


def usable_processors(root: Path = _ROOT) -> int:
    """Logical ones, within the affinity mask and the cgroup's quota."""
    limits = [len(_affinity())]
    for group in _cgroups(root, "cpu"):
        quota = _numbers(group / "cpu.max") or [
            *_numbers(group / "cpu.cfs_quota_us"),
            *_numbers(group / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2 and quota[0] > 0:
            # Rounded down: one throttled thread stalls all the others at every barrier.
            limits.append(math.floor(quota[0] / quota[1]))
    return max(min(limits), 1)


def free_memory(root: Path = _ROOT) -> int:
    """Bytes that can be had without swapping. Cached files count as free."""
    limits = [int(psutil.virtual_memory().available)]
    for group in _cgroups(root, "memory"):
        limit = _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes")
        used = _numbers(group / "memory.current") or _numbers(group / "memory.usage_in_bytes")
        if limit and used:
            stats = dict(line.split()[:2] for line in _text(group / "memory.stat").splitlines())
            cached = sum(
                int(stats.get(f"total_{k}", stats.get(k, 0)))
                for k in ("inactive_file", "active_file")
            )
            limits.append(limit[0] - used[0] + cached)
    return max(min(limits), 0)


def used_memory(pid: int | None = None) -> int:
    """Of a process, by default this one. One that has ended uses none."""
    with contextlib.suppress(psutil.Error):
        return int(psutil.Process(pid).memory_info().rss)
    return 0


def use_small_pages(reporting_order: Path = _REPORTING_ORDER) -> None:
    """Do without huge pages in a virtual machine that gives its free ones back to the host.

    Getting them again takes seconds there, which one reply's faster passes do not repay.
    """
    with contextlib.suppress(OSError):  # Only Linux has the file.
        if 0 <= int(reporting_order.read_text()) <= _HUGE_PAGE_ORDER:
            ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))


@cache
def processor_name() -> str:
    fields = (line.partition(":") for line in _text(Path("/proc/cpuinfo")).splitlines())
    info = {key.strip(): value.strip() for key, _, value in fields}
    if "model name" not in info:
        return platform.processor() or platform.machine()
    return f"{info['model name']} (family {info.get('cpu family')}, model {info.get('model')})"


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's group and its ancestors, any of which may set a limit."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(name.lstrip("/"))
            yield from (mount / level for level in (group, *group.parents))


def _affinity() -> Collection[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return range(os.cpu_count() or 1)


def _performance_cores(root: Path) -> int | None:
    """Efficiency cores would hold the fast ones back. llama.cpp leaves them out too."""
    if sys.platform != "darwin":
        fast = _text(root / "sys/devices/cpu_core/cpus")  # On Intel's hybrids, such as "0-11".
        spans = [[int(end) for end in span.split("-")] for span in fast.split(",") if span.strip()]
        usable = [n for n in _affinity() if any(span[0] <= n <= span[-1] for span in spans)]
        siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        return len({_text(root / siblings.format(n)) or n for n in usable})
    with contextlib.suppress(OSError, ValueError, subprocess.CalledProcessError):
        command = ["/usr/sbin/sysctl", "-n", "hw.perflevel0.physicalcpu"]
        return int(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    return None


def _numbers(path: Path) -> list[int]:
    try:
        return [int(word) for word in _text(path).split()]
    except ValueError:  # "max": no limit.
        return []


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
