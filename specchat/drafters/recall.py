"""Lookup in the user's earlier replies and completions.

It searches bytes and not tokens, so that nothing is tokenised or indexed at start-up, and so that
one model can draft from another's replies.
"""

import os
from collections.abc import Sequence

from specchat.decoding.contracts import Ask, Guess, Proposal
from specchat.drafters.lookup import match_class
from specchat.text.tokenizer import Tokenizer

_BYTES_PER_TOKEN = 4  # Roughly, to judge a match as lookup would.
_SEARCHED = (8, 16, 32)  # Lengths of ending to look for, in bytes.
_LONGEST = 256
_ANCHOR = 20  # A match this long marks the place that is being copied from.
_NEARBY = 160  # After a change, copying is expected to resume within this many bytes.
_CHANCE_MATCH = 0.6  # Of a match's prior, if it is short and could be anywhere in so much text.


class RecallDrafter:
    name = "recall"
    weight = 0.0

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._places: dict[int, tuple[int, int]] = {}  # The last long match, and the length then.

    def backlog(self, ask: Ask) -> int:
        return 0

    def propose(self, asks: Sequence[Ask]) -> list[Proposal]:
        return [self._propose(ask) if ask.recalled else Proposal() for ask in asks]

    def forget(self, slot: int) -> None:
        self._places.pop(slot, None)

    def _propose(self, ask: Ask) -> Proposal:
        latest = [*ask.tokens[-_LONGEST // _BYTES_PER_TOKEN :].tolist(), *ask.path]
        ending, length = self._tokenizer.spell(latest), len(ask.tokens) + len(ask.path)
        text, place = ask.recalled, self._places.get(ask.slot)
        at, matched = _anywhere(text, ending)
        kind = "long" if matched >= _ANCHOR else "short"
        if kind == "long" and not ask.path:
            self._places[ask.slot] = (at, length)
        elif kind == "short" and place and (near := _nearby(text, ending, length, *place)):
            at, matched, kind = near, _matched(text, ending, near), "resumed"
        if not matched:
            return Proposal()
        following = text[at : at + min(24 + 2 * matched, _LONGEST)].partition(b"\0")[0]
        tokens = self._tokenizer.encode_inner(following.decode(errors="ignore"))
        chain = []
        for offset, token in enumerate(tokens[: ask.limit]):
            tokens_matched, prior = match_class(matched // _BYTES_PER_TOKEN + offset)
            prior *= _CHANCE_MATCH if kind == "short" else 1
            chain.append(Guess(token, self.name, f"{tokens_matched} {kind}", prior))
        return Proposal(chain)


def _anywhere(text: bytes, ending: bytes) -> tuple[int, int]:
    """Where a long match of `ending` ends, and its length. Of equal matches, the first wins."""
    at = 0
    for size in _SEARCHED:
        if len(ending) < size or (found := text.find(ending[-size:], max(at - size, 0))) < 0:
            break
        at = found + size
    return at, _matched(text, ending, at)


def _nearby(text: bytes, ending: bytes, length: int, place: int, then: int) -> int | None:
    """Where copying resumes, after words that the reply has changed."""
    last = place + _BYTES_PER_TOKEN * (length - then) + _NEARBY
    for size in (12, 6, 3) if 0 <= length - then < _NEARBY // 2 else ():
        if (found := text.find(ending[-size:], max(place - size + 1, 0), last)) >= 0:
            return found + len(ending[-size:])
    return None


def _matched(text: bytes, ending: bytes, at: int) -> int:
    before = text[max(at - len(ending), 0) : at]
    return len(os.path.commonprefix([before[::-1], ending[::-1]]))  # noqa: RUF071 - No paths.
