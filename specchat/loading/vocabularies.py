"""Compares two vocabularies, and picks the drafter that joins them."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from specchat.drafters.grafted import Graft
from specchat.errors import UserError
from specchat.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Comparison:
    shared: int
    """How many ids both vocabularies have."""
    different: tuple[int, ...]
    """Ids that stand for different text. A control token stands for none, so it never differs."""

    @property
    def match(self) -> bool:
        # A few added tokens at the end cost a rejected guess now and then, and nothing more.
        return len(self.different) <= self.shared // 1000


def compare(target: Tokenizer, draft: Tokenizer) -> Comparison:
    pairs = enumerate(zip(target.pieces, draft.pieces, strict=False))
    different = tuple(id_ for id_, (ours, its) in pairs if ours != its and ours and its)
    return Comparison(min(len(target.pieces), len(draft.pieces)), different)


def describe(target: Tokenizer, draft: Tokenizer) -> str:
    found = compare(target, draft)
    sizes = f"{len(target.pieces)} and {len(draft.pieces)} tokens"
    if not found.different:
        return f"match ({sizes})"
    first = found.different[0]
    example = f"first at id {first}: {target.decode([first])!r} against {draft.decode([first])!r}"
    outcome = "match closely enough" if found.match else "differ, so drafts pass through text"
    return f"{outcome} ({sizes}; {len(found.different)} ids differ, {example})"


def read_graft(path: Path, target: Tokenizer | None = None) -> Graft:
    try:
        with np.load(path) as file:
            graft = Graft(file["written"], file["pieces"])
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise UserError(f"{path} is damaged or gone. Delete its folder, and tune again.") from None
    if target and len(graft.pieces) != len(target.pieces):
        raise UserError(f"{path.parent} was tuned for another target. Use another draft.")
    return graft
