"""Which of the registry's pairs would suit this machine."""

import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import numpy as np

from specchat import machine
from specchat.loading import memory
from specchat.loading.weights import free_on_gpu
from specchat.models.names import resolve_pair
from specchat.models.registry import Registry, Source, load_registry, user_file
from specchat.models.store import Store, estimated_size
from specchat.reporting import Reporter, size_text
from specchat.settings.options import Backend
from specchat.storage.cache import is_first_time, read_checked, write_checked
from specchat.storage.documents import read_toml
from specchat.storage.home import cache_dir

READING_SPEED = 6  # Tokens a second, or about 270 words a minute.
_PASS_EFFICIENCY = 0.75  # A plain pass takes 1.2 to 1.6 times as long as its bytes need.
_PROBE_BYTES = 256 << 20  # More than a processor's cache.


def stronger_pair(registry: Registry, command: str = "specchat chat -m") -> str | None:
    """A sentence that names the strongest pair that suits this machine, if not the default."""
    free, bandwidth = _machine()
    name = strongest_suitable(registry, free, bandwidth)
    if name is None or name == registry.default:
        return None
    source = registry.models[registry.pairs[name].target]
    size, command = size_text(estimated_size(source) or 0), f"{command} {name}"
    if bandwidth is None:
        return f"The strongest pair that fits the GPU is {name}, of about {size}: {command}"
    return (
        f"The strongest pair that should reply at reading speed here is {name}, of about {size}. "
        f"By the speed of this machine's memory, expect {plain_rate(source, bandwidth):.0f} "
        f"tokens/s before drafting: {command}"
    )


def pair_for_edits(
    backend: Backend | None, loaded: Collection[str], reporter: Reporter
) -> str | None:
    """For a user who has named no model: the strongest pair that is here and suits this machine.

    One that is `loaded` suits it, though its own memory is no longer free.
    """
    registry, store = load_registry(), Store(offline=True)
    if "default" in read_toml(user_file()):
        return None
    for name in takewhile(lambda name: name != registry.default, registry.strongest_first):
        alone = replace(registry, strongest_first=[name])
        is_here = store.ready(resolve_pair(name, registry)[0], backend)
        if is_here and (name in loaded or strongest_suitable(alone, *_machine())):
            reporter.notice(f"Editing with {name}, the strongest pair here. -m names another.")
            return name
    if is_first_time("a stronger pair for edits"):
        advice = stronger_pair(registry, "specchat models pull")
        reporter.notice(
            f"Editing with {registry.default}, a small model that gets many edits wrong. "
            + (advice or "A larger one does better, and `specchat models list` shows them.")
        )
    return None


def _machine() -> tuple[int, float | None]:
    """The memory for a pair, and its bandwidth unless it is a GPU's."""
    if on_gpu := free_on_gpu():
        return on_gpu, None
    return machine.free_memory(), read_bandwidth()


def strongest_suitable(registry: Registry, free: int, bandwidth: float | None = None) -> str | None:
    """By the registry's ranking and estimated sizes. With no `bandwidth`, speed does not count."""
    for name in registry.strongest_first:
        entry = registry.pairs.get(name)
        source = registry.models.get(entry.target) if entry else None
        if not (source and (size := estimated_size(source)) and memory.roughly_fits(size, free)):
            continue
        if bandwidth is None or plain_rate(source, bandwidth) >= READING_SPEED:
            return name
    return None


def plain_rate(source: Source, bandwidth: float) -> float:
    """An estimate in tokens a second, for a source whose size is known."""
    share = (
        source.active_billions / source.billions
        if source.active_billions and source.billions
        else 1
    )
    return _PASS_EFFICIENCY * bandwidth / (share * (estimated_size(source) or np.inf))


def read_bandwidth() -> float:
    """Bytes a second that our threads can read. The best ever seen, since load only lowers it."""
    threads = machine.default_threads()
    key, known = f"{machine.processor_name()}, {threads} threads", read_checked(_bandwidth_path())
    size = min(_PROBE_BYTES, machine.free_memory() // 4)
    best: float = known.get(key, 0)
    with ThreadPoolExecutor(threads) as pool:
        parts = list(pool.map(lambda _: np.ones(size // threads, np.uint8), range(threads)))
        for _ in range(4):
            started = time.perf_counter()
            list(pool.map(np.max, parts))
            best = max(best, size / (time.perf_counter() - started))
    write_checked(_bandwidth_path(), known | {key: best})
    return best


def _bandwidth_path() -> Path:
    return cache_dir() / "bandwidth.json"
