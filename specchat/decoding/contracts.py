"""The seams between the engine, the backends and the drafters."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from specchat.decoding.limits import MAX_DRAFT
from specchat.decoding.sampling import Sampler
from specchat.decoding.tokens import Logits, Scores, Tokens
from specchat.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Rival:
    """A guess off the trunk, `Feed.draft`. Together they make a tree of any shape."""

    depth: int
    token: int
    parent: int | None = None
    """The earlier rival that it follows. With None, it follows `draft[:depth]`."""


@dataclass(frozen=True)
class Feed:
    """One sequence's part in a pass."""

    tokens: Tokens
    """The whole sequence so far."""
    draft: Sequence[int] = ()
    rivals: Sequence[Rival] = ()
    slot: int = 0
    rows: int | None = None
    """Logits come back for the last `rows` positions; by default, the last token and the draft."""
    sampler: Sampler | None = None
    """If given, a context may sample where the logits are, and return rankings in their place."""

    def path_to(self, rival: Rival) -> list[int]:
        """The guesses from the end of `tokens` to `rival`, which is the last of them."""
        if rival.parent is None:
            return [*self.draft[: rival.depth], rival.token]
        return [*self.path_to(self.rivals[rival.parent]), rival.token]


class Context(Protocol):
    """A model's KV cache, with a slot for each sequence. No caller ever rolls it back.

    One that rolls short drafts back at no cost says how long, in an attribute `free_rewind`.
    One that gives up threads to other programs says when, in `crowded`.
    """

    capacity: int
    """Tokens that one slot holds."""
    prefill_chunk: int
    """Tokens of a prompt to read in one pass."""
    max_rivals: int
    """How many rivals a pass can score, all for one feed."""
    rewind_s: float
    """Time that the latest `score` spent on getting back to an earlier state."""

    def cached(self, tokens: Tokens, slot: int = 0) -> int:
        """How many of the first `tokens` need no reading."""

    def score(self, feeds: Sequence[Feed]) -> list[Scores]:
        """Read what is new in each feed, in one pass where that fits.

        Each result has the feed's `rows`, then a row for each rival, and is valid until the
        next call.
        """

    def focus(self, slots: Collection[int]) -> None:
        """Only these slots are in use now. The others keep what they hold, and slow no pass."""

    def clear(self) -> None:
        """Forget every sequence, so that a measurement starts cold."""

    def close(self) -> None: ...


class Model(Protocol):
    """Weights and tokenizer, loaded once."""

    tokenizer: Tokenizer
    max_context: int
    layers: int
    weight_bytes: int
    setup: str
    """The backend, number type, device and threads, in a few words."""

    def open(self, capacity: int, slots: int = 1) -> Context: ...

    def shallow(self, layers: int) -> "Model":
        """This model's first layers under its own output head."""

    def retire(self) -> None:
        """No pass will follow, so the weights may go. Its contexts can still export states."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Guess:
    token: int
    drafter: str
    evidence: str
    """What the drafter knew, such as a match's length. Acceptance is learned for each value."""
    prior: float
    """The chance of acceptance to assume until `evidence` has a record."""


@dataclass(frozen=True)
class Ask:
    """A request for guesses at what follows `tokens` and then `path`."""

    tokens: Tokens
    path: Sequence[int]
    sampler: Sampler
    slot: int = 0
    reference: Sequence[int] = ()
    """Text that the reply is expected to resemble."""
    limit: int = MAX_DRAFT
    allowance: int = 1 << 30
    """A drafter that is further behind than this starts again from the latest tokens."""
    branches: Sequence[Sequence[int]] = ()
    """Other paths to extend in the same step. Only a lone ask has any."""


@dataclass(frozen=True)
class Proposal:
    chain: Sequence[Guess] = ()
    rivals: Sequence[Guess] = ()
    """Other candidates for the chain's first position."""
    branches: Sequence["Proposal"] = ()
    """For the ask's branches, in order, as far as the drafter could follow them."""


class Head(Protocol):
    """A network that guesses from the hidden states of one target's context."""

    block: int
    """The most tokens that one step guesses."""

    def backlog(self, tokens: Tokens, slot: int) -> int: ...

    def step(self, asks: Sequence[Ask]) -> list[list[Logits | None]]:
        """For each ask's path and then its branches: a row for each guess, or None."""

    def focus(self, slots: Collection[int]) -> None: ...

    def clear(self) -> None: ...

    def close(self) -> None: ...


class Drafter(Protocol):
    """One that costs time may also have these attributes.

    `block` is how many guesses a step can give, and `window` how many tokens it must have read.
    """

    name: str
    weight: float
    """Its size beside the target's, or 0 if its guesses are free."""

    def backlog(self, ask: Ask) -> int:
        """How many tokens it must read to answer, whatever its allowance."""

    def propose(self, asks: Sequence[Ask]) -> list[Proposal]:
        """Take one step for each ask. The pacer asks again while that pays."""
