"""The part of a context that both backends share: what is cached, and how to get back to it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from specchat.backends.thread_budget import ThreadBudget
from specchat.decoding.contracts import Feed, Node
from specchat.decoding.images import is_inside_part, next_cut, whole_parts
from specchat.decoding.tokens import Logits, Scores, Tokens, as_tokens, joined, shared_prefix

NO_LOGITS: Logits = np.empty((0, 0), np.float32)
_SHORTEST_PREFILL = 8  # Tokens. A narrower pass is not timed as prefill.
_SPARE_ROOM = 64  # Tokens that a slot yields beyond the need, so that few passes have to ask.

State: TypeAlias = Sequence[NDArray[np.uint8]]
"""A slot's cache as bytes, in as many parts as its backend likes."""


@dataclass(frozen=True)
class Run:
    """Tokens for a backend to append to a slot."""

    slot: int
    start: int
    tokens: Tokens
    rows: int = 0
    rivals: Sequence[Node] = ()
    """Here a rival's depth is its position in the whole sequence."""
    feed: Feed | None = None
    """The feed that this run finishes."""


@dataclass
class _Slot:
    held: Tokens = field(default_factory=as_tokens)
    rivals: Sequence[Node] = ()
    snapshots: dict[str | int, tuple[int, object]] = field(default_factory=dict)
    checkpoints: set[int] = field(default_factory=set)
    """Lengths at which a snapshot is wanted. It is kept under that number."""
    used_at: float = 0


