"""What is known of the registry's pairs without loading or downloading anything."""

import contextlib
import math
from dataclasses import dataclass
from pathlib import Path

from specchat.errors import UserError
from specchat.loading import memory
from specchat.loading.weights import Weights, free_on_gpu
from specchat.machine import free_memory, processor_name
from specchat.models.backend import backends_of, stays_folder
from specchat.models.drafts import auto_drafts
from specchat.models.heads import find_head
from specchat.models.names import names_weights, resolve, resolve_pair, split_type
from specchat.models.registry import Registry, Source, load_registry, remove_pair
from specchat.models.store import Store, estimated_size, file_type
from specchat.models.weights import folder as folders
from specchat.models.weights.gguf_file import first_part, read_header
from specchat.settings.options import Backend
from specchat.storage.cache import read_checked, write_checked
from specchat.storage.home import cache_dir
from specchat.storage.tuned import all_tuned

_SPEEDUPS = "speedups.json"


@dataclass(frozen=True)
class Listing:
    name: str
    about: str
    target: str
    draft: str | None
    type: str | None
    backends: list[Backend]
    downloaded: bool
    size_bytes: int | None
    """Of both models' files. An estimate until they are downloaded."""
    fits: bool | None
    speedup: float | None
    target_path: str | None
    draft_path: str | None
    tuned_gain: float | None
    """Its tuned draft's gain in its trial, if one is in use."""


def describe(name: str, registry: Registry, backend: Backend | None = None) -> Listing:
    target, draft_name = resolve_pair(name, registry)
    sources, store = _sources(name, registry), Store(offline=True)
    path = store.ready(target, backend)
    if path and not (draft_name or target.head):
        with contextlib.suppress(UserError):  # A damaged file is listed too.
            draft_name = next(iter(auto_drafts(first_part(path), registry)), None)
        sources += [registry.models[draft_name]] if draft_name in registry.models else []
    paths = [path, *(store.ready(source, backend, draft=True) for source in sources[1:])]
    paths = [path and first_part(path) for path in paths]
    sizes = [
        _size(path) if path else estimated_size(sources[n], n > 0) for n, path in enumerate(paths)
    ]
    size = int(sum(filter(None, sizes))) if all(sizes) else None
    as_it_is = target.path or stays_folder(target, backend)
    entry = registry.pairs.get(name.partition(":")[0])
    return Listing(
        name=name,
        about=entry.about if entry else "",
        target=target.name,
        draft=sources[1].name if sources[1:] else draft_name or target.head,
        type=target.type if as_it_is else file_type(target, draft=False),
        backends=backends_of(target),
        downloaded=all(paths),
        size_bytes=size,
        fits=None if size is None else memory.roughly_fits(size, free_on_gpu() or free_memory()),
        speedup=measured_speedups().get(name),
        target_path=str(paths[0]) if paths[0] else None,
        draft_path=str(paths[1]) if paths[1:] and paths[1] else None,
        tuned_gain=next((one.gain for one in all_tuned() if one.target == target.name), None),
    )


def drafts_at_hand(target: Weights) -> list[str]:
    """The target's head, and then the registry's smaller models that are here, smallest first."""
    store = Store(offline=True)
    head = find_head(target.path)
    found = ["mtp" if head == target.path else str(head)] if head else []
    sizes = {}
    for name, source in load_registry().models.items():
        paths = (
            store.ready(source, None, True),
            store.downloaded(source),
            store.ready(source, None),
        )
        size = next((_size(path) for path in paths if path), None)
        if size and name != target.name and size < 0.6 * (_size(target.path) or 0):
            sizes[name] = source.billions or math.inf
    return [*found, *sorted(sizes, key=sizes.__getitem__)]


def remove(name: str) -> tuple[int, list[str]]:
    """Delete a pair's files and its entry in the user's registry.

    Returns the bytes freed, and the models that were kept because another pair here uses them.
    """
    registry, store = load_registry(), Store(offline=True)
    base = name.partition(":")[0]
    in_use = set()
    for other in registry.pairs if base in registry.pairs else ():
        sources = _sources(other, registry, forgiving=True)
        if (
            other != base
            and sources
            and (store.ready(sources[0], None) or store.downloaded(sources[0]))
        ):
            in_use |= {source.name for source in sources}
    sources = _sources(name, registry, forgiving=base in registry.pairs)
    if split_type(name)[1]:
        return store.remove_type(sources[0]), []
    freed = sum(store.remove(source) for source in sources if source.name not in in_use)
    remove_pair(name)
    return freed, [source.name for source in sources if source.name in in_use]


def measured_speedups() -> dict[str, float]:
    """By pair: the geometric mean from its latest benchmark or check."""
    speedups: dict[str, float] = read_checked(cache_dir() / _SPEEDUPS).get(processor_name(), {})
    return speedups


def record_speedup(pair: str, speedup: float) -> None:
    path, own = cache_dir() / _SPEEDUPS, measured_speedups() | {pair: speedup}
    write_checked(path, read_checked(path) | {processor_name(): own})


def _sources(name: str, registry: Registry, forgiving: bool = False) -> list[Source]:
    try:
        target, draft = resolve_pair(name, registry)
        return [target, resolve(draft, registry)] if draft and names_weights(draft) else [target]
    except UserError:
        if forgiving:  # A pair whose files have moved must still be removable.
            return []
        raise


def _size(path: Path) -> int | None:
    try:
        if path.is_dir():
            return sum(file.stat().st_size for file in folders.weight_files(path))
        return read_header(path).size
    except UserError:
        return None
