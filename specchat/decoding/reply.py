"""One sequence's state while it is being decoded."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from specchat.decoding.constraints import Constraint, Guided, Healing
from specchat.decoding.events import FinishReason, Logprobs, Request, Span
from specchat.decoding.pacer.pacer import PacerProfile, ReplyPacing
from specchat.decoding.sampling import Sampler, logprobs_of
from specchat.decoding.stopping import Cutter
from specchat.decoding.tokens import Logits, Ranking, Tokens
from specchat.errors import PromptTooLongError, UsageError, UserError
from specchat.text.messages import Delta, joined_text
from specchat.text.tokenizer import Tokenizer, text_decoder

_SENTENCE_END = re.compile("\n|[.!?] |。.".encode())


def check_prompt(prompt: Sequence[int], capacity: int, longest: int | None = None) -> None:
    if not len(prompt):
        raise UserError("The prompt is empty. Give the model some text to start from.")
    if len(prompt) >= capacity:
        raise PromptTooLongError(len(prompt), capacity, longest)


class Reply:
    def __init__(
        self,
        request: Request,
        tokenizer: Tokenizer,
        capacity: int,
        profile: PacerProfile,
        slot: int,
        started: float,
    ) -> None:
        check_prompt(request.prompt, capacity)
        length = len(request.prompt)
        self.request, self.slot, self.started = request, slot, started
        self._names = {tokenizer.controls[name]: name.encode() for name in request.spelled}
        self._parser = request.parser() if request.parser else None
        self._guided = Guided(request.grammar, tokenizer) if request.grammar else None
        if not self._bind():
            raise UsageError("The reply's opening does not have the shape that is asked for.")
        constraint: Constraint | None = self._guided
        if request.heal and not constraint:
            constraint = Healing(request.heal, tokenizer)
        bias = (*request.sampling.bias, *((token, -np.inf) for token in tokenizer.suppressed))
        self.sampler = Sampler(
            replace(request.sampling, bias=bias), request.seed, length, constraint
        )
        self.is_read = False
        """Whether its slot holds its tokens. Until then, passes read them and draft nothing."""
        self.logprobs: list[Logprobs] = []
        self.finish_reason: FinishReason | None = None
        self._end = min(capacity, length + (request.max_tokens or capacity))
        self.pacing = ReplyPacing(profile, self._end - length)
        if request.grammar:
            self.pacing.expect(request.grammar.expected_tokens)
        self._buffer = np.empty(self._end, np.int32)
        self._buffer[:length] = request.prompt
        self._length = length
        self._tokenizer = tokenizer
        self._decoder = text_decoder()
        self._cutter = Cutter([make() for make in request.rules], request.stop)
        self._unhealed = request.heal
        self._opening = b""

    @property
    def tokens(self) -> Tokens:
        """The prompt, and all that has been emitted."""
        return self._buffer[: self._length]

    @property
    def emitted(self) -> int:
        return self._length - self.sampler.origin

    @property
    def room(self) -> int:
        """How many guesses could be of use. The first token never waits for one."""
        return self._end - self._length - 1 if self.emitted else 0

    @property
    def stop_string(self) -> str | None:
        return self._cutter.stops.found

    @property
    def remote_sampler(self) -> Sampler | None:
        """The sampler, unless this reply must see the logits itself."""
        return self.sampler.portable if self.request.logprobs is None else None

    def draw(self, logits: Logits | Ranking) -> int:
        forced = self.request.forced[self.emitted :]
        token = forced[0] if forced else self.sampler.draw(logits, self.tokens)
        if self.request.logprobs is not None:
            assert not isinstance(logits, list)
            self.logprobs.append(logprobs_of(logits, token, self.request.logprobs))
        return token

    def emit(self, token: int, drafter: str | None) -> Span:
        """Append a token under the stop rules. An end token is neither stored nor counted."""
        if token in self._tokenizer.ends or token in self.request.ends:
            self.finish_reason = "stop"
            return _span(self._read("", last=True), drafter)
        self._buffer[self._length] = token
        self._length += 1
        piece = self._names.get(token) or self._tokenizer.pieces[token]
        if constraint := self.sampler.constraint:
            constraint.advance(token)
        if self.pacing.may_be_brief:
            self._opening += piece
            self.pacing.past_first_sentence = bool(_SENTENCE_END.search(self._opening))
        piece, self._unhealed = piece[len(self._unhealed) :], self._unhealed[len(piece) :]
        if isinstance(constraint, Healing) and not self._unhealed:  # A device may sample again.
            self.sampler = replace(self.sampler, constraint=None)
        deltas = self._read(self._decoder.decode(piece))
        self._bind()
        complete = bool(constraint and constraint.complete)
        if not self.finish_reason and (complete or self._length == self._end):
            deltas += self._read("", last=True)
            self.finish_reason = "stop" if complete else "length"
        return _span(deltas, drafter)

    def _read(self, text: str, last: bool = False) -> list[Delta]:
        deltas = self._parser.feed(text, last) if self._parser else [Delta("answer", text)]
        deltas, stopped = self._cutter.feed(deltas, last)
        if stopped:
            self.finish_reason = "stop"
        return deltas

    def _bind(self) -> bool:
        """Begin the grammar if the parser has come to its place. False if the text breaks it."""
        written = self._parser.bound_text if self._parser else ""
        if self._guided and written is not None and not self._guided.has_begun:
            return self._guided.begin(written)
        return True


def _span(deltas: list[Delta], drafter: str | None) -> Span:
    return Span(joined_text(deltas), drafter, tuple(deltas))
