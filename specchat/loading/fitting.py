"""Decides where a pair's weights go, and with how much context, before any of them loads."""

import logging
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from specchat import machine
from specchat.errors import UserError
from specchat.loading import memory
from specchat.loading.weights import Weights
from specchat.models.registry import Registry
from specchat.reporting import size_text
from specchat.settings.defaults import DEFAULT_CONTEXT
from specchat.settings.options import LoadSettings

_log = logging.getLogger(__name__)

MakeRoom: TypeAlias = Callable[[Callable[[], bool]], None]
"""Frees other models, if it likes. Its argument tells whether memory is still short."""


def fit_pair(
    name: str,
    target: Weights,
    draft: Weights | None,
    settings: LoadSettings,
    registry: Registry,
    make_room: MakeRoom,
) -> memory.Fit:
    """`make_room` is called once the files are checked, and before free memory is measured."""
    context, slots = settings.ctx_size, 1 if settings.shares_context else settings.slots
    footprint = target.footprint(slots)
    if (context or 0) > footprint.max_context:
        raise UserError(
            f"{name} was trained on {footprint.max_context} tokens at most. "
            "Lower --ctx-size to that."
        )
    is_here = draft and draft.placement.device == target.placement.device and not settings.rpc
    beside = draft.footprint(slots) if draft and is_here and not draft.is_part else None
    make_room(lambda: not memory.is_ample(footprint, beside, target.free_memory(), context, slots))
    apart, here = target.free_apart(), machine.free_memory()
    if apart is not None and not settings.rpc:
        if sys.platform == "darwin":  # The GPU's memory is the machine's own.
            apart = min(apart, here)
            here -= apart
        else:
            apart = max(apart - memory.GPU_MARGIN + memory.WORKING_MEMORY, 0)
    free = here if apart is None else apart
    usual = (
        memory.long_context(footprint, free, slots) if settings.long_context else DEFAULT_CONTEXT
    )
    place = "the workers'" if settings.rpc else "GPU"
    spreads = apart is not None and bool(footprint.layers)

    def fit_with(context: int | None) -> memory.Fit | None:
        if spreads:
            how = settings.gpu_layers, place, usual
            return memory.fit_layers(footprint, beside, free, here, context, slots, *how)
        fit = memory.fit(footprint, beside, free, context, slots, usual)
        return fit or memory.fit_mapped(footprint, beside, free, context, slots)

    if (fit := fit_with(context)) is None:
        least = footprint.needs(context or memory.SMALLEST_CONTEXT, slots) + memory.WORKING_MEMORY
        smaller = reversed(range(memory.SMALLEST_CONTEXT, context or 0, 256))
        room = free + here * spreads
        raise memory.too_large(name, least, room, next(filter(fit_with, smaller), None), registry)
    needs = size_text(footprint.needs(fit.context))
    _log.info("%s of memory is free, and the target needs about %s", size_text(free), needs)
    return fit if beside else replace(fit, with_draft=True)
