"""How the target would cut text that a draft model writes in pieces of its own."""

import bisect
from functools import lru_cache

from specchat.text.tokenizer import Tokenizer

# A tokenizer learns its commonest tokens first, after the single bytes. So by Zipf's law, a token
# is about as common as 1 / (id + _BYTES).
_BYTES = 256
_LIKELY_ODDS = 0.5
_REMEMBERED = 4096


class TargetSpelling:
    def __init__(self, target: Tokenizer, draft: Tokenizer) -> None:
        self._target, self._draft = target, draft
        self._only_here = sorted(piece for piece in target.ids if piece not in draft.ids)
        self.split = lru_cache(_REMEMBERED)(target.encode_bytes)
        self.may_grow = lru_cache(_REMEMBERED)(self._may_grow)

    def merges(self, text: bytes, more: bytes) -> bool:
        """Whether `text` would be cut into other tokens if `more` followed it."""
        if not text or (more.startswith(b" ") and not text.isspace()):
            return False
        alone = self.split(text)
        return self.split(text + more)[: len(alone)] != alone

    def grows(self, text: bytes, more: bytes) -> bool:
        """Whether `more` goes on with the token that `text` has begun."""
        return bool(text and more) and (self.merges(text, more) or self._begins_token(text + more))

    def is_unfinished(self, text: bytes) -> bool:
        """Whether it is no token but the start of one, or ends inside a character."""
        if text.decode(errors="ignore").encode() != text:
            return True
        return text not in self._target.ids and self._begins_token(text)

    def _may_grow(self, text: bytes) -> bool:
        """Whether the draft often writes `text` as only the start of a token of the target's."""
        if text.isspace() or self.is_unfinished(text):
            return True
        pieces, ids, longer = self._only_here, self._target.ids, 0.0
        at = bisect.bisect_right(pieces, text)
        while at < len(pieces) and (piece := pieces[at]).startswith(text):
            starts = (piece[:n] for n in range(len(text) + 1, len(piece)))
            if start := next((start for start in starts if start in self._draft.ids), None):
                # The draft would begin all of these with a longer piece.
                at = bisect.bisect_right(pieces, start + b"\xff" * len(piece), at)
            else:
                longer, at = longer + 1 / (ids[piece] + _BYTES), at + 1
        return longer * (ids.get(text, 0) + _BYTES) > _LIKELY_ODDS

    def _begins_token(self, text: bytes) -> bool:
        at = bisect.bisect_left(self._only_here, text)
        return any(piece.startswith(text) for piece in self._only_here[at : at + 1])
