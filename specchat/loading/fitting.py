"""Decides where a pair's weights go, and with how much context, before any of them loads."""

import logging
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from specchat import machine
from specchat.errors import UserError
from specchat.loading import memory
from specchat.loading.footprints import Footprint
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
    beside = draft if draft and is_here and not draft.is_part else None

    def sizes(slots: int) -> tuple[Footprint, Footprint | None]:
        return target.footprint(slots), beside.footprint(slots) if beside else None

    make_room(lambda: not memory.is_ample(*sizes(slots), target.free_memory(), context, slots))
    apart, here = target.free_apart(), machine.free_memory()
    if apart and sys.platform == "darwin" and not settings.rpc:  # The two are one memory there.
        here -= apart
    free = here if apart is None else apart
    usual, least = DEFAULT_CONTEXT, memory.SPLIT_CONTEXT
    if settings.long_context:
        held = footprint.on_gpu() if apart and footprint.layers else footprint
        usual, least = memory.long_context(held, free, slots), memory.AGENT_CONTEXT
    place = "the workers'" if settings.rpc else "GPU"
    spreads = apart is not None and bool(footprint.layers)

    def fit_with(context: int | None, slots: int = slots) -> memory.Fit | None:
        own, other = sizes(slots)
        if spreads:
            how = settings.gpu_layers, place, usual, least
            return memory.fit_layers(own, other, free, here, context, slots, *how)
        fit = memory.fit(own, other, free, context, slots, usual)
        return fit or memory.fit_mapped(own, other, free, context, slots, least)

    fit = fit_with(context)
    if settings.long_context and not context:
        fit = _with_fewer_slots(partial(fit_with, None), slots, min(usual, least)) or fit
    if fit is None:
        needed = footprint.needs(context or memory.SMALLEST_CONTEXT, slots) + memory.WORKING_MEMORY
        smaller = reversed(range(memory.SMALLEST_CONTEXT, context or 0, 256))
        room = free + here * spreads
        raise memory.too_large(name, needed, room, next(filter(fit_with, smaller), None), registry)
    needs = size_text(footprint.needs(fit.context))
    _log.info("%s of memory is free, and the target needs about %s", size_text(free), needs)
    return fit if beside else replace(fit, with_draft=True)


def _with_fewer_slots(
    fit_with: Callable[[int], memory.Fit | None], slots: int, context: int
) -> memory.Fit | None:
    """A server gives up slots, if it then keeps all its layers and this context."""
    for fewer in (slots, *(number for number in (2, 1) if number < slots)):
        fit = fit_with(fewer)
        if fit and fit.context >= context and fit.gpu_layers is None and not fit.mapped:
            notice = (
                f"To fit {fit.context} tokens, {fewer} of the {slots} slots are opened. "
                "A smaller --ctx-size would keep all."
            )
            told = f"{fit.notice or ''} {notice}".strip()
            return fit if fewer == slots else replace(fit, slots=fewer, notice=told)
    return None
