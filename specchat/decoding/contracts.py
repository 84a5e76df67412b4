"""The seams between the engine, the backends and the drafters."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from specchat.decoding.limits import MAX_DRAFT
from specchat.decoding.sampling import Sampler
from specchat.decoding.tokens import Logits, Scores, Tokens


@dataclass(frozen=True)
class Guess:
    token: int
    drafter: str
    evidence: str
    """What the drafter knew, such as a match's length. Acceptance is learned for each value."""
    prior: float
    """The chance of acceptance to assume until `evidence` has a record."""


@dataclass(frozen=True, eq=False)
class Node:
    """A guess at its place in a draft: after the first `depth` guesses of the draft's chain."""

    guess: Guess
    depth: int
    chance: float
    reach: float
    """The chance that this guess is accepted along with all before it."""

    @property
    def token(self) -> int:
        return self.guess.token


@dataclass(frozen=True)
class Feed:
    """One sequence's part in a pass."""

    tokens: Tokens
    """The whole sequence so far."""
    draft: Sequence[int] = ()
    rivals: Sequence[Node] = ()
    """Second choices. Each stands in the place of `draft[depth]`, and nothing follows it."""
    slot: int = 0
    rows: int | None = None
    """Logits come back for the last `rows` positions; by default, the last token and the draft."""
    sampler: Sampler | None = None
    """If given, a context may sample where the logits are, and return rankings in their place."""


class Context(Protocol):
    """A model's KV cache, with a slot for each sequence. No caller ever rolls it back."""

    capacity: int
    """The longest sequence, in tokens."""
    prefill_chunk: int
    """Tokens of a prompt to read in one pass."""
    max_rivals: int
    """How many rivals a pass can score, all for one feed."""
    free_rewind: int
    """How many drafted tokens a recurrent model takes back at no cost."""
    rewind_s: float
    """Time that the latest `score` spent on getting back to an earlier state."""
    reshape_s: float
    """About what it costs to change from passes of one width to another."""
    warming_up: bool
    """Whether the latest pass had one-off costs, so that its time says nothing of later ones."""

    @property
    def crowded(self) -> bool:
        """Whether other programs leave a pass fewer threads than it could have."""

    def cached(self, tokens: Tokens, slot: int = 0) -> int:
        """How many of the first `tokens` need no reading."""

    def score(self, feeds: Sequence[Feed]) -> list[Scores]:
        """Read what is new in each feed, in one pass where that fits.

        Each result has the feed's `rows`, then a row for each rival, and is valid until the
        next call.
        """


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
    sources: Sequence[int] = ()
    """Further text that the reply may copy from."""
    recalled: bytes = b""
    """The user's earlier replies, as in the request."""
    with_images: Tokens | None = None
    """The target's own sequence, if `tokens` is that without its images."""


@dataclass(frozen=True)
class Proposal:
    chain: Sequence[Guess] = ()
    rivals: Sequence[Guess] = ()
    """Other candidates for the chain's first position."""
    warming_up: bool = False
    """Whether it had one-off costs, so that its time says nothing of later steps."""


class DraftContext(Context, Protocol):
    total_capacity: int
    """Tokens of all slots together."""

    def forget(self, slot: int) -> None:
        """Keep nothing of the slot's sequence."""


class Head(Protocol):
    """A network that guesses from the hidden states of one target's context."""

    block: int
    """The most tokens that one step guesses."""

    def backlog(self, tokens: Tokens, slot: int) -> int: ...

    def step(self, asks: Sequence[Ask]) -> list[Logits | None]:
        """For each ask: a row for each guess, or None if the head cannot follow its path."""

    def focus(self, slots: Collection[int]) -> None: ...

    def forget(self, slot: int) -> None: ...

    def close(self) -> None: ...


class Drafter(Protocol):
    name: str
    weight: float
    """Its size beside the target's, or 0 if its guesses are free."""

    def backlog(self, ask: Ask) -> int:
        """How many tokens it must read to answer, whatever its allowance."""

    def propose(self, asks: Sequence[Ask]) -> list[Proposal]:
        """Take one step for each ask. The pacer asks again while that pays."""

    def forget(self, slot: int) -> None:
        """Keep nothing of what it was asked for this slot."""


@runtime_checkable
class StateDrafter(Drafter, Protocol):
    """A drafter that reads the target's hidden states, and so has other costs than a model."""

    block: int
    """The most guesses that one step gives."""
    window: int
    """How many tokens it must have read before it can guess."""
