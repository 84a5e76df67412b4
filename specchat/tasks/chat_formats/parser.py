"""Reads a reply into deltas as it is written. Where its text is cut makes no difference."""

import ast
import contextlib
import json
import re
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

import regex

from specchat.tasks.chat_formats.syntax import (
    CLOSE,
    OPEN,
    CallSyntax,
    Markers,
    Tags,
    exact,
    pattern,
)
from specchat.text.messages import Delta, joined_text
from specchat.text.schemas import properties_of, type_of, types_of

Phase: TypeAlias = Literal["start", "thinking", "answer"]
"""Where a prompt leaves the reply. At its start, the model may still choose to think."""

_Result = TypeVar("_Result")
_Steps: TypeAlias = Generator[None, None, _Result]
"""It yields when it needs more text."""


@dataclass(frozen=True)
class Expected:
    """What one reply may have in it."""

    markers: Markers = field(default_factory=Markers)
    phase: Phase = "start"
    opening: str = ""
    """The start of the reply, which the prompt already has."""
    syntax: CallSyntax | None = None
    schemas: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The parameters of each tool that may be called."""
    bound: bool = False
    """Whether a grammar holds all that follows the thinking."""
    must_call: bool = False
    controls: Sequence[str] = ()
    """Control tokens whose names come in the text. Out of place, they are dropped."""
    adds_space: bool = False
    """SentencePiece puts a space before the first word, and its own decoder drops it."""


class _EndedError(Exception):
    """The text has ended where the syntax needs more."""


class ReplyParser:
    def __init__(self, expected: Expected) -> None:
        self._expected, self._text, self._ended = expected, "", False
        self._deltas: list[Delta] = []
        self.bound_text: str | None = None
        self._steps = self._reply()
        next(self._steps)

    def feed(self, text: str, last: bool = False) -> list[Delta]:
        self._text, self._ended = self._text + text, last
        with contextlib.suppress(_EndedError):
            next(self._steps, None)
        deltas, self._deltas = self._deltas, []
        return deltas

    def _reply(self) -> _Steps[None]:
        expected = self._expected
        opens, thinks = pattern(expected.markers.opens), expected.phase == "thinking"
        if expected.bound and expected.phase == "answer":
            self.bound_text = split_thinking(expected.opening)[1]
        yield
        if expected.adds_space and not expected.opening:
            yield from self._take(" ")
        if thinks and not expected.opening:
            self._emit("tag", OPEN)
        elif expected.phase == "start" and (tag := (yield from self._take(rf"(\s*){opens}"))):
            self._emit("tag", tag[1] + OPEN)
            thinks = True
        if thinks:
            yield from self._thinking(resumed=bool(expected.opening))
        if not expected.must_call:
            yield from self._answer()
        yield from self._calls()

    def _thinking(self, resumed: bool = False) -> _Steps[None]:
        """A call ends it too, but only one that is well under way: a thought may name a marker."""
        closes = rf"(\n*){pattern(self._expected.markers.closes)}"
        if not resumed:
            self._emit("tag", (yield from self._skip("\n")))
        ends, stray = [closes, *self._heads(anywhere=True)], map(re.escape, self._expected.controls)
        patterns = [*ends, *stray]
        while (
            found := (yield from self._find(patterns, self._to("thinking")))
        ).re.pattern not in ends:
            self._text = self._text[len(found[0]) :]
        self._emit("tag", (found[1] if found.re.pattern == closes else "") + CLOSE)
        if found.re.pattern == closes:
            self._text = self._text[len(found[0]) :]
            self.bound_text = self._text if self._expected.bound else None
            self._emit("tag", (yield from self._skip("\n")))

    def _answer(self) -> _Steps[None]:
        """It returns where a call begins."""
        expected, markers = self._expected, self._expected.markers
        loose = expected.syntax.triggers if expected.syntax else ()
        calls = [*(rf"\s*{pattern(trigger)}" for trigger in loose), *self._heads(anywhere=True)]
        if (yield from self._peek([*calls, *self._heads(anywhere=False)])):
            return
        for before in markers.before_answer:
            yield from self._take(re.escape(before))
        # A marker that is plain text can only open a reply, so later it is the model's own word.
        reserved = {
            text: pattern(text)
            for text in (markers.opens, markers.closes, *markers.before_answer, *expected.controls)
            if any(name in text for name in expected.controls)
        }
        stray = [*map(pattern, filter(None, [markers.after_answer])), *reserved.values()]
        calls = [] if expected.bound else calls
        while True:
            found = yield from self._find([*calls, *stray], self._to("answer"))
            if found.re.pattern in calls:
                return
            self._text = self._text[len(found[0]) :]
            if found.re.pattern == reserved.get(markers.opens) and not expected.bound:
                self._emit("tag", OPEN)
                yield from self._thinking()

    def _heads(self, anywhere: bool) -> list[str]:
        """Calls up to their arguments. One that is bare JSON can only be a whole answer."""
        if not (syntax := self._expected.syntax):
            return []
        names = "|".join(map(re.escape, self._expected.schemas))
        middle = pattern(*syntax.middles, name="\0").replace("\0", f"(?:{names})")
        return [
            rf"\s*{pattern(opening)}\s*(?:{names})(?=[^\w.-])\s*{middle}"
            for opening in syntax.openings
            if ("<" in opening + syntax.middles[0] or bool(syntax.triggers)) == anywhere
        ]

    def _calls(self) -> _Steps[None]:
        syntax, schemas = self._expected.syntax, self._expected.schemas
        assert syntax is not None
        if self.bound_text is None:
            self.bound_text = " ".join(self._text.split())
        names = "|".join(map(re.escape, schemas))
        opening: str | None = pattern(*syntax.openings)
        while opening and (
            head := (yield from self._take(rf"\s*{opening}\s*({names})(?=[^\w.-])"))
        ):
            self._emit("call", name := head[1])
            yield from self._take(rf"\s*{pattern(*syntax.middles, name=name)}")
            if syntax.tags:
                yield from self._tagged(syntax.tags, schemas[name], pattern(*syntax.tails))
            else:
                yield from self._literal('"', self._to("arguments"))
            yield from self._take(rf"\s*{pattern(*syntax.tails, name=name)}")
            opening = None if syntax.between is None else pattern(syntax.between)

    def _tagged(self, tags: Tags, schema: Mapping[str, Any], tail: str) -> _Steps[None]:
        """Gives the arguments as JSON, with the types that the schema asks for."""
        fields, lead = properties_of(schema)[0], "{"
        keys = "|".join([*map(re.escape, sorted(fields, key=len, reverse=True)), r"[\w.$-]+"])
        wraps = [*tags.strings, tags.others]
        member = rf"\s*{pattern(tags.separator)}?\s*{pattern(tags.opens)}({keys})(?=[^\w.$-])"
        while (found := (yield from self._peek([member, rf"\s*{tail}"]))) and found.groups():
            key, self._text = found[1], self._text[len(found[0]) :]
            self._emit("arguments", f"{lead}{_json(key)}: ")
            befores = [exact(before, key) for before, _ in wraps]
            if not (found := (yield from self._peek(befores))):
                return
            wrap, lead = wraps[befores.index(found.re.pattern)], ", "
            self._text, after = self._text[len(found[0]) :], exact(wrap[1], key)
            types = types_of(fields.get(key, {}), schema)
            parts: list[str] = []
            if wrap not in tags.strings or (wrap == tags.others and "string" not in types):
                yield from self._literal(tags.quote, parts.append)
                self._emit("arguments", _json(_value("".join(parts), tags.quote)))
            elif wrap != tags.others or types == {"string"}:
                self._emit("arguments", '"')
                yield from self._find([after], lambda s: self._emit("arguments", _json(s)[1:-1]))
                self._emit("arguments", '"')
            else:
                yield from self._find([after], parts.append)
                value = _value(text := "".join(parts), tags.quote)
                is_typed = not isinstance(value, str) and type_of(value) & types
                self._emit("arguments", _json(value if is_typed else text))
            yield from self._take(after)
        self._emit("arguments", "{}" if lead == "{" else "}")

    def _literal(self, quote: str, out: Callable[[str], None]) -> _Steps[None]:
        """One value in JSON's manner, whose strings may be in `quote` too."""
        quotes, depth = dict.fromkeys((quote, '"')), 0
        tokens = [*map(re.escape, quotes), r"[\w.+-]+(?=[^\w.+-])", "(?s:.)"]
        yield from self._skip(" \t\n")
        while found := (yield from self._peek(tokens)):
            out(token := found[0])
            self._text = self._text[len(token) :]
            while token in quotes:
                ends = [re.escape(token), *[r"(?s:\\.)"] * (len(token) == 1)]
                out(end := (yield from self._find(ends, out))[0])
                self._text, token = self._text[len(end) :], "" if end == token else token
            if (depth := depth + (token in ("[", "{")) - (token in ("]", "}"))) <= 0:
                return
        raise _EndedError

    def _find(
        self, patterns: Sequence[str], out: Callable[[str], None]
    ) -> _Steps[regex.Match[str]]:
        """Pass on the text before the first match, which stays unread. Earlier patterns win."""
        compiled = [*map(regex.compile, patterns)]
        while True:
            found = (each.search(self._text, partial=not self._ended) for each in compiled)
            first = min(filter(None, found), key=lambda match: match.start(), default=None)
            start = first.start() if first else len(self._text)
            out(self._text[:start])
            self._text = self._text[start:]
            if first and not first.partial:
                return first
            if self._ended:
                raise _EndedError
            yield

    def _peek(self, patterns: Sequence[str]) -> _Steps[regex.Match[str] | None]:
        """The first of these that the text goes on with."""
        for each in map(regex.compile, patterns):
            while (found := each.match(self._text, partial=not self._ended)) and found.partial:
                yield
            if found:
                return found
        return None

    def _take(self, wanted: str) -> _Steps[regex.Match[str] | None]:
        if found := (yield from self._peek([wanted])):
            self._text = self._text[len(found[0]) :]
        return found

    def _skip(self, characters: str) -> _Steps[str]:
        while not (self._text.lstrip(characters) or self._ended):
            yield
        text, self._text = self._text, self._text.lstrip(characters)
        return text.removesuffix(self._text)

    def _to(self, kind: Any) -> Callable[[str], None]:
        return lambda text: self._emit(kind, text)

    def _emit(self, kind: Any, text: str) -> None:
        if text:
            self._deltas.append(Delta(kind, text))


def split_thinking(text: str) -> tuple[str, str]:
    """The thinking and the answer in a reply's text. The first release saved no opening tag."""
    if CLOSE not in text and not text.lstrip().startswith(OPEN):
        return "", text
    text = text if text.lstrip().startswith(OPEN) else OPEN + text
    deltas = ReplyParser(Expected()).feed(text, last=True)
    return joined_text(deltas, "thinking"), joined_text(deltas, "answer")


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _value(text: str, quote: str) -> object:
    """JSON, a Python literal, or Gemma's JSON with bare keys. Anything else is a string."""
    spelled = text
    if len(quote) > 1:
        spelled = "".join(
            _json(part) if n % 2 else re.sub(r"([{,])\s*([^{}\[\],:]+):", r'\1"\2":', part)
            for n, part in enumerate(text.split(quote))
        )
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(spelled, strict=False)
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return json.loads(json.dumps(ast.literal_eval(spelled.replace("\n", "\\n"))))
    return text
