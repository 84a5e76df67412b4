"""Keeps what a pair has read of long prompts on disk, so that another process need not read it."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from specchat import machine
from specchat.decoding.tokens import Tokens, shared_prefix
from specchat.loading.pair import Drafting, Pair
from specchat.loading.prefill import Prefiller
from specchat.runtime.work_queue import WorkQueue
from specchat.settings.options import Settings
from specchat.storage import prompts
from specchat.storage.prompts import Description, Entry

_log = logging.getLogger(__name__)
# Each of these many bytes raises the time that a state must save, by --prompt-cache-after.
_BYTES_TO_STORE, _BYTES_TO_RESTORE = 64e6, 256e6
_QUESTION = 64  # Tokens at a prompt's end that the next prompt is not expected to share.

_Found: TypeAlias = list[tuple[int, Entry]]


@dataclass(frozen=True)
class Expected:
    """What later prompts are likely to begin with."""

    tokens: Tokens
    settings: Settings
    """With the cache's limit, and the time that a state must save."""
    user: object = None
    """Whose leaving has it stored."""
    spare: int = 0
    """How many of the last tokens to leave out of a state that cannot be cut back."""
    owner: str = ""
    """The conversation that its entries go with."""


class PromptCache:
    """It is called between passes."""

    def __init__(self, pair: Pair) -> None:
        self.expected: dict[int, Expected] = {}
        """By slot: what is still to be stored."""
        self._pair, self._writer = pair, WorkQueue()

    def restore(self, tokens: Tokens, slot: int, drafting: Drafting, least_s: float) -> int:
        """Give each model its longest stored start of `tokens`. Returns their `spare`."""
        spare = _QUESTION
        for model in self._prefillers(drafting):
            sequence = model.sequence(tokens, slot)
            found = self._sharing(model, sequence)
            if model.drafter:
                model.context.set_checkpoints((), slot)
            self._restore(model, sequence, slot, found, least_s)
            if model.context.exports_whole:
                # A stored state that went too far shows where such prompts really part.
                parting = max((n for n, entry in found if n < len(entry.tokens)), default=0)
                if not model.drafter and parting > len(tokens) // 2:
                    spare = max(len(tokens) - parting, spare)
                length = max(len(sequence) - model.start(slot) - spare, 0)
                model.context.add_checkpoint(length, slot)
        return spare

    def store(self, slots: Iterable[int]) -> None:
        """Store what is worth it. The slots are cut back to that, and a thread does the writing."""
        for slot in slots:
            if wanted := self.expected.pop(slot, None):
                for model in self._prefillers():
                    self._store(model, wanted, slot)

    def wait(self) -> None:
        """For the writing."""
        self._writer.submit(int).result()

    def _prefillers(self, drafting: Drafting | None = None) -> list[Prefiller]:
        return [model for model in self._pair.prefillers(drafting) if model.context.exports]

    def _restore(
        self, model: Prefiller, sequence: Tokens, slot: int, found: _Found, least_s: float
    ) -> None:
        context = model.context
        cached = context.cached(sequence[model.start(slot) :], slot)
        for shared, entry in self._usable(model, found):
            saved_s = (shared - cached) * entry.about.token_s
            if saved_s <= least_s * entry.size / _BYTES_TO_RESTORE:
                continue
            if (state := entry.state()) and context.import_state(entry.tokens, state, slot):
                if model.drafter:
                    model.drafter.windows.starts[slot] = entry.about.start
                _log.info("%s has %d tokens from the prompt cache", model.name, shared)
                return

    def _store(self, model: Prefiller, wanted: Expected, slot: int) -> None:
        context, start = model.context, model.start(slot)
        sequence = model.sequence(wanted.tokens, slot)
        if context.exports_whole:
            sequence = sequence[: max(len(sequence) - wanted.spare, 0)]
        found, token_s = self._sharing(model, sequence), context.prefill_token_s
        stored = max((shared for shared, _ in self._usable(model, found)), default=0)

        def is_worth(length: int, size: int) -> bool:
            saved_s = (length - stored) * (token_s or 0)
            return saved_s > wanted.settings.prompt_cache_after * (1 + size / _BYTES_TO_STORE)

        if not (token_s and is_worth(context.cached(sequence[start:], slot), 0)):
            return
        tokens = sequence[start:][: context.cut_back(sequence[start:], slot)].copy()
        size, limit = context.state_size(slot), wanted.settings.prompt_cache_size * 1e9
        if is_worth(len(tokens), size) and size < min(limit, machine.free_memory() / 3):
            outdated = [
                entry
                for shared, entry in found
                if entry.about.owner == wanted.owner
                and (wanted.owner or (shared == len(entry.tokens) and not context.exports_whole))
            ]
            about = Description(model.name, start, token_s, wanted.owner)
            state = context.export_state(slot)
            self._writer.submit(
                partial(prompts.write, model.key, about, tokens, state, limit, outdated)
            )
            _log.info("%s puts %d tokens in the prompt cache", model.name, len(tokens))

    @staticmethod
    def _sharing(model: Prefiller, sequence: Tokens) -> _Found:
        """The model's entries, each with the number of tokens that it shares with `sequence`."""
        return [
            (shared_prefix(entry.tokens, sequence[entry.about.start :]), entry)
            for entry in prompts.entries(model.key)
        ]

    @staticmethod
    def _usable(model: Prefiller, found: _Found) -> _Found:
        """The best comes first."""
        usable = [
            (shared, entry)
            for shared, entry in found
            if len(entry.tokens) <= model.context.capacity
            and (shared == len(entry.tokens) or not model.context.exports_whole)
        ]
        return sorted(usable, key=lambda pair: (-pair[0], pair[1].size))
