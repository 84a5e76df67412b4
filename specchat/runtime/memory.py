"""Fits a pair into the memory that is free."""

from dataclasses import dataclass
from itertools import accumulate

from specchat.decoding.limits import pool_size
from specchat.errors import UserError
from specchat.models.registry import Registry
from specchat.models.store import estimated_size
from specchat.reporting import size_text
from specchat.runtime.footprints import Footprint
from specchat.settings.defaults import DEFAULT_CONTEXT

DRAFT_CONTEXT = 4096
WORKING_MEMORY = 200_000_000  # Left free beyond the estimates, for Python and for their error.
_COMFORTABLE_CONTEXT = 2048  # Below this, context is worth more than a draft model.
_SMALLEST_CONTEXT = 512
_AGENT_CONTEXT, _LONGEST_CONTEXT = 32_768, 262_144
_SPLIT_CONTEXT = 4096  # For a model that does not fit the GPU, where more would cost layers.


@dataclass(frozen=True)
class Fit:
    context: int
    with_draft: bool
    notice: str | None = None
    gpu_layers: int | None = None


def fit(
    target: Footprint,
    draft: Footprint | None,
    free: int,
    context: int | None,
    slots: int = 1,
    usual: int = DEFAULT_CONTEXT,
) -> Fit | None:
    """Shrink the `usual` context, then do without the draft. None if the target cannot fit."""
    wanted = context or min(usual, target.max_context)

    def largest(beside: Footprint | None, floor: int) -> int | None:
        size = wanted
        while True:
            needs = target.needs(size, slots) + _draft_needs(beside, size, slots)
            if needs + WORKING_MEMORY <= free:
                return size
            if context or (size := size // 2) < floor:
                return None

    size = largest(draft, _COMFORTABLE_CONTEXT) if draft else None
    with_draft = size is not None
    size = size or largest(None, _SMALLEST_CONTEXT)
    if size is None:
        return None
    losses = [f"the context is {size} tokens, not {wanted}"] if size < wanted else []
    losses += ["the draft model is left out"] if draft and not with_draft else []
    notice = (
        f"Only {size_text(free)} of memory is free, so {' and '.join(losses)}." if losses else None
    )
    return Fit(size, with_draft, notice)


def is_ample(
    target: Footprint, draft: Footprint | None, free: int, context: int | None, slots: int
) -> bool:
    """Whether the pair fits with nothing given up."""
    found = fit(target, draft, free, context, slots)
    return found is not None and found.notice is None


def fit_layers(
    target: Footprint,
    draft: Footprint | None,
    free_on_gpu: int,
    free: int,
    context: int | None,
    slots: int = 1,
    layers: int | None = None,
    place: str = "GPU",
    usual: int = DEFAULT_CONTEXT,
) -> Fit | None:
    """Put as many layers on the GPU as fit beside the draft, and the rest in the host's memory.

    `layers` overrides that. None if the rest does not fit.
    """
    whole = None if layers is not None else fit(target, draft, free_on_gpu, context, slots, usual)
    size = context or min(target.max_context, _SPLIT_CONTEXT)
    if whole and whole.context >= min(size, _COMFORTABLE_CONTEXT):
        return whole
    if layers is not None and layers >= len(target.layers):
        size = context or min(target.max_context, DEFAULT_CONTEXT)
    room = free_on_gpu - WORKING_MEMORY - target.working
    beside = _draft_needs(draft, size, slots)
    with_draft = beside < room / 2 or layers is not None
    room -= beside * with_draft
    totals = [
        0,
        *accumulate(fixed + pool_size(size, slots) * each for fixed, each in target.layers),
    ]
    count = max(sum(total <= room for total in totals) - 1, 0) if layers is None else layers
    if target.needs(size, slots) - totals[min(count, len(target.layers))] > free:
        return whole
    without = " and no draft" if draft and not with_draft else ""
    notice = (
        f"{count} of {len(target.layers)} layers fit in {size_text(free_on_gpu)} of {place} "
        f"memory, with {size} tokens of context{without}. "
        "The rest run on this machine's processor."
    )
    return Fit(size, with_draft, notice if layers is None else None, count)


def long_context(target: Footprint, free: int, slots: int) -> int:
    """The model's own context, or as much past an agent's need as takes half of the free memory."""
    size = min(target.max_context, _LONGEST_CONTEXT)
    while size > _AGENT_CONTEXT and target.cache(size, slots) > (free - target.weights) / 2:
        size = max(size // 2, _AGENT_CONTEXT)
    return size


def _draft_needs(draft: Footprint | None, context: int, slots: int) -> int:
    return draft.needs(min(context, DRAFT_CONTEXT), slots) if draft else 0


def roughly_fits(file_size: float, free: int) -> bool:
    """For a model whose cache is not known yet."""
    return 1.2 * file_size + WORKING_MEMORY < free


def too_large(
    name: str, target: Footprint, free: int, context: int | None, registry: Registry
) -> UserError:
    needs = target.needs(context or _SMALLEST_CONTEXT) + WORKING_MEMORY
    room = free - target.needs(0) - WORKING_MEMORY
    if context and target.per_token and room > target.per_token * _SMALLEST_CONTEXT:
        fix = f"--ctx-size {room // target.per_token // 256 * 256} would fit"
    else:
        sizes = {
            pair: size
            for pair, entry in registry.pairs.items()
            if entry.target in registry.models
            and (size := estimated_size(registry.models[entry.target]))
        }
        fitting = [pair for pair, size in sizes.items() if roughly_fits(size, free)]
        most = size_text(max(free - WORKING_MEMORY - target.per_token * _SMALLEST_CONTEXT, 0))
        fix = (
            f"-m {max(fitting, key=sizes.__getitem__)} would fit, as would"
            if fitting
            else "Free some, or use"
        )
        fix += f" a model file under {most}"
    return UserError(
        f"{name} needs {size_text(needs)} of memory, and {size_text(free)} is free. {fix}."
    )
