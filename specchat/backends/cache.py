"""The part of a context that both backends share: what is cached, and how to get back to it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from specchat.decoding.contracts import Feed
from specchat.decoding.tokens import Logits, Scores, Tokens, as_tokens, joined, shared_prefix

NO_LOGITS: Logits = np.empty((0, 0), np.float32)


@dataclass(frozen=True)
class PlacedRival:
    """A rival at its `position` in the whole sequence."""

    position: int
    token: int
    parent: int | None = None


@dataclass(frozen=True)
class Run:
    """Tokens for a backend to append to a slot."""

    slot: int
    start: int
    tokens: Tokens
    rows: int = 0
    rivals: Sequence[PlacedRival] = ()
    feed: Feed | None = None
    """The feed that this run finishes."""

    def lineages(self) -> list[list[int]]:
        """For each rival, the numbers of those from where it leaves the trunk, down to itself."""
        found: list[list[int]] = []
        for index, rival in enumerate(self.rivals):
            found.append([*([] if rival.parent is None else found[rival.parent]), index])
        return found

    def forks(self) -> list[int]:
        """For each rival, the position at which its branch leaves the trunk."""
        return [self.rivals[lineage[0]].position for lineage in self.lineages()]


@dataclass
class _Slot:
    held: Tokens = field(default_factory=as_tokens)
    rivals: Sequence[PlacedRival] = ()
    snapshots: dict[str, tuple[int, object]] = field(default_factory=dict)


class PrefixCache(ABC):
    """Implements `Context` over a backend's primitives.

    A recurrent state cannot be cut short, so for those models it is saved before each draft
    and at the end of each prompt, and a rollback restores it and reads the difference again.
    A backend that can take back the last `free_rewind` tokens of a pass needs no such snapshot.
    """

    def __init__(
        self, capacity: int, slots: int, prefill_chunk: int, recurrent: bool, max_rivals: int = 0
    ) -> None:
        self.capacity = capacity
        self.prefill_chunk = prefill_chunk
        self.max_rivals = max_rivals
        self.rewind_s, self.free_rewind = 0.0, 0
        self._recurrent = recurrent
        self._slots = [_Slot() for _ in range(slots)]

    @abstractmethod
    def _run(self, runs: Sequence[Run]) -> Sequence[Scores]:
        """One pass of the model."""

    @abstractmethod
    def _truncate(self, slot: int, length: int) -> bool:
        """Forget everything after `length` tokens, or refuse. Zero is never refused."""

    def _save(self, slot: int) -> object:
        raise NotImplementedError("only a recurrent context takes snapshots")

    def _restore(self, slot: int, length: int, state: object) -> None:
        raise NotImplementedError("only a recurrent context takes snapshots")

    def _promote(self, slot: int, rivals: Sequence[int], position: int) -> None:
        """Truncate to `position` tokens, and append the last pass's rivals of these numbers."""
        raise NotImplementedError("this context offers no rivals")

    def cached(self, tokens: Tokens, slot: int = 0) -> int:
        return shared_prefix(self._slots[slot].held, tokens)

    def settle(self, tokens: Tokens, slot: int) -> bool:
        """Whether all of `tokens` has been read. An accepted branch is put in its place first."""
        if not self._recurrent:
            self._match(slot, tokens)
        return self.cached(tokens, slot) == len(tokens)

    def focus(self, slots: Collection[int]) -> None:  # noqa: B027 - Most slots cost nothing idle.
        pass

    def clear(self) -> None:
        for slot in range(len(self._slots)):
            self._match(slot, as_tokens())

    def score(self, feeds: Sequence[Feed]) -> list[Scores]:
        self.rewind_s = 0.0
        return self._append([self._prepare(feed) for feed in feeds])

    def _prepare(self, feed: Feed) -> Run:
        """Bring the slot to where one pass can finish the feed."""
        whole = joined(feed.tokens, feed.draft)
        if len(whole) > self.capacity:
            raise ValueError(f"{len(whole)} tokens do not fit a context of {self.capacity}")
        rows = len(feed.draft) + 1 if feed.rows is None else feed.rows
        unscored = whole[: len(whole) - rows]
        matched = self._match(feed.slot, unscored)
        if self._recurrent:
            self._checkpoint(feed, unscored, matched)
        while len(unscored) - self._length(feed.slot) > self.prefill_chunk:
            self._read(feed.slot, unscored[: self._length(feed.slot) + self.prefill_chunk])
        start = self._length(feed.slot)
        rivals = [PlacedRival(len(feed.tokens) + r.depth, r.token, r.parent) for r in feed.rivals]
        return Run(feed.slot, start, whole[start:], rows, rivals, feed)

    def _match(self, index: int, wanted: Tokens) -> int:
        """Cut the slot back to a prefix of `wanted`. Returns how much of it had been read."""
        slot = self._slots[index]
        rivals, slot.rivals = slot.rivals, ()
        matched = keep = shared_prefix(slot.held, wanted)
        path: list[int] = []
        for at in range(keep, min(len(wanted), keep + len(rivals))):
            rival = PlacedRival(at, int(wanted[at]), path[-1] if path else None)
            if rival not in rivals:
                break
            path.append(rivals.index(rival))
        if path:
            self._promote(index, path, keep)
            slot.held = wanted[: keep + len(path)]
            return len(slot.held)
        slot.held = slot.held[:keep]
        slot.snapshots = {name: kept for name, kept in slot.snapshots.items() if kept[0] <= keep}
        if not self._truncate(index, keep):
            started = time.perf_counter()
            slot.held = as_tokens()
            keep, state = max(slot.snapshots.values(), key=lambda kept: kept[0], default=(0, None))
            if keep:
                self._restore(index, keep, state)
            else:
                self._truncate(index, 0)
            slot.held = wanted[:keep]
            self._read(index, wanted[:matched])
            self.rewind_s += time.perf_counter() - started
        return matched

    def _checkpoint(self, feed: Feed, unscored: Tokens, matched: int) -> None:
        if feed.rows is None and matched == len(unscored) and len(feed.draft) <= self.free_rewind:
            return
        settled = unscored[: len(feed.tokens)]
        ends_prompt = not feed.draft and feed.rows != 0 and len(settled) - matched > 1
        if (feed.draft or ends_prompt) and matched <= len(settled) and len(settled):
            self._read(feed.slot, settled)
            name = "prompt" if ends_prompt else "draft"
            self._slots[feed.slot].snapshots[name] = (len(settled), self._save(feed.slot))

    def _read(self, slot: int, tokens: Tokens) -> None:
        for start in range(self._length(slot), len(tokens), self.prefill_chunk):
            self._append([Run(slot, start, tokens[start : start + self.prefill_chunk])])

    def _append(self, runs: Sequence[Run]) -> list[Scores]:
        busy = [run for run in runs if len(run.tokens)]
        results = iter(self._run(busy) if busy else ())
        for slot in self._slots if busy else ():
            slot.rivals = ()  # Only the last pass's rivals are still in the cache.
        for run in busy:
            slot = self._slots[run.slot]
            slot.held, slot.rivals = joined(slot.held, run.tokens), run.rivals
        return [next(results) if len(run.tokens) else NO_LOGITS for run in runs]

    def _length(self, slot: int) -> int:
        return len(self._slots[slot].held)
