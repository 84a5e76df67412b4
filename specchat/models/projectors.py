"""Tells which of a folder's or a repository's files is a model's projector, by their names."""

import re
from collections.abc import Iterable
from pathlib import PurePath

from specchat.models.names import FILE_TYPE

_BEST_FIRST = ("q8_0", "f16", "bf16")


def projector_among(names: Iterable[str], model: str) -> str | None:
    """One that is named after no model, as `mmproj-F16.gguf` is, goes with any."""
    found = [
        name
        for name in names
        if "mmproj" in name.lower() and name.endswith(".gguf") and _words(name) <= _words(model)
    ]

    def rank(name: str) -> tuple[int, int]:
        types = re.split(r"[-./]", name.lower())
        place = next((n for n, kind in enumerate(_BEST_FIRST) if kind in types), len(_BEST_FIRST))
        return -len(_words(name)), place

    return min(sorted(found), key=rank, default=None)


def _words(name: str) -> set[str]:
    words = re.split(r"[-.]", PurePath(name).stem.lower().replace("mmproj", ""))
    return {word for word in words if not FILE_TYPE.fullmatch(word)} - {"", "_", "model"}