class PrefixCache(ABC):
    """Implements `Context` over a backend's primitives.

    A recurrent state cannot be cut short, so for those models it is saved before each draft
    and at the end of each prompt, and a rollback restores it and reads the difference again.
    Checkpoints are such snapshots within a prompt. A sliding window needs them too.
    A backend that can take back the last `free_rewind` tokens of a pass needs no such snapshot.
    """

    exports = True
    """False where states lie on other machines, and would take longer to fetch than to make."""
    state_format = ""
    """All that decides the bits of an exported state, but for the weights and the model's setup."""
    budget: ThreadBudget | None = None
    """None off the processor, where other programs' load does not matter."""
    shares_cells = False
    """Whether two slots can hold one start between them."""
    sees = False
    """Whether a sequence may have images. A run is then all text, or one part of an image."""
    warming_up, reshape_s = False, 0.0
    least_width = 0
    """A narrower pass reads earlier tokens again, so that a draft's steps all have one width."""

    def __init__(
        self, capacity: int, slots: int, piece: int, recurrent: bool, max_rivals: int = 0
    ) -> None:
        self.capacity, self.total_capacity = capacity, capacity * slots
        """Of one sequence, and of all together. When a pass needs room, the other slots yield."""
        self.prefill_chunk = piece
        self.max_rivals = max_rivals
        self.rewind_s, self.free_rewind = 0.0, 0
        self.exports_whole = recurrent
        """Whether an exported state serves only sequences that begin with all of its tokens."""
        self.recurrent = self.takes_checkpoints = recurrent
        self._prefill_s, self._prefilled = 0.0, 0
        self._slots = [_Slot() for _ in range(slots)]
        self._in_use: Collection[int] = ()
        self._shared = np.zeros((slots, slots), np.int64)  # The first cells that two slots share.

    @abstractmethod
    def _run(self, runs: Sequence[Run]) -> Sequence[Scores]:
        """One pass of the model."""

    @abstractmethod
    def _truncate(self, slot: int, length: int) -> bool:
        """Forget everything after `length` tokens, or refuse. Zero is never refused."""

    def _use_threads(self, count: int) -> None:
        raise NotImplementedError("this context has no budget of threads")

    def _save(self, slot: int) -> object:
        raise NotImplementedError("only a recurrent context takes snapshots")

    def _restore(self, slot: int, length: int, state: object) -> None:
        raise NotImplementedError("only a recurrent context takes snapshots")

    def _promote(self, slot: int, rival: int, position: int) -> None:
        """Truncate to `position` tokens, and append the last pass's rival of that number."""
        raise NotImplementedError("this context offers no rivals")

    def _share(self, source: int, result: int, length: int) -> bool:
        """Give an empty slot the first cells of another, or refuse."""
        raise NotImplementedError("this context shares no cells")

    def _load(self, slot: int, length: int, state: State) -> bool:
        """Put an exported state into an empty slot, or refuse."""
        raise NotImplementedError("this context exports no state")

    def export_state(self, slot: int) -> State:
        raise NotImplementedError("this context exports no state")

    def state_size(self, slot: int) -> int:
        """About how many bytes `export_state` would give."""
        raise NotImplementedError("this context exports no state")

    def import_state(self, tokens: Tokens, state: State, slot: int) -> bool:
        """Make the slot what it was after `tokens`. If that fails, the slot is left empty."""
        self._match(slot, as_tokens())
        self._make_room({slot: len(tokens)})
        if loaded := self._load(slot, len(tokens), state):
            self._slots[slot].held = tokens.copy()
        else:
            self._truncate(slot, 0)
        return loaded

    def take_start(self, tokens: Tokens, sources: Collection[int], result: int) -> None:
        """Give a slot the start of `tokens` that another has read, if that saves time."""
        source = max(sources, key=partial(self.cached, tokens), default=result)
        length = self.cached(tokens, source)
        gain = length - self.cached(tokens, result)
        if gain > 2 * _SHORTEST_PREFILL and self.shares_cells:
            self._match(result, as_tokens())
            if self._share(source, result, length):
                self._slots[result].held = tokens[:length].copy()
                shared = np.minimum(self._shared[source], length)
                shared[[source, result]] = length, 0
                self._shared[result] = self._shared[:, result] = shared
        elif gain > self._length(source) / 2 and self.exports and not self.exports_whole:
            self.import_state(self._slots[source].held, self.export_state(source), result)
            self.cut_back(tokens, result)

    def reusable(self, tokens: Tokens, slot: int) -> int:
        """As `cached`, but only as far as a recurrent state can go back."""
        length, snapshots = self.cached(tokens, slot), self._slots[slot].snapshots.values()
        if not self.recurrent or length == self._length(slot):
            return length
        return max((kept for kept, _ in snapshots if kept <= length), default=0)

    def loss(self, tokens: Tokens, slot: int) -> int:
        """How many tokens no slot would hold any more, if this one went on to `tokens`."""
        return self._length(slot) - max(self.reusable(tokens, slot), int(self._shared[slot].max()))

    def set_checkpoints(self, lengths: Collection[int], slot: int) -> None:
        """Keep a way back to these lengths of the slot's next sequence, and to no earlier ones."""
        own = self._slots[slot]
        for length in own.checkpoints - {*lengths}:
            own.snapshots.pop(length, None)
        own.checkpoints = {*lengths}

    def add_checkpoint(self, length: int, slot: int) -> None:
        self._slots[slot].checkpoints.add(length)

    def cut_back(self, tokens: Tokens, slot: int) -> int:
        """Leave as long a start of `tokens` in the slot as needs no pass. Returns its length."""
        self._match(slot, tokens, read_again=False)
        return self._length(slot)

    @property
    def crowded(self) -> bool:
        """Whether other programs leave a pass fewer threads than it could have."""
        return self.budget is not None and self.budget.threads < self.budget.most

    @property
    def prefill_token_s(self) -> float | None:
        """Seconds that a prompt's token has taken, on average."""
        return self._prefill_s / self._prefilled if self._prefilled else None

    def cached(self, tokens: Tokens, slot: int = 0) -> int:
        held = self._slots[slot].held
        return whole_parts(held, shared_prefix(held, tokens))

    def settle(self, tokens: Tokens, slot: int) -> bool:
        """Whether all of `tokens` has been read. An accepted rival is put in its place first."""
        if not self.recurrent:
            self._match(slot, tokens)
        return self.cached(tokens, slot) == len(tokens)

    @abstractmethod
    def close(self) -> None: ...

    def focus(self, slots: Collection[int]) -> None:
        """Only these slots are in use now. The others keep what they hold, and slow no pass."""
        self._in_use = slots

    def forget(self, slot: int) -> None:
        self._match(slot, as_tokens())
        self._slots[slot] = _Slot()

    def clear(self) -> None:
        for slot in range(len(self._slots)):
            self.forget(slot)

    def score(self, feeds: Sequence[Feed]) -> list[Scores]:
        self.rewind_s = 0.0
        sizes = {f.slot: len(f.tokens) + len(f.draft) + len(f.rivals) for f in feeds}
        if sum(map(self._length, range(len(self._slots)))) + sum(sizes.values()) > self._room:
            for feed in feeds:  # Each frees its cells before any takes more.
                parts = self._shared[feed.slot].max() > self.cached(feed.tokens, feed.slot)
                if parts or (len(feeds) > 1 and self._length(feed.slot) > sizes[feed.slot]):
                    self._match(feed.slot, feed.tokens[:-1], read_again=False)
            self._make_room(sizes)
        for slot in sizes:
            self._slots[slot].used_at = time.monotonic()
        return self._append([self._prepare(feed) for feed in feeds])

    @property
    def _room(self) -> int:
        """An earlier pass's rivals may still have cells."""
        return self.total_capacity - self.max_rivals

    def _make_room(self, sizes: Mapping[int, int]) -> None:
        """Cut other slots short until these fit: idle ones first, and the longest unused."""
        others = [slot for slot in range(len(self._slots)) if slot not in sizes]
        others.sort(key=lambda slot: (slot in self._in_use, self._slots[slot].used_at))
        for number, slot in enumerate(others):
            lengths = sum(sizes.values()) + sum(map(self._length, others))
            if (excess := lengths - np.tril(self._shared).max(axis=1).sum() - self._room) <= 0:
                return
            if len(held := self._slots[slot].held):  # Cells that another needs would stay anyway.
                needed = self._shared[slot, [*sizes, *others[number + 1 :]]].max()
                self.cut_back(held[: max(len(held) - excess - _SPARE_ROOM, needed)], slot)

    def _prepare(self, feed: Feed) -> Run:
        """Bring the slot to where one pass can finish the feed."""
        whole = joined(feed.tokens, feed.draft)
        if len(whole) > self.capacity:
            raise ValueError(f"{len(whole)} tokens do not fit a context of {self.capacity}")
        rows = len(feed.draft) + 1 if feed.rows is None else feed.rows
        unscored = whole[: len(whole) - rows]
        matched = self._match(feed.slot, unscored[: max(len(whole) - self.least_width, 0)])
        if self.takes_checkpoints:
            matched = self._take_checkpoints(feed.slot, unscored, matched)
        if self.recurrent:
            self._take_snapshot(feed, unscored, matched)
        if self.sees and len(cells := np.flatnonzero(unscored < 0)):
            self._read(feed.slot, unscored[: cells[-1] + 1])
        while len(unscored) - self._length(feed.slot) > self.prefill_chunk:
            self._read(feed.slot, unscored[: self._length(feed.slot) + self.prefill_chunk])
        start = self._length(feed.slot)
        rivals = [replace(rival, depth=len(feed.tokens) + rival.depth) for rival in feed.rivals]
        return Run(feed.slot, start, whole[start:], rows, rivals, feed)

    def _match(self, index: int, wanted: Tokens, read_again: bool = True) -> int:
        """Cut the slot back to a prefix of `wanted`. Returns how much of it had been read."""
        slot = self._slots[index]
        rivals, slot.rivals = slot.rivals, ()
        matched = keep = self.cached(wanted, index)
        if keep < len(slot.held):
            self._unshare(index, keep)
        for number, rival in enumerate(rivals if keep < len(wanted) else ()):
            if (rival.depth, rival.token) == (keep, wanted[keep]):
                self._promote(index, number, keep)
                slot.held = wanted[: keep + 1]
                return keep + 1
        slot.held = slot.held[:keep]
        slot.snapshots = {name: kept for name, kept in slot.snapshots.items() if kept[0] <= keep}
        if not self._truncate(index, keep):
            started = time.perf_counter()
            self._unshare(index, 0)
            keep, state = max(slot.snapshots.values(), key=lambda kept: kept[0], default=(0, None))
            slot.held = wanted[:keep]
            if keep:
                self._restore(index, keep, state)
            else:
                self._truncate(index, 0)
            self._read(index, wanted[: matched if read_again else keep])
            self.rewind_s += time.perf_counter() - started
        return matched

    def _unshare(self, slot: int, length: int) -> None:
        self._shared[slot] = self._shared[:, slot] = np.minimum(self._shared[slot], length)

    def _take_checkpoints(self, index: int, unscored: Tokens, matched: int) -> int:
        slot = self._slots[index]
        for length in sorted(slot.checkpoints - slot.snapshots.keys()):
            if (
                length
                and matched <= length <= len(unscored)
                and not is_inside_part(unscored, length)
            ):
                self._read(index, unscored[: (matched := length)])
                slot.snapshots[length] = (length, self._save(index))
        return matched

    def _take_snapshot(self, feed: Feed, unscored: Tokens, matched: int) -> None:
        slot = self._slots[feed.slot]
        if feed.rows is None and matched == len(unscored) and len(feed.draft) <= self.free_rewind:
            return
        settled = unscored[: len(feed.tokens)]
        ends_prompt = not feed.draft and feed.rows != 0 and len(settled) - matched > 1
        if (feed.draft or ends_prompt) and matched <= len(settled) and len(settled):
            self._read(feed.slot, settled)
            name = "prompt" if ends_prompt else "draft"
            slot.snapshots[name] = (len(settled), self._save(feed.slot))

    def _read(self, slot: int, tokens: Tokens) -> None:
        while (start := self._length(slot)) < len(tokens):
            end = next_cut(tokens, start, self.prefill_chunk)
            self._append([Run(slot, start, tokens[start:end])])

    def _append(self, runs: Sequence[Run]) -> list[Scores]:
        busy = [run for run in runs if len(run.tokens)]
        if self.budget:
            self._use_threads(self.budget.before_pass())
        started = time.perf_counter()
        results = iter(self._run(busy) if busy else ())
        if self.budget:
            self.budget.after_pass()
        if (width := sum(len(run.tokens) for run in busy)) >= _SHORTEST_PREFILL:
            self._prefill_s += time.perf_counter() - started
            self._prefilled += width
        for slot in self._slots if busy else ():
            slot.rivals = ()  # Only the last pass's rivals are still in the cache.
        for run in busy:
            slot = self._slots[run.slot]
            slot.held, slot.rivals = joined(slot.held, run.tokens), run.rivals
        return [next(results) if len(run.tokens) else NO_LOGITS for run in runs]

    def _length(self, slot: int) -> int:
        return len(self._slots[slot].held)
