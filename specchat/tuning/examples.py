"""The target's replies, with the tokens that it weighed at each place, and their files."""

import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from specchat.decoding.events import Logprobs, Request, Sampling
from specchat.decoding.tokens import Tokens, as_tokens
from specchat.errors import UserError
from specchat.storage.atomic import write_bytes

TOP = 16
"""Tokens that are kept for each place. They teach a draft far more than the one that was drawn."""
_ARRAYS = ("tokens", "likeliest", "logprobs")


@dataclass(frozen=True)
class Example:
    kind: str
    seed: int
    sampling: Sampling
    tokens: Tokens
    """The prompt, and then the reply with any end token."""
    likeliest: Tokens
    logprobs: NDArray[np.float16]
    """These two have a row for each token of the reply."""

    @classmethod
    def of(cls, kind: str, request: Request, places: Sequence[Logprobs]) -> "Example":
        tokens = as_tokens([*request.prompt, *(place.token for place in places)])
        top = np.array([place.top for place in places])
        arrays = top[..., 0].astype(np.int32), top[..., 1].astype(np.float16)
        return cls(kind, request.seed, request.sampling, tokens, *arrays)

    @property
    def origin(self) -> int:
        """Where the reply starts."""
        return len(self.tokens) - len(self.likeliest)


def save_examples(path: Path, examples: Sequence[Example]) -> None:
    about = json.dumps([(each.kind, each.seed, asdict(each.sampling)) for each in examples])
    arrays = {f"{name}{n}": getattr(e, name) for n, e in enumerate(examples) for name in _ARRAYS}
    np.savez(buffer := io.BytesIO(), about=about, **arrays)
    write_bytes(path, buffer.getvalue())


def read_examples(path: Path) -> list[Example]:
    try:
        with np.load(path) as file:
            return [
                Example(kind, seed, Sampling(**sampling), *(file[f"{a}{n}"] for a in _ARRAYS))
                for n, (kind, seed, sampling) in enumerate(json.loads(str(file["about"])))
            ]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise UserError(f"{path} is damaged. Delete it, and tune again.") from None
