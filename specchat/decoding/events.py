"""What goes into the engine, and what comes out. A command reads these without NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, TypeAlias

from specchat.decoding.stopping import Parser, StopRule
from specchat.text.grammar import Grammar
from specchat.text.messages import Delta

FinishReason: TypeAlias = Literal["stop", "length"]
FORCED = "grammar"
"""The drafter of tokens that a constraint leaves no choice about."""
_SMALLEST = 1e-9


@dataclass(frozen=True)
class Sampling:
    """Applied in this order: penalties and bias, temperature, top-k, top-p, min-p."""

    temp: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repeat_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    """These two count the reply's own tokens, as OpenAI's do."""
    bias: tuple[tuple[int, float], ...] = ()
    """Tokens, and what is added to their logits."""

    def __post_init__(self) -> None:
        """Values too small for float32's arithmetic become the limits that they tend to."""
        if self.temp < _SMALLEST:
            object.__setattr__(self, "temp", 0.0)
        for name in ("top_p", "repeat_penalty"):
            object.__setattr__(self, name, max(getattr(self, name), _SMALLEST))


@dataclass(frozen=True)
class Outline:
    """What is known of a reply before its first token, as plain data."""

    prompt: Sequence[int]
    sampling: Sampling = field(default_factory=Sampling)
    seed: int = 0
    max_tokens: int | None = None
    is_shaped: bool = field(default=False, kw_only=True)
    """Whether a grammar holds all of its answer, and not only its calls."""
    notices: Sequence[str] = field(default=(), kw_only=True)
    """What the model could not be shown, in sentences for the user."""


@dataclass(frozen=True)
class Request(Outline):
    stop: Sequence[str] = ()
    ends: Sequence[int] = ()
    """Tokens that end the reply, beside the model's own."""
    rules: Sequence[Callable[[], StopRule]] = ()
    """Makers of further stop rules, so that a request can run more than once."""
    heal: bytes = b""
    """Text taken off the prompt's end. The reply must begin with it, and does not show it."""
    reference: Sequence[int] = ()
    """Text that the reply is expected to resemble, for lookup to draft from."""
    grammar: Grammar | None = None
    """What the reply must follow. It rules out `heal`."""
    spelled: Sequence[str] = ()
    """Control tokens whose names the parser gets to see. Others have no text."""
    logprobs: int | None = None
    """If set, rounds carry log-probabilities, with this many of the likeliest tokens."""
    parser: Callable[[], Parser] | None = None
    """Without one, all of the text is the answer."""
    forced: Sequence[int] = ()
    """The reply's first tokens, which are not drawn."""
    sources: Sequence[int] = ()
    """Text beside the prompt that the reply may copy from, for lookup."""
    checkpoints: Sequence[int] = ()
    """Lengths of the prompt at which the next one may part from it."""
    pictures: Sequence[object] = ()
    """What the prompt's ids below zero stand for. The backend finds them while this holds them."""
    is_code: bool = False
    """Whether it completes a file."""
    recalled: bytes = b""
    """The user's earlier replies, with a zero byte between them, for lookup."""

    @property
    def outline(self) -> Outline:
        plain = self.prompt, self.sampling, self.seed, self.max_tokens
        return Outline(*plain, is_shaped=self.is_shaped, notices=self.notices)


class Status(Enum):
    """What the pacer is doing, in words for the panel."""

    READING = "reading the prompt"
    FITTING = "looking for what fits the code below"
    PLAIN = "not drafting"
    FIXED = "drafting a fixed length"
    MEASURING = "timing a plain pass"
    DRAFTING = "drafting"
    COPYING = "copying from earlier text"
    FORCED = "drafting what the reply's shape forces"
    UNSURE = "not drafting: no guess is likely enough"
    RESTING = "not drafting: the draft model was not saving time"
    BEHIND = "not drafting: catching up would cost more than it saves"


@dataclass(frozen=True)
class Started:
    """A request has got its slot."""

    cached: int
    """Tokens of the prompt that need no reading."""


@dataclass(frozen=True)
class Reading:
    """Progress through a prompt that takes more than one pass."""

    done: int
    total: int


@dataclass(frozen=True)
class Span:
    text: str
    drafter: str | None
    """None for the target's own token."""
    deltas: Sequence[Delta] = ()

    @classmethod
    def of(cls, text: str) -> "Span":
        """Text of the answer that no token stands for."""
        return cls(text, None, (Delta("answer", text),))


@dataclass(frozen=True)
class Logprobs:
    """The model's own log-probabilities at one position, before penalty, mask and temperature."""

    token: int
    logprob: float
    top: tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class Round:
    tokens: tuple[int, ...]
    spans: tuple[Span, ...]
    guesses: tuple[tuple[str, int, bool], ...]
    """For each drafted token: its drafter, its position in the draft, and if it was accepted."""
    status: Status
    draft_s: float
    score_s: float
    verify_s: float
    elapsed_s: float
    """Since the request began, by the wall clock."""
    plain_s: float | None = None
    """The pacer's present estimate of a pass with no draft."""
    finish_reason: FinishReason | None = None
    logprobs: tuple[Logprobs, ...] = ()
    """For each of `tokens`, if the request asks for them."""
    stop_string: str | None = None
    """The one that has ended the reply."""

    @property
    def text(self) -> str:
        return "".join(span.text for span in self.spans)

    @property
    def deltas(self) -> list[Delta]:
        return [delta for span in self.spans for delta in span.deltas]

    @property
    def drafted(self) -> int:
        return len(self.guesses)

    @property
    def accepted(self) -> int:
        return sum(accepted for _, _, accepted in self.guesses)

    @property
    def tried(self) -> list[tuple[str, int, bool]]:
        """The guesses whose turn came: one for each place, up to the first rejection.

        A second choice counts only where it was right, in the place of the first.
        """
        first = {guess[1]: guess for guess in reversed(self.guesses)}
        right, tried = {guess[1]: guess for guess in self.guesses if guess[2]}, []
        for place in range(len(self.spans)):
            if place not in first or (place and not first[place - 1][2]):
                break
            tried.append(right.get(place) or first[place])
        return tried

    @property
    def drafter(self) -> str | None:
        return "+".join(dict.fromkeys(drafter for drafter, _, _ in self.guesses)) or None


Event: TypeAlias = Started | Reading | Round
