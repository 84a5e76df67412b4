"""Heads that guess a token at each step: MTP, Gemma 4's assistant, and EAGLE-3.

A step takes a token with the hidden state of the position before it. Within a draft that state is
the head's own. Once the target has verified the tokens, they are read again with the target's.
"""

from collections.abc import Sequence
from typing import ClassVar

import llama_cpp as llama
import numpy as np

from specchat.backends.llamacpp.context import LlamaContext
from specchat.backends.llamacpp.heads.base import CHUNK, Entry, LlamaHead
from specchat.decoding.contracts import Ask
from specchat.decoding.tokens import Logits

_ONE_PASS = 3  # Up to this many verified tokens join a step, whose logits for them are wasted.


class MtpHead(LlamaHead):
    """Multi-token prediction: one more layer, trained with the target and often in its file."""

    context_type = llama.LLAMA_CONTEXT_TYPE_MTP
    shift: ClassVar[int] = 1
    """An entry's position, counted from that of its hidden state."""

    def __init__(
        self, model: llama.llama_model_p, target: LlamaContext, taps: Sequence[int]
    ) -> None:
        super().__init__(model, target, taps)
        self._latest: dict[int, tuple[list[int], Logits]] = {}
        """By slot: the guesses that the head has read in this round, and its state after them."""
        self._width = llama.llama_model_n_embd_out(model)
        llama.llama_set_embeddings_nextn(self._handle, True, True)

    def step(self, asks: Sequence[Ask]) -> list[Logits | None]:
        entries: list[Entry] = []
        rows: list[int | None] = []
        for ask in asks:
            entries += (more := self._extend(ask) if ask.path else self._begin(ask))
            rows.append(len(entries) - 1 if more else None)
        if not entries:
            return [None] * len(asks)
        self._run(entries, outputs=True)
        logits, states = self._logits(len(entries)), self._own_states(len(entries), self._width)
        for ask, row in zip(asks, rows, strict=True):
            if row is not None:
                self._latest[ask.slot] = [*ask.path], states[row]
        return [None if row is None else logits[row : row + 1] for row in rows]

    def _begin(self, ask: Ask) -> list[Entry]:
        """Read the verified tokens. The last few are returned, to go with the first step."""
        slot, unread = ask.slot, self._unread(ask.tokens, ask.slot, ask.allowance)
        self._latest.pop(slot, None)
        self._remove(slot, unread.start + self.shift)
        states = self._encoded(self._states.rows(slot, unread.start, unread.stop))
        entries = [
            Entry(slot, at + self.shift, int(ask.tokens[at + 1]), state)
            for at, state in zip(unread, states, strict=True)
        ]
        if unread and unread.start == 0 and self.shift:  # No state comes before the first token.
            entries.insert(0, Entry(slot, 0, int(ask.tokens[0]), np.zeros_like(states[0])))
        return self._read_most(entries)

    def _read_most(self, entries: list[Entry]) -> list[Entry]:
        cut = 0 if len(entries) <= _ONE_PASS else -1
        self._read(entries[:cut])
        return entries[cut:]

    def _extend(self, ask: Ask) -> list[Entry]:
        """Nothing if the head has not stepped along the path, as after guesses from lookup."""
        path, state = self._latest.get(ask.slot, (None, None))
        is_current = np.array_equal(self._readings[ask.slot].tokens, ask.tokens)
        if not is_current or path != [*ask.path[:-1]]:
            return []
        return [Entry(ask.slot, self._position(ask), ask.path[-1], state)]

    def _position(self, ask: Ask) -> int:
        return len(ask.tokens) + len(ask.path) - 2 + self.shift

    def _encoded(self, states: Logits) -> Logits:
        return states


class LayeredMtpHead(MtpHead):
    """Several MTP layers, each trained for one depth, and each with its own keys in every cell."""

    def __init__(
        self, model: llama.llama_model_p, target: LlamaContext, taps: Sequence[int]
    ) -> None:
        super().__init__(model, target, taps)
        self._layers = llama.llama_model_n_layer_nextn(model)
        self._drafted: dict[int, list[Entry]] = {}

    def step(self, asks: Sequence[Ask]) -> list[Logits | None]:
        found: dict[int, Logits | None] = {}
        for depth in {len(ask.path) for ask in asks} & {*range(self._layers)}:
            alike = [ask for ask in asks if len(ask.path) == depth]
            llama.llama_set_nextn_layer_offset(self._handle, depth)
            for ask, row in zip(alike, super().step(alike), strict=True):
                found[ask.slot] = None if row is None else row.copy()
        return [found.get(ask.slot) for ask in asks]

    def _read_most(self, entries: list[Entry]) -> list[Entry]:
        """The first layer comes last, so that it is the one in use for the first step."""
        for layer in reversed(range(self._layers if entries else 0)):
            llama.llama_set_nextn_layer_offset(self._handle, layer)
            self._read(entries if layer else entries[:-1])
            if layer:  # The next layer's entries take the same cells.
                self._remove(entries[0].sequence, entries[0].position)
            self._drafted[entries[0].sequence] = entries[-1:]
        return entries[-1:]

    def _extend(self, ask: Ask) -> list[Entry]:
        """A deeper layer has yet to read the whole draft."""
        if not (latest := super()._extend(ask)):
            return []
        (drafted := self._drafted[ask.slot]).extend(latest)
        self._remove(ask.slot, drafted[0].position)
        return drafted


class Eagle3Head(MtpHead):
    """Its state is the inputs of three of the target's layers, encoded into one row."""

    context_type = llama.LLAMA_CONTEXT_TYPE_DEFAULT
    shift = 0

    def _encoded(self, states: Logits) -> Logits:
        encoded = np.empty((len(states), self._width), np.float32)
        first = llama.llama_memory_seq_pos_max(self._memory, 0) + 1  # Checked, and never used.
        for start in range(0, len(states), CHUNK):
            chunk = states[start : start + CHUNK]
            entries = [Entry(0, first + n, None, state) for n, state in enumerate(chunk)]
            self._run(entries, True, llama.LLAMA_PROCESS_TYPE_ENCODE)
            encoded[start : start + CHUNK] = self._own_states(len(chunk), self._width)
        return encoded


class AssistantHead(MtpHead):
    """Gemma 4's. It attends to the target's KV cache, so it needs only the latest state."""

    spare_cells = 0

    def backlog(self, tokens: object, slot: int) -> int:
        return 1

    def _begin(self, ask: Ask) -> list[Entry]:
        self._latest.pop(ask.slot, None)
        last = self._unread(ask.tokens, ask.slot, allowance=1)
        states = self._states.rows(ask.slot, last.start, last.stop)
        return [Entry(ask.slot, last.stop, int(ask.tokens[-1]), state) for state in states]

    def _position(self, ask: Ask) -> int:
        """Every step stands at the same position."""
        return len(ask.tokens) - 1

    def _remove(self, sequence: int, start: int) -> None:
        """The cells are the target's."""
