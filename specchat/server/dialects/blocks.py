"""What Anthropic's Messages and OpenAI's Responses share: a reply as a list of blocks."""

import secrets
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from specchat.decoding.events import Round
from specchat.server.dialects.exchange import Chunk, Exchange
from specchat.server.models import ServedModel
from specchat.tasks.task import Task


@dataclass
class Block:
    kind: str
    """A delta's: "thinking", "answer" or "call"."""
    index: int
    name: str = ""
    text: str = ""
    """For a call, its arguments."""
    is_cut: bool = False
    id: str = field(default_factory=lambda: secrets.token_hex(12))


class BlockExchange(Exchange):
    def __init__(self, llm: ServedModel, tasks: Sequence[Task], stream: bool | None) -> None:
        super().__init__(llm, tasks, stream)
        self._id, self._blocks = secrets.token_hex(12), list[Block]()

    def whole(self) -> Chunk:
        for round_ in self.tally.rounds:
            self.chunks(0, round_)
        return self._record()

    def chunks(self, index: int, round_: Round) -> list[Chunk | str]:
        blocks, events = self._blocks, []
        for delta in (delta for delta in round_.deltas if delta.kind != "tag"):
            goes_on = (
                blocks and delta.kind != "call" and delta.kind in ("arguments", blocks[-1].kind)
            )
            if not goes_on:
                events += self._closed(blocks[-1]) if blocks else []
                blocks.append(Block(delta.kind, len(blocks), delta.text * (delta.kind == "call")))
                events += self._opened(blocks[-1])
            if delta.kind != "call":
                blocks[-1].text += delta.text
                events += self._added(blocks[-1], delta.text)
        if round_.finish_reason:
            for last in blocks[-1:]:
                last.is_cut = round_.finish_reason == "length"
            events += [*(self._closed(blocks[-1]) if blocks else []), *self._ended()]
        return [*events]

    @abstractmethod
    def _opened(self, block: Block) -> list[Chunk]: ...

    @abstractmethod
    def _added(self, block: Block, text: str) -> list[Chunk]: ...

    @abstractmethod
    def _closed(self, block: Block) -> list[Chunk]: ...

    @abstractmethod
    def _ended(self) -> list[Chunk]: ...

    @abstractmethod
    def _record(self) -> Chunk:
        """The whole reply."""
