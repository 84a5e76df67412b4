"""Heads that guess a token at each step: MTP, Gemma 4's assistant, and EAGLE-3.

A step takes a token with the hidden state of the position before it. Within a draft that state is
the head's own. Once the target has verified the tokens, they are read again with the target's.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import llama_cpp as llama
import numpy as np

from specchat.backends.llamacpp.context import LlamaContext
from specchat.backends.llamacpp.heads.base import CHUNK, Entry, LlamaHead
from specchat.decoding.contracts import Ask
from specchat.decoding.tokens import Logits

Path = tuple[int, ...]
_ONE_PASS = 3  # Up to this many verified tokens join a step, whose logits for them are wasted.


@dataclass
class _Tree:
    """One round's steps so far."""

    states: dict[Path, Logits] = field(default_factory=dict)
    """The head's state after each path of guesses."""
    tips: dict[int, Path] = field(default_factory=dict)
    """The path that each llama.cpp sequence holds."""


class MtpHead(LlamaHead):
    """Multi-token prediction: one more layer, trained with the target and often in its file."""

    context_type = llama.LLAMA_CONTEXT_TYPE_MTP
    shift: ClassVar[int] = 1
    """An entry's position, counted from that of its hidden state."""

    def __init__(
        self, model: llama.llama_model_p, target: LlamaContext, taps: Sequence[int]
    ) -> None:
        super().__init__(model, target, taps)
        self._trees: dict[int, _Tree] = defaultdict(_Tree)
        self._width = llama.llama_model_n_embd_out(model)
        llama.llama_set_embeddings_nextn(self._handle, True, True)

    def step(self, asks: Sequence[Ask]) -> list[list[Logits | None]]:
        entries: list[Entry] = []
        rows: dict[tuple[int, Path], int] = {}
        paths = [[tuple(path) for path in (ask.path, *ask.branches)] for ask in asks]
        for ask, own in zip(asks, paths, strict=True):
            for path in own:
                if more := (self._extend(ask, path) if path else self._begin(ask)):
                    entries += more
                    rows[ask.slot, path] = len(entries) - 1
        found = {}
        if entries:
            self._run(entries, outputs=True)
            logits, states = self._logits(len(entries)), self._own_states(len(entries))
            for (slot, path), row in rows.items():
                self._trees[slot].states[path] = states[row]
                found[slot, path] = logits[row : row + 1]
        return [[found.get((a.slot, p)) for p in own] for a, own in zip(asks, paths, strict=True)]

    def _begin(self, ask: Ask) -> list[Entry]:
        """Read the verified tokens. The last few are returned, to go with the first step."""
        slot, unread = ask.slot, self._unread(ask.tokens, ask.slot, ask.allowance)
        for branch in self._trees[slot].tips.keys() - {slot}:  # Or they would keep old cells.
            self._remove(branch, 0)
        self._trees[slot] = _Tree(tips={slot: ()})
        self._remove(slot, unread.start + self.shift)
        states = self._encoded(self._states.rows(slot, unread.start, unread.stop))
        entries = [
            Entry(slot, at + self.shift, int(ask.tokens[at + 1]), state)
            for at, state in zip(unread, states, strict=True)
        ]
        if unread and unread.start == 0 and self.shift:  # No state comes before the first token.
            entries.insert(0, Entry(slot, 0, int(ask.tokens[0]), np.zeros_like(states[0])))
        cut = 0 if len(entries) <= _ONE_PASS else -1
        self._read(entries[:cut])
        return entries[cut:]

    def _extend(self, ask: Ask, path: Path) -> list[Entry]:
        """Nothing if the head has not stepped along `path`, as after guesses from lookup."""
        tree, before = self._trees[ask.slot], path[:-1]
        if before not in tree.states or not self._is_current(ask):
            return []
        position = len(ask.tokens) + len(before) - 1 + self.shift
        sequence = self._sequence_for(tree, before, position)
        if sequence is None:
            return []
        tree.tips[sequence] = path
        return [Entry(sequence, position, path[-1], tree.states[before])]

    def _sequence_for(self, tree: _Tree, path: Path, end: int) -> int | None:
        """One whose cells end with `path`. A new branch shares another's cells up to there."""
        holders = {n: tip for n, tip in tree.tips.items() if tip[: len(path)] == path}
        if ready := [n for n, tip in holders.items() if tip == path]:
            return ready[0]
        spare = next((n for n in self._target.shadows if n not in tree.tips), None)
        if spare is not None:
            self._remove(spare, 0)
            llama.llama_memory_seq_cp(self._memory, min(holders), spare, 0, end)
        return spare

    def _is_current(self, ask: Ask) -> bool:
        return np.array_equal(self._readings[ask.slot].tokens, ask.tokens)

    def _encoded(self, states: Logits) -> Logits:
        return states

    def _own_states(self, count: int) -> Logits:
        data = llama.llama_get_embeddings_nextn(self._handle)
        return np.ctypeslib.as_array(data, (count, self._width)).copy()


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
            encoded[start : start + CHUNK] = self._own_states(len(chunk))
        return encoded


class AssistantHead(MtpHead):
    """Gemma 4's. It attends to the target's KV cache, so it needs only the latest state."""

    spare_cells = 0

    def backlog(self, tokens: object, slot: int) -> int:
        return 1

    def _begin(self, ask: Ask) -> list[Entry]:
        self._trees[ask.slot] = _Tree()
        last = self._unread(ask.tokens, ask.slot, allowance=1)
        states = self._states.rows(ask.slot, last.start, last.stop)
        return [Entry(ask.slot, last.stop, int(ask.tokens[-1]), state) for state in states]

    def _extend(self, ask: Ask, path: Path) -> list[Entry]:
        """Every step stands at the same position."""
        state = self._trees[ask.slot].states.get(path[:-1])
        if state is None or path != tuple(ask.path) or not self._is_current(ask):
            return []
        return [Entry(ask.slot, len(ask.tokens) - 1, path[-1], state)]

    def _remove(self, sequence: int, start: int) -> None:
        """The cells are the target's."""
