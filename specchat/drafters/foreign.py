"""Guesses from a model with another tokenizer, passed through text.

The two vocabularies cut text in different places, and that matters at both ends of a guess.
The target's text may end inside a token of the draft's, so the draft may write that token again.
And the draft's token may be only the start of the target's, so the draft may write on.
"""

from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from specchat.decoding.contracts import Ask, DraftContext, Feed, Guess, Proposal
from specchat.decoding.tokens import Scores, Tokens, as_tokens, joined, shared_prefix
from specchat.drafters.continuations import Continuation, Continuations
from specchat.drafters.model import guess
from specchat.drafters.spelling import TargetSpelling
from specchat.drafters.window import Windows
from specchat.text.tokenizer import Tokenizer

_UNSETTLED = 12  # Target tokens at the end that are translated afresh for each step.
_MOST_PASSES = 6  # Of the draft model, in one step.
_WORTH_SETTLING = 0.25  # The confidence below which a guess is offered as it is.
_REST_OF_TOKEN = 0.95  # The confidence in the later parts of one token of the draft's.


@dataclass
class _Translation:
    """The settled start of a sequence, in both vocabularies."""

    source: Tokens = field(default_factory=as_tokens)
    result: Tokens = field(default_factory=as_tokens)


class ForeignDrafter:
    def __init__(
        self, name: str, context: DraftContext, weight: float, own: Tokenizer, target: Tokenizer
    ) -> None:
        self.name, self.weight = name, weight
        self._context, self._own, self._target = context, own, target
        self._spelling, self._continuations = TargetSpelling(target, own), Continuations(own)
        self._start = as_tokens(own.started([]))
        self.windows = Windows(context)
        self._translations: dict[int, _Translation] = defaultdict(_Translation)
        self._respelled = lru_cache(64)(self._respell)  # The pacer asks several times in a step.

    def backlog(self, ask: Ask) -> int:
        return self.windows.backlog(self.translate(ask.tokens, ask.path, ask.slot), ask.slot)

    def propose(self, asks: Sequence[Ask]) -> list[Proposal]:
        """All asks share each pass of the draft model, until each has its guess."""
        steps = [self._step(ask, len(asks)) for ask in asks]
        feeds = {number: next(step) for number, step in enumerate(steps)}
        proposals, warming_up = [Proposal()] * len(asks), False
        while feeds:
            for number, rows in zip([*feeds], self._context.score([*feeds.values()]), strict=True):
                try:
                    feeds[number] = steps[number].send(rows)
                except StopIteration as done:
                    proposals[number] = done.value
                    del feeds[number]
            warming_up |= self._context.warming_up
        return [replace(p, warming_up=True) for p in proposals] if warming_up else proposals

    def forget(self, slot: int) -> None:
        self._context.forget(slot)
        self._continuations.forget(slot)
        self.windows.starts.pop(slot, None)
        self._translations.pop(slot, None)
        for cached in (self._respelled, self._spelling.split, self._spelling.may_grow):
            cached.cache_clear()

    def translate(self, tokens: Tokens, path: Sequence[int], slot: int) -> Tokens:
        """The target's `tokens` and then `path`, as the draft model reads them."""
        known = self._translations[slot]
        if shared_prefix(known.source, tokens) < len(known.source):
            known = self._translations[slot] = _Translation()
        done = len(known.source)
        if len(tokens) - done > 2 * _UNSETTLED and (cut := self._word_start(tokens)):
            text = self._target.decode(tokens[done:cut].tolist())
            known.result = joined(known.result, self._own.encode_inner(text))
            known.source, done = tokens[:cut].copy(), cut
        ending = self._respelled((*tokens[done:].tolist(), *path))
        sequence = np.concatenate((self._start, known.result, ending))
        return sequence if len(sequence) else as_tokens([0])

    def _step(self, ask: Ask, sharing: int) -> Generator[Feed, Scores, Proposal]:
        """Yields what the draft model must score, until the last guess is unlikely to grow."""
        spelling, sequence = self._spelling, self.translate(ask.tokens, ask.path, ask.slot)
        sequence = sequence[self.windows.view(sequence, ask.slot, ask.allowance, sharing) :]
        chain: list[Guess] = []
        rivals: list[Guess] = []
        text, confidence = b"", 1.0  # Of the target's token that is being written.
        for passes in range(_MOST_PASSES):
            feed = self._continuations.feed(sequence, ask.slot)
            options = self._continuations.after(feed, (yield feed), heal=not passes)
            growing = [option for option in options if spelling.grows(text, option.text)]
            if (growth := sum(option.chance for option in growing)) > 0.5:
                chosen = max(growing, key=lambda option: option.chance)
                text, confidence = text + chosen.text, confidence * chosen.chance
            else:
                chain += self._guesses(spelling.split(text), confidence * (1 - growth))
                ranked = self._rank(ask, [*ask.path, *(g.token for g in chain)], options)
                if not ranked:
                    return Proposal(chain, rivals)
                (chosen, _, confidence), *others = ranked
                text = chosen.text
                if not passes:
                    rivals = [guess(self.name, *other[1:], n) for n, other in enumerate(others, 1)]
            if len(parts := spelling.split(text)) > 1 and not spelling.is_unfinished(text):
                chain += self._guesses(parts[:-1], confidence)
                text, confidence = self._target.pieces[parts[-1]], _REST_OF_TOKEN
            sequence, unsettled = chosen.after(sequence), spelling.may_grow(text)
            has_room = len(chain) < ask.limit and len(sequence) <= self._context.capacity
            if not (unsettled and has_room and confidence >= _WORTH_SETTLING):
                break
        for last in self._guesses(spelling.split(text), confidence):
            chain.append(replace(last, evidence=last.evidence + " unsettled" * unsettled))
        return Proposal(
            chain, [rival for rival in rivals if chain and rival.token != chain[0].token]
        )

    def _rank(
        self, ask: Ask, path: Sequence[int], options: Sequence[Continuation]
    ) -> list[tuple[Continuation, int, float]]:
        """By the target's tokens that they begin with, under its sampler, noise and constraint."""
        previous = self._target.pieces[path[-1] if path else ask.tokens[-1]]
        by_token: dict[int, list[Continuation]] = defaultdict(list)
        for option in options:
            # Had the target meant such text, it would have ended with another token.
            if option.text and not self._spelling.merges(previous, option.text):
                for token in self._spelling.split(option.text)[:1]:
                    by_token[token].append(option)
        logits = np.full(max(by_token, default=0) + 1, -np.inf, np.float32)
        for token, alike in by_token.items():
            logits[token] = np.log(sum(option.chance for option in alike))
        return [
            (max(by_token[token], key=lambda option: option.chance), token, confidence)
            for token, confidence in ask.sampler.rank(logits, ask.tokens, path)
            if confidence
        ]

    def _guesses(self, tokens: Sequence[int], confidence: float) -> list[Guess]:
        confidences = [confidence, *[_REST_OF_TOKEN] * len(tokens)]
        return [guess(self.name, *each) for each in zip(tokens, confidences, strict=False)]

    def _word_start(self, tokens: Tokens) -> int | None:
        """Both tokenizers split before a word, so the two sides can be translated apart."""
        near = range(len(tokens) - _UNSETTLED, len(tokens) - 2 * _UNSETTLED, -1)
        pieces = {at: self._target.pieces[tokens[at]] for at in near}
        words = (at for at, p in pieces.items() if p.startswith(b" ") and not p.isspace())
        characters = (at for at, p in pieces.items() if not b"\x80" <= p[:1] < b"\xc0")
        return next(words, None) or next(characters, None)

    def _respell(self, tokens: tuple[int, ...]) -> Tokens:
        """White space is cut by what follows it, so a word is put there and taken off again."""
        text = self._target.spell(tokens)
        if not text[-1:].isspace():
            return as_tokens(self._own.encode_bytes(text))
        word = b" A" if self._spelling.merges(self._target.pieces[tokens[-1]], b"A") else b"A"
        start = self._own.encode_bytes(text + word)[:-1]
        return as_tokens([*start, *self._own.encode_bytes(text[len(self._own.spell(start)) :])])
