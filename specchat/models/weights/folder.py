"""Reads a transformers model folder without torch."""

import json
import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specchat.errors import UnsupportedModelError, UserError
from specchat.models.weights.damage import damaged

INDEX = "model.safetensors.index.json"
SINGLE = "model.safetensors"
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    path: Path
    offset: int

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def load(self) -> NDArray[np.float32]:
        stored = self._stored()
        if self.dtype == "BF16":  # The upper half of a float32.
            stored = np.left_shift(stored, 16, dtype=np.uint32).view(np.float32)
        return np.asarray(stored, np.float32)

    def load_half(self) -> NDArray[np.float16]:
        """NumPy rounds slowly, so each of bfloat16's values is rounded once, and then looked up."""
        if self.dtype != "BF16":
            return np.asarray(self._stored(), np.float16)
        with np.errstate(all="ignore"):
            table = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32).astype(np.float16)
        halves: NDArray[np.float16] = table[np.asarray(self._stored())]
        return halves

    def _stored(self) -> NDArray[Any]:
        if self.dtype not in _STORED_AS:
            raise UnsupportedModelError(f"{self.path} holds {self.dtype} weights")
        return np.memmap(self.path, _STORED_AS[self.dtype], "r", self.offset, self.shape)


def read_json(path: Path, required: bool = True) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        if not required:
            return {}
        raise UserError(f"{path.parent} has no {path.name}. Name a whole model folder.") from None
    except ValueError:
        content = None
    if not isinstance(content, dict):
        raise damaged(path, "JSON")
    return content


def generation_config(folder: Path, notice: Callable[[str], None] | None = None) -> dict[str, Any]:
    """A model runs without one, so one that is damaged is passed over."""
    try:
        return read_json(path := folder / "generation_config.json", required=False)
    except UserError:
        if notice:
            notice(f"{path} is not valid JSON, so its end tokens and sampling are left out.")
        return {}


def token_texts(folder: Path, ids: range) -> list[str]:
    """Those of these tokens that a BPE vocabulary has, as the file spells them."""
    vocabulary = read_json(folder / "tokenizer.json", required=False).get("model", {}).get("vocab")
    texts = {id_: text for text, id_ in vocabulary.items()} if isinstance(vocabulary, dict) else {}
    return [texts[id_] for id_ in ids if id_ in texts]


def shard_names(index: Path) -> list[str]:
    names = sorted(set(read_json(index).get("weight_map", {}).values()))
    if not names or any(Path(name).name != name for name in names):
        raise damaged(index, "shard index")
    return names


def weight_files(folder: Path) -> list[Path]:
    names = shard_names(folder / INDEX) if (folder / INDEX).exists() else [SINGLE]
    for name in names:
        if not (folder / name).exists():
            pickled = name == SINGLE and any(folder.glob("pytorch_model*.bin"))
            raise UserError(
                f"{folder} has only pickled weights, which can run code when loaded. "
                "Use a safetensors or GGUF copy of the model."
                if pickled
                else f"{folder} has no {name}. Download the model again."
            )
    return [folder / name for name in names]


def tensors(folder: Path) -> Iterator[Tensor]:
    """Every tensor's place. A file that is damaged or cut short is refused by name."""
    for path in weight_files(folder):
        size = path.stat().st_size
        try:
            with path.open("rb") as file:
                (length,) = struct.unpack("<Q", file.read(8))
                header = json.loads(file.read(min(length, 1 << 26)))
        except (struct.error, ValueError):
            raise damaged(path, "safetensors") from None
        header.pop("__metadata__", None)
        for name, entry in header.items():
            start, end = (8 + length + offset for offset in entry["data_offsets"])
            if end > size:
                raise UserError(f"{path} is cut short. Download it again.")
            yield Tensor(name, tuple(entry["shape"]), entry["dtype"], path, start)
