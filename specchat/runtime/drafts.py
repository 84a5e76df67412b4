"""Opens a draft model, or the target's first layers, beside a loaded target."""

from dataclasses import dataclass
from pathlib import Path

from specchat.decoding.contracts import Context, Drafter, Head, Model
from specchat.runtime import memory
from specchat.runtime.prefill import Prefiller, prefiller_for
from specchat.runtime.vocabularies import drafter_for, read_graft
from specchat.settings.options import LoadSettings
from specchat.storage.tuned import GRAFT


@dataclass(frozen=True)
class LoadedDraft:
    model: Model
    """For a head in the target's file, this is the target."""
    context: Context | Head
    drafter: Drafter
    prefiller: Prefiller | None = None
    """None for a head."""
    path: Path | None = None


def open_draft(model: Model, capacity: int, settings: LoadSettings) -> tuple[Model, Context]:
    """The model is closed if that fails."""
    capacity = min(capacity, model.max_context, memory.DRAFT_CONTEXT)
    try:
        return model, model.open(capacity, settings.slots, settings.total_capacity(capacity))
    except BaseException:
        model.close()
        raise


def paired(name: str, path: Path, target: Model, model: Model, context: Context) -> LoadedDraft:
    """The model and its context are closed if that fails."""
    weight = model.weight_bytes / target.weight_bytes
    try:
        is_tuned = path.with_name(GRAFT).exists()
        graft = read_graft(path.with_name(GRAFT), target.tokenizer) if is_tuned else None
        drafter = drafter_for(name, context, weight, target.tokenizer, model.tokenizer, graft)
        prefiller = prefiller_for(name, path, model, context, drafter)
    except BaseException:
        close(model, context)
        raise
    return LoadedDraft(model, context, drafter, prefiller, path)


def close(model: Model, context: Context) -> None:
    context.close()
    model.close()
