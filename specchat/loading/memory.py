"""Fits a pair into the memory that is free."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, zip_longest

from specchat import machine
from specchat.errors import UserError
from specchat.loading.footprints import Footprint
from specchat.models.registry import Registry
from specchat.models.store import estimated_size
from specchat.reporting import size_text
from specchat.settings.defaults import DEFAULT_CONTEXT

DRAFT_CONTEXT = 4096
WORKING_MEMORY = 200_000_000  # Left free beyond the estimates, for Python and for their error.
GPU_MARGIN = 1 << 30  # As llama.cpp leaves, for the driver, its libraries and the screen.
_COMFORTABLE_CONTEXT = 2048  # Below this, context is worth more than a draft model.
_ROUGH_SHARE = 1.2  # The memory for a model, beside the size of its file.
SMALLEST_CONTEXT = 512
AGENT_CONTEXT, _LONGEST_CONTEXT = 32_768, 262_144
SPLIT_CONTEXT = 4096  # For a model that does not fit the GPU, where more would cost layers.


@dataclass(frozen=True)
class Fit:
    context: int
    with_draft: bool
    notice: str | None = None
    gpu_layers: int | None = None
    cpu_experts: int = 0
    mapped: bool = False
    slots: int | None = None
    """If they are fewer than were asked for."""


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
    size = size or largest(None, SMALLEST_CONTEXT)
    if size is None:
        return None
    losses = [f"the context is {size} tokens, not {wanted}"] if size < wanted else []
    losses += ["the draft model is left out"] if draft and not with_draft else []
    notice = (
        f"Only {size_text(free)} of memory is free, so {' and '.join(losses)}." if losses else None
    )
    return Fit(size, with_draft, notice)


def fit_mapped(
    target: Footprint,
    draft: Footprint | None,
    free: int,
    context: int | None,
    slots: int = 1,
    least: int = SPLIT_CONTEXT,
) -> Fit | None:
    """A mixture that is too large, if all but its experts fit. A token reads few of those."""
    if not target.experts:
        return None
    dense = replace(target, weights=target.weights - sum(target.experts))
    if not (found := fit(dense, draft, free, context, slots, least)):
        return None
    notice = f"{_mapping(target, free)} {found.notice or ''}".strip()
    return replace(found, notice=notice, mapped=True)


def _mapping(target: Footprint, free: int) -> str:
    return (
        f"The model has {size_text(target.weights)}, and {size_text(free)} of memory is free. "
        "Its experts are read from the file as they are needed, so the disk limits its speed."
    )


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
    least: int = SPLIT_CONTEXT,
) -> Fit | None:
    """Put as many layers on the GPU as fit beside the draft, and the rest in the host's memory.

    A mixture gives up experts before it gives up layers. `layers` overrides all that.
    The context is then the `least` that is of use. None if the rest does not fit.
    """
    there = target.on_gpu()
    whole = None if layers is not None else fit(there, draft, free_on_gpu, context, slots, usual)
    size = context or min(target.max_context, least)
    enough = least if least > SPLIT_CONTEXT else _COMFORTABLE_CONTEXT
    if whole and whole.context >= min(size, enough):
        return whole
    if layers is not None and layers >= len(target.layers):
        size = context or min(target.max_context, max(least, DEFAULT_CONTEXT))
    room = free_on_gpu - WORKING_MEMORY - there.working
    beside = _draft_needs(draft, size, slots)
    with_draft = beside < room / 2 or layers is not None
    room -= beside * with_draft
    experts = target.experts if place == "GPU" and layers is None else ()
    both = zip_longest(target.layer_costs(size, slots), experts, fillvalue=0)
    costs = [cost - own for cost, own in both]
    count = _how_many(costs, room) if layers is None else layers
    taken, cpu_experts = sum(costs[:count]), 0
    if experts and count:
        with_experts = _how_many(experts, room - taken) if count == len(costs) else 1
        taken, cpu_experts = taken + sum(experts[:with_experts]), len(experts) - with_experts
    if (left := target.needs(size, slots) - taken) - sum(target.experts) > free:
        return whole
    notices = []
    if layers is None:
        rest = f"The experts of {cpu_experts} layers" if cpu_experts else "The rest"
        rest += ", and the other layers," if cpu_experts and count < len(costs) else ""
        notices.append(
            f"{count} of {len(target.layers)} layers fit in {size_text(free_on_gpu)} of {place} "
            f"memory, with {size} tokens of context"
            f"{' and no draft' if draft and not with_draft else ''}. "
            f"{rest} run on this machine's processor."
        )
        if whole and whole.context >= _COMFORTABLE_CONTEXT:
            notices.append(f"With --ctx-size {whole.context}, all would fit, and be faster.")
    if mapped := left > free:
        notices.append(_mapping(target, free))
    return Fit(size, with_draft, " ".join(notices) or None, count, cpu_experts, mapped)


def within_margin(free_on_gpu: int | None) -> int | None:
    """What a model may take. On a Mac, that is part of the machine's own memory."""
    if free_on_gpu is None:
        return None
    if sys.platform == "darwin":
        return min(free_on_gpu, machine.free_memory())
    return max(free_on_gpu - GPU_MARGIN + WORKING_MEMORY, 0)


def _how_many(sizes: Sequence[int], room: int) -> int:
    return sum(total <= room for total in accumulate(sizes))


def long_context(target: Footprint, free: int, slots: int) -> int:
    """The model's own context, or as much past an agent's need as takes half of the free memory."""
    size = min(target.max_context, _LONGEST_CONTEXT)
    while size > AGENT_CONTEXT and target.cache(size, slots) > (free - target.weights) / 2:
        size = max(size // 2, AGENT_CONTEXT)
    return size


def _draft_needs(draft: Footprint | None, context: int, slots: int) -> int:
    return draft.needs(min(context, DRAFT_CONTEXT), slots) if draft else 0


def roughly_fits(file_size: float, free: int) -> bool:
    """For a model whose cache is not known yet."""
    return _ROUGH_SHARE * file_size + WORKING_MEMORY < free


def too_large(
    name: str, needs: int, free: int, context: int | None, registry: Registry
) -> UserError:
    """`context` is a smaller one that would fit."""
    if context:
        fix = f"--ctx-size {context} would fit"
    else:
        sizes = {
            pair: size
            for pair, entry in registry.pairs.items()
            if entry.target in registry.models
            and (size := estimated_size(registry.models[entry.target]))
        }
        fitting = [pair for pair, size in sizes.items() if roughly_fits(size, free)]
        most = size_text(max(free - WORKING_MEMORY, 0) / _ROUGH_SHARE)
        fix = (
            f"-m {max(fitting, key=sizes.__getitem__)} would fit, as would"
            if fitting
            else "Free some, or use"
        )
        fix += f" a model file under {most}"
    return UserError(
        f"{name} needs {size_text(needs)} of memory, and {size_text(free)} is free. {fix}."
    )
