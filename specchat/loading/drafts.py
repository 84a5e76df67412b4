"""Opens a draft beside its loaded target: a model, a head, or the target's first layers."""

import contextlib
from dataclasses import dataclass

from specchat.backends.cache import PrefixCache
from specchat.backends.model import Model
from specchat.decoding.contracts import Context, Drafter, Head
from specchat.drafters.foreign import ForeignDrafter
from specchat.drafters.grafted import GraftedDrafter
from specchat.drafters.head import HeadDrafter
from specchat.drafters.model import ModelDrafter
from specchat.loading import memory
from specchat.loading.heads import open_head
from specchat.loading.prefill import Prefiller, prefiller_for
from specchat.loading.vocabularies import compare, read_graft
from specchat.loading.weights import Weights
from specchat.settings.options import LoadSettings


@dataclass(frozen=True)
class LoadedDraft:
    model: Model
    """For a head in the target's file, this is the target."""
    context: PrefixCache | Head
    drafter: Drafter
    closing: contextlib.ExitStack
    prefiller: Prefiller | None = None
    """None for a head."""


def open_draft(
    weights: Weights, model: Model, of: Weights, target: Model, beside: Context, room: LoadSettings
) -> LoadedDraft:
    """`of`, `target` and `beside` are the target's. The draft's model is closed if this fails."""
    with contextlib.ExitStack() as closing:
        if model is not target:
            closing.callback(model.close)
        if weights.name == "mtp" or weights.head_kind:
            head, weight = open_head(weights, model, of, target, beside)
            closing.callback(head.close)
            return LoadedDraft(
                model, head, HeadDrafter(weights.name, head, weight), closing.pop_all()
            )
        capacity = min(beside.capacity, model.max_context, memory.DRAFT_CONTEXT)
        context = model.open(capacity, room.slots, room.total_capacity(capacity))
        closing.callback(context.close)
        drafter = _drafter(weights, model, context, target)
        prefiller = prefiller_for(weights, model, context, drafter)
        return LoadedDraft(model, context, drafter, closing.pop_all(), prefiller)


def _drafter(
    weights: Weights, model: Model, context: PrefixCache, target: Model
) -> ModelDrafter | ForeignDrafter:
    """The one that joins the two vocabularies."""
    name = f"shallow:{model.layers}" if weights.is_part else weights.name
    own = name, context, model.weight_bytes / target.weight_bytes
    if weights.graft and not weights.is_part:
        return GraftedDrafter(*own, read_graft(weights.graft, target.tokenizer))
    if (found := compare(target.tokenizer, model.tokenizer)).match:
        return ModelDrafter(*own, found.shared)
    return ForeignDrafter(*own, model.tokenizer, target.tokenizer)
