"""What may come next in a reply. The target draws under the mask, and drafters guess under it."""

import re
from collections.abc import Mapping, Sequence
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from specchat.errors import UsageError, UserError
from specchat.text.grammar import Grammar, new_matcher, reason_in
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
            self._masks[rest] = np.array([_agree(piece, rest) for piece in self._tokenizer.pieces])
        return self._masks[rest] if rest else None

    def admitted(self, path: Sequence[int]) -> int:
        rest = self._rest
        for count, token in enumerate(path if rest else ()):
            if rest and not _agree(piece := self._tokenizer.pieces[token], rest):
                return count
            rest = rest and rest[len(piece) :]
        return len(path)

    def forced(self, path: Sequence[int]) -> tuple[list[int], list[int]]:
        return [], []  # The model chooses how to cut the text into tokens.


class Guided:
    """The reply follows a grammar, from where its text has passed the grammar's gate."""

    def __init__(self, grammar: Grammar, tokenizer: Tokenizer, names: Mapping[int, bytes]) -> None:
        """`names` spells the control tokens that a gate may name."""
        self.complete = False
        self._grammar, self._tokenizer, self._names = grammar, tokenizer, names
        self._gate = re.compile(grammar.gate.encode(), re.DOTALL)
        self._ends = [end for end in tokenizer.ends if end < len(tokenizer.pieces)]
        self._before_gate = None
        if not grammar.optional:
            self._before_gate = np.ones(len(tokenizer.pieces), bool)
            self._before_gate[self._ends] = False
        self._free_text = b""
        self._settled: list[int] | None = None if grammar.gate else []
        """What the grammar has taken for good, or None before the gate."""
        self._masks: dict[tuple[int, ...], Mask | None] = {}
        self._consumed: list[int]
        self._start()
        if grammar.given:
            self._settled = tokenizer.encode_inner(grammar.given)
            if not self._go(self._settled):
                raise UsageError("The reply's opening does not have the shape that is asked for.")

    @property
    def is_binding(self) -> bool:
        """Whether the reply would be incomplete if it ended before the grammar lets it."""
        return self._settled is not None or not self._grammar.optional

    def advance(self, token: int) -> None:
        self._masks = {path[1:]: m for path, m in self._masks.items() if path[:1] == (token,)}
        self._settled = self._taken([token])
        if self._settled is None:
            self._free_text += self._spell(token)
        else:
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
        if (taken := self._taken(path)) is None:
            return len(path)
        self._go(taken)
        return max(len(path) - (len(taken) - len(self._consumed)), 0)

    def forced(self, path: Sequence[int]) -> tuple[list[int], list[int]]:
        taken = self._taken(path)
        if taken is None or not self._go(taken) or self._matcher.is_stopped():
            return [], []
        certain = self._matcher.compute_ff_tokens()
        rest = self._matcher.compute_ff_bytes()[len(self._tokenizer.spell(certain)) :]
        likely = self._tokenizer.for_grammars.greedy_tokenize(rest.decode(errors="ignore"))
        sure = [*path, *certain]
        return certain, [*sure, *likely][len(sure) : self.admitted([*sure, *likely])]

    def _compute_mask(self, path: Sequence[int]) -> Mask | None:
        if (taken := self._taken(path)) is None:
            return self._before_gate
        if not self._go(taken):  # A wrong guess, or a token that ran past the gate and broke it.
            return None
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        size = len(self._tokenizer.pieces)
        mask = np.unpackbits(bits, count=size + 1, bitorder="little").view(bool)
        mask[self._ends] = mask[size]
        return mask[:size]

    def _taken(self, path: Sequence[int]) -> list[int] | None:
        """All that the grammar is to have taken after `path`."""
        if self._settled is not None:
            return [*self._settled, *path]
        pieces = [self._spell(token) for token in path]
        if not (gate := self._gate.match(self._free_text + b"".join(pieces))):
            return None
        end, count = len(self._free_text), 0
        while end < gate.end():
            end, count = end + len(pieces[count]), count + 1
        over = gate.string[gate.end() : end].decode(errors="ignore")
        return [*self._tokenizer.for_grammars.greedy_tokenize(over), *path[count:]]

    def _go(self, tokens: list[int]) -> bool:
        """Take the matcher along `tokens`, as far as they fit. Returns whether all did."""
        if self._matcher.is_error():  # A guess must leave no trace.
            self._start()
        consumed, shared = self._consumed, min(len(self._consumed), len(tokens))
        while consumed[:shared] != tokens[:shared]:
            shared -= 1
        if shared < len(consumed):
            self._matcher.rollback(len(consumed) - shared)
        if shared < len(tokens) and not self._matcher.is_stopped():
            shared += self._matcher.try_consume_tokens(tokens[shared:])
        self._consumed = tokens[:shared]
        return shared == len(tokens)

    def _start(self) -> None:
        self._matcher = new_matcher(self._grammar.lark, self._tokenizer)
        self._consumed = []

    def _spell(self, token: int) -> bytes:
        return self._names.get(token) or self._tokenizer.pieces[token]


def _agree(piece: bytes, text: bytes) -> bool:
    return piece.startswith(text) or (bool(piece) and text.startswith(piece))
