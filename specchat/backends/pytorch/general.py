"""A context for any architecture, on transformers' own cache."""

import copy
import inspect
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers.cache_utils import (
    DynamicCache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
)

from specchat.backends.cache import NO_LOGITS, PrefixCache, Run, State
from specchat.backends.pytorch import states
from specchat.backends.pytorch.devices import (
    out_of_memory_as_error,
    prefill_chunk_for,
    steady_attention,
)
from specchat.decoding.tokens import Logits, as_tokens

_LONG_CHUNK = 1024


class GeneralContext(PrefixCache):
    """Each slot has a cache of its own, and takes a forward call of its own."""

    state_format = f"general, {states.VERSIONS}"

    def __init__(self, module: Any, vocabulary: int, capacity: int, slots: int) -> None:
        self._module, self._vocabulary = module, vocabulary
        accepted = inspect.signature(module.forward).parameters
        self._cache_argument = next(
            (name for name in ("cache", "cache_params") if name in accepted), "past_key_values"
        )
        self._trims_logits = "logits_to_keep" in accepted
        self._takes_positions = "position_ids" in accepted
        self._caches = [self._new_cache() for _ in range(slots)]
        self._lengths = [0] * slots
        recurrent = any(type(layer) is not DynamicLayer for layer in self._caches[0].layers)
        super().__init__(capacity, slots, prefill_chunk_for(module.device), recurrent)
        self._stepwise = recurrent and self._forgets_in_wide_passes()
        if self._stepwise:  # Only a sequence's first pass can be wide, so make the most of it.
            self.prefill_chunk = _LONG_CHUNK

    def export_state(self, slot: int) -> State:
        return states.as_state(self._layers(slot))

    def state_size(self, slot: int) -> int:
        return states.size_of(self._layers(slot))

    def close(self) -> None:
        self._caches.clear()

    def _use_threads(self, count: int) -> None:
        torch.set_num_threads(count)

    def _run(self, runs: Sequence[Run]) -> list[Logits]:
        return [self._step(r) if self._stepwise and r.start else self._forward(r) for r in runs]

    def _step(self, run: Run) -> Logits:
        rows = [
            self._forward(Run(run.slot, run.start + n, run.tokens[n : n + 1], rows=1))
            for n in range(len(run.tokens))
        ]
        return np.concatenate(rows[-run.rows :]) if run.rows else NO_LOGITS

    def _forgets_in_wide_passes(self) -> bool:
        """Some recurrent layers, such as Mamba's, use their saved state only for a lone token."""
        tokens, found = as_tokens(range(1, 9)), []
        for read, start in ((self._forward, 0), (self._forward, 6), (self._step, 6)):
            if start:
                self._forward(Run(0, 0, tokens[:start]))
            found.append(read(Run(0, start, tokens[start:], rows=2)))
            self._truncate(0, 0)
        whole, wide, stepped = found
        rounding = np.abs(stepped - whole).max() + 1e-5 * np.abs(whole).max()
        return bool(np.abs(wide - whole).max() > 3 * rounding)

    def _forward(self, run: Run) -> Logits:
        device = self._module.device
        arguments: dict[str, Any] = {
            self._cache_argument: self._caches[run.slot],
            "use_cache": True,
        }
        if self._trims_logits:
            arguments["logits_to_keep"] = max(run.rows, 1)
        if self._takes_positions:
            arguments["position_ids"] = (
                torch.arange(len(run.tokens), device=device)[None] + run.start
            )
        self._lengths[run.slot] = -1  # If the pass fails, only some layers will have been written.
        with out_of_memory_as_error(), steady_attention(), torch.inference_mode():
            ids = torch.tensor(run.tokens[None], dtype=torch.long, device=device)
            logits = self._module(ids, **arguments).logits
        self._lengths[run.slot] = run.start + len(run.tokens)
        if not run.rows:
            return NO_LOGITS
        rows: Logits = logits[0, -run.rows :, : self._vocabulary].float().cpu().numpy()
        return rows

    def _truncate(self, slot: int, length: int) -> bool:
        surplus = self._lengths[slot] - length
        if not length:
            self._caches[slot] = self._new_cache()
        elif surplus < 0 or (surplus and self.recurrent):
            return False
        elif surplus:
            self._caches[slot].crop(-surplus)
        self._lengths[slot] = length
        return True

    def _load(self, slot: int, length: int, state: State) -> bool:
        try:
            with torch.inference_mode():
                stored = states.from_state(state)
        except pickle.UnpicklingError:  # This architecture keeps objects of its own there.
            return False
        for layer, attributes in zip(self._layers(slot), stored, strict=True):
            layer.update(attributes)
        self._lengths[slot] = length
        return True

    def _layers(self, slot: int) -> list[dict[str, Any]]:
        return [vars(layer) for layer in self._caches[slot].layers]

    def _save(self, slot: int) -> object:
        return _copy(self._caches[slot])

    def _restore(self, slot: int, length: int, state: object) -> None:
        self._caches[slot], self._lengths[slot] = _copy(state), length

    def _new_cache(self) -> Any:
        cache = DynamicCache(config=self._module.config)
        # The mask applies the window, so a full layer gives the same logits, and can be cropped.
        cache.layers = [
            DynamicLayer() if type(layer) is DynamicSlidingWindowLayer else layer
            for layer in cache.layers
        ]
        return cache


def _copy(cache: Any) -> Any:
    """Keys and values are replaced and never written to, so a copy can share them."""
    shared = [getattr(layer, name, None) for layer in cache.layers for name in ("keys", "values")]
    with torch.inference_mode():
        return copy.deepcopy(cache, {id(tensor): tensor for tensor in shared if tensor is not None})
