"""What may come next in a reply. The target draws under the mask, and drafters guess under it."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from specchat.errors import UserError
from specchat.text.grammar import Grammar, reason_in
from specchat.text.tokenizer import Tokenizer

Mask: TypeAlias = NDArray[np.bool_]


class Constraint(Protocol):
    """A `path` is guessed tokens, after those that it has been told of."""

    complete: bool
    """Whether the reply can only end now."""

    def advance(self, token: int) -> None: ...

    def mask(self, path: Sequence[int]) -> Mask | None:
        """None if any token may follow."""

    def admitted(self, path: Sequence[int]) -> int:
        """How many of its first tokens could be written."""

    def forced(self, path: Sequence[int]) -> tuple[list[int], list[int]]:
        """The tokens that must follow, and then tokens for text that a longer one may hold."""


class Healing:
    """The reply must begin with text that was taken off the prompt's end."""

    complete = False

    def __init__(self, text: bytes, tokenizer: Tokenizer) -> None:
        self._rest, self._tokenizer = text, tokenizer
        self._masks: dict[bytes, Mask] = {}

    def advance(self, token: int) -> None:
        self._rest = self._rest[len(self._tokenizer.pieces[token]) :]

    def mask(self, path: Sequence[int]) -> Mask | None:
        rest = self._rest and self._rest[len(self._tokenizer.spell(path)) :]
        if rest and rest not in self._masks:
            self._masks[rest] = np.array([agree(piece, rest) for piece in self._tokenizer.pieces])
        return self._masks[rest] if rest else None

    def admitted(self, path: Sequence[int]) -> int:
        rest = self._rest
        for count, token in enumerate(path if rest else ()):
            if rest and not agree(piece := self._tokenizer.pieces[token], rest):
                return count
            rest = rest and rest[len(piece) :]
        return len(path)

    def forced(self, path: Sequence[int]) -> tuple[list[int], list[int]]:
        return [], []  # The model chooses how to cut the text into tokens.


class Guided:
    """The reply follows a grammar, from where `begin` is called. Before that it is free."""

    def __init__(self, grammar: Grammar, tokenizer: Tokenizer) -> None:
        self.complete = self.has_begun = False
        self._grammar, self._tokenizer = grammar, tokenizer
        self._ends = [end for end in tokenizer.ends if end < len(tokenizer.pieces)]
        self._before = None
        if not grammar.optional:
            self._before = np.ones(len(tokenizer.pieces), bool)
            self._before[self._ends] = False
        self._settled: list[int] = []
        """What the grammar has taken for good."""
        self._masks: dict[tuple[int, ...], Mask | None] = {}
        self._matcher, self._consumed = grammar.matcher.deep_copy(), list[int]()

    def begin(self, written: str) -> bool:
        """`written` is the start of the grammar's text. Returns whether that fits."""
        tokenizer, self.has_begun, self._masks = self._tokenizer, True, {}
        for index, part in enumerate(tokenizer.control_pattern.split(written)):
            plain = tokenizer.for_grammars.greedy_tokenize
            self._settled += [tokenizer.controls[part]] if index % 2 else plain(part)
        return self._go(self._settled)

    def advance(self, token: int) -> None:
        self._masks = {path[1:]: m for path, m in self._masks.items() if path[:1] == (token,)}
        if self.has_begun:
            self._settled = [*self._settled, token]
            stopped = self._go(self._settled) and self._matcher.is_stopped()
            self.complete = stopped and not self._matcher.is_error()

    def mask(self, path: Sequence[int]) -> Mask | None:
        if (key := tuple(path)) not in self._masks:
            mask = self._compute_mask(path)
            if self._matcher.is_error():
                if not path:
                    reason = reason_in(self._matcher.get_error())
                    raise UserError(f"The reply's shape cannot be kept to: {reason}. Simplify it.")
                return None
            self._masks[key] = mask
        return self._masks[key]

    def admitted(self, path: Sequence[int]) -> int:
        if not self.has_begun:
            return len(path)
        self._go(taken := [*self._settled, *path])
        return max(len(path) - (len(taken) - len(self._consumed)), 0)

    def forced(self, path: Sequence[int]) -> tuple[list[int], list[int]]:
        forces = self.has_begun and self._grammar.forces
        if not (forces and self._go([*self._settled, *path])) or self._matcher.is_stopped():
            return [], []
        certain = self._matcher.compute_ff_tokens()
        rest = self._matcher.compute_ff_bytes()[len(self._tokenizer.spell(certain)) :]
        likely = self._tokenizer.for_grammars.greedy_tokenize(rest.decode(errors="ignore"))
        sure = [*path, *certain]
        return certain, [*sure, *likely][len(sure) : self.admitted([*sure, *likely])]

    def _compute_mask(self, path: Sequence[int]) -> Mask | None:
        if not self.has_begun:
            return self._before
        if not self._go([*self._settled, *path]):  # A wrong guess, or a start that did not fit.
            return None
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        size = len(self._tokenizer.pieces)
        mask = np.unpackbits(bits, count=size + 1, bitorder="little").view(bool)
        mask[self._ends] = mask[size]
        return mask[:size]

    def _go(self, tokens: list[int]) -> bool:
        """Take the matcher along `tokens`, as far as they fit. Returns whether all did."""
        if self._matcher.is_error():  # A guess must leave no trace.
            self._matcher, self._consumed = self._grammar.matcher.deep_copy(), []
        consumed, shared = self._consumed, min(len(self._consumed), len(tokens))
        while consumed[:shared] != tokens[:shared]:
            shared -= 1
        if shared < len(consumed):
            self._matcher.rollback(len(consumed) - shared)
        if shared < len(tokens) and not self._matcher.is_stopped():
            shared += self._matcher.try_consume_tokens(tokens[shared:])
        self._consumed = tokens[:shared]
        return shared == len(tokens)


def agree(piece: bytes, text: bytes) -> bool:
    return piece.startswith(text) or (bool(piece) and text.startswith(piece))
