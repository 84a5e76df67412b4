"""Settles what a run of tuning works with, and refuses one that cannot work, before it starts."""

from dataclasses import dataclass, replace
from pathlib import Path

from specchat import machine
from specchat.errors import UnsupportedModelError, UsageError, UserError, missing_extra
from specchat.loading.plan import obtain_target, store_for
from specchat.loading.weights import Weights
from specchat.models.backend import has_pytorch
from specchat.models.drafts import traits_of
from specchat.models.names import lasting, names_weights, resolve
from specchat.models.registry import Registry, load_registry
from specchat.models.store import Store
from specchat.models.weights import folder as folders
from specchat.models.weights.convert import check_convertible
from specchat.reporting import Reporter, size_text
from specchat.settings.options import LoadSettings
from specchat.storage.tuned import Tuned, read_tuned

_CONTEXT = 1024  # Tokens, for a prompt and its reply.
_SLOTS = (32, 16, 8, 4)
# Bytes for each weight while it learns: with its gradient, two moments and a working copy; and in
# the buffers of a step, which grow little beyond the smallest draft's.
_LEARNING, _BUFFERS, _MOST_BUFFERS = 24, 34, 4.6e9


@dataclass(frozen=True)
class Setup:
    settings: LoadSettings
    """For the target alone, with as many slots as there is memory for."""
    tuned: Tuned
    untuned: str
    """The draft to beat: what `auto` stands for with no tuning."""
    base: str
    base_folder: Path


def set_up(settings: LoadSettings, reporter: Reporter) -> Setup:
    if not has_pytorch():
        raise missing_extra("Tuning", "torch")
    registry = load_registry()
    choice, store = obtain_target(settings, reporter), store_for(settings, reporter)
    target, untuned = choice.target, next(iter(choice.candidates()), "lookup")
    vocabulary, tuned = traits_of(target.path).vocabulary, read_tuned(target.name)
    if untuned == "mtp" or ((draft := choice.named(untuned, store)) and draft.head_kind):
        raise UserError(
            f"{target.name} has a head that was trained to draft for it, so there is nothing to "
            "gain. `specchat bench` shows what it does."
        )
    asked = None if settings.draft == "auto" else lasting(settings.draft)
    base = asked or (tuned.base if tuned else _usual_base(untuned, registry))
    tuned = tuned or Tuned(target.name, vocabulary, base)
    if (tuned.base, tuned.vocabulary) != (base, vocabulary):
        raise UserError(
            f"{target.name} has a draft that was tuned from {tuned.base}, or for another model of "
            f"that name. To start again, run: specchat models rm {settings.model} --tuned"
        )
    folder = _folder_of(base, registry, store)
    context = min(_CONTEXT, target.footprint().max_context)
    slots = _slots_for(target, context, sum(tensor.count for tensor in folders.tensors(folder)))
    settings = replace(settings, draft="none", ctx_size=context, slots=slots)
    return Setup(settings, tuned, "lookup" if untuned == "none" else untuned, base, folder)


def _usual_base(untuned: str, registry: Registry) -> str:
    return untuned if _can_learn(untuned, registry) else registry.general_drafts[0]


def _can_learn(name: str, registry: Registry) -> bool:
    source = names_weights(name) and resolve(name, registry)
    return bool(source and (source.path.is_dir() if source.path else source.safetensors))


def _folder_of(base: str, registry: Registry, store: Store) -> Path:
    if not _can_learn(base, registry):
        raise UsageError(f"{base} has no safetensors to learn with. Leave out --draft.")
    folder = store.obtain_folder(resolve(base, registry))
    try:
        check_convertible(folder)
    except UnsupportedModelError as error:
        raise UserError(f"{base} cannot be tuned: {error}. Name another with --draft.") from None
    return folder


def _slots_for(target: Weights, context: int, draft_weights: int) -> int:
    learning = draft_weights * _LEARNING + min(draft_weights * _BUFFERS, _MOST_BUFFERS)
    free = target.free_apart() or machine.free_memory()
    for slots in _SLOTS:
        if (needed := target.footprint(slots).needs(context, slots) + learning) <= free:
            return slots
    raise UserError(
        f"Tuning needs about {size_text(needed)} of memory, and {size_text(free)} is free. "
        "Close other programs, or run `specchat stop`."
    )
