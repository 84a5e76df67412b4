"""Keeps what a pair has read of long prompts on disk, so that another process need not read it."""

import logging
from collections.abc import Callable, Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from specchat.backends.cache import State
from specchat.decoding.tokens import Tokens, as_tokens, shared_prefix
from specchat.runtime import machine
from specchat.runtime.prefill import Prefiller
from specchat.storage import prompts
from specchat.storage.prompts import Description, Entry

_log = logging.getLogger(__name__)
# Each of these many bytes raises the time that a state must save, by `least_s`.
_BYTES_TO_STORE, _BYTES_TO_RESTORE = 64e6, 256e6
_QUESTION = 64  # Tokens at a prompt's end that the next prompt is not expected to share.


@dataclass(frozen=True)
class _Expected:
    """What later prompts are likely to begin with."""

    tokens: Tokens
    spare: int = 0
    """How many of the last tokens to leave out of a state that cannot be cut back."""
    owner: str = ""


class PromptCache:
    """The caller holds the pair's models for itself during each call."""

    def __init__(
        self, prefillers: Callable[[], Sequence[Prefiller]], limit: float, least_s: float
    ) -> None:
        """`limit` is in bytes. A state is stored if it saves `least_s`, and more if it is large."""
        self._models, self._limit, self._least_s = prefillers, limit, least_s
        self.saving = True
        """Whether `store` stores anything."""
        self._expected: dict[int, _Expected] = {}
        self._writer = ThreadPoolExecutor(1)
        prompts.trim(limit)  # It may be lower than when they were stored.

    @property
    def has_news(self) -> bool:
        return self.saving and bool(self._expected)

    def restore(self, prompt: Sequence[int], slot: int = 0) -> None:
        """Give each model its longest stored start of `prompt`. The prompt is stored later."""
        tokens, spare = as_tokens(prompt), _QUESTION
        for model in self._prefillers():
            sequence = model.sequence(tokens, slot)
            found = self._sharing(model, sequence)
            if model.drafter:
                model.context.set_checkpoints((), slot)
            self._restore(model, sequence, slot, found)
            if model.context.exports_whole:
                # A stored state that went too far shows where such prompts really part.
                parting = max((n for n, entry in found if n < len(entry.tokens)), default=0)
                if not model.drafter and parting > len(tokens) // 2:
                    spare = max(len(tokens) - parting, spare)
                model.context.add_checkpoint(
                    max(len(sequence) - model.start(slot) - spare, 0), slot
                )
        self._expected[slot] = _Expected(tokens, spare)

    def expect(self, tokens: Tokens, slot: int) -> None:
        """Have `store` take these tokens in place of the slot's last prompt."""
        self._expected[slot] = _Expected(tokens.copy())

    def store_conversation(self, tokens: Sequence[int], owner: str, slot: int = 0) -> None:
        """Store as `store` does, whatever `saving` says, in entries that go with `owner`."""
        for model in self._prefillers():
            self._store(model, _Expected(as_tokens(tokens), owner=owner), slot)

    def store(self, slots: Container[int] | None = None) -> None:
        """Store what is worth it. The slots are cut back to that, and a thread does the writing."""
        expected, self._expected = self._expected, {}
        for slot, wanted in expected.items() if self.saving else ():
            for model in self._prefillers() if slots is None or slot in slots else ():
                self._store(model, wanted, slot)

    def close(self) -> None:
        """Wait for the writing."""
        self._writer.shutdown()

    def _prefillers(self) -> list[Prefiller]:
        return [model for model in self._models() if model.context.exports]

    def _restore(
        self, model: Prefiller, sequence: Tokens, slot: int, found: list[tuple[int, Entry]]
    ) -> None:
        context = model.context
        cached = context.cached(sequence[model.start(slot) :], slot)
        for shared, entry in self._usable(model, found):
            saved_s = (shared - cached) * entry.about.token_s
            if saved_s <= self._least_s * entry.size / _BYTES_TO_RESTORE:
                continue
            if (state := entry.state()) and context.import_state(entry.tokens, state, slot):
                if model.drafter:
                    model.drafter.windows.starts[slot] = entry.about.start
                _log.info("%s has %d tokens from the prompt cache", model.name, shared)
                return

    def _store(self, model: Prefiller, wanted: _Expected, slot: int) -> None:
        context, start = model.context, model.start(slot)
        sequence = model.sequence(wanted.tokens, slot)
        if context.exports_whole:
            sequence = sequence[: max(len(sequence) - wanted.spare, 0)]
        found, token_s = self._sharing(model, sequence), context.prefill_token_s
        stored = max((shared for shared, _ in self._usable(model, found)), default=0)

        def is_worth(length: int, size: int) -> bool:
            saved_s = (length - stored) * (token_s or 0)
            return saved_s > self._least_s * (1 + size / _BYTES_TO_STORE)

        if not (token_s and is_worth(context.cached(sequence[start:], slot), 0)):
            return
        tokens = sequence[start:][: context.cut_back(sequence[start:], slot)].copy()
        size = context.state_size(slot)
        if is_worth(len(tokens), size) and size < min(self._limit, machine.free_memory() / 3):
            outdated = [
                entry
                for shared, entry in found
                if entry.about.owner == wanted.owner
                and (wanted.owner or (shared == len(entry.tokens) and not context.exports_whole))
            ]
            about = Description(model.name, start, token_s, wanted.owner)
            state = context.export_state(slot)
            self._writer.submit(self._write, model.key, about, tokens, state, outdated)

    def _write(
        self, key: str, about: Description, tokens: Tokens, state: State, outdated: Sequence[Entry]
    ) -> None:
        if prompts.write(key, about, tokens, state, self._limit, outdated):
            _log.info("%s has put %d tokens in the prompt cache", about.model, len(tokens))

    @staticmethod
    def _sharing(model: Prefiller, sequence: Tokens) -> list[tuple[int, Entry]]:
        """The model's entries, each with the number of tokens that it shares with `sequence`."""
        return [
            (shared_prefix(entry.tokens, sequence[entry.about.start :]), entry)
            for entry in prompts.entries(model.key)
        ]

    @staticmethod
    def _usable(model: Prefiller, found: list[tuple[int, Entry]]) -> list[tuple[int, Entry]]:
        """The best comes first."""
        usable = [
            (shared, entry)
            for shared, entry in found
            if len(entry.tokens) <= model.context.capacity
            and (shared == len(entry.tokens) or not model.context.exports_whole)
        ]
        return sorted(usable, key=lambda pair: (-pair[0], pair[1].size))
