"""The grammar of a reply's calls: only the tools on offer, and arguments that fit them."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from specchat.tasks.chat_formats.syntax import CallSyntax, Tags, exact, words
from specchat.text.grammar import json_rule, regex_rule
from specchat.text.schemas import properties_of, standalone, types_of
from specchat.text.tokenizer import Tokenizer

Schema: TypeAlias = Mapping[str, Any]

_GAP = "GAP?"
_COMMA = f'"," {_GAP}'
_ANY_KEY = r"/[A-Za-z0-9_$.-]+/"
_BITS = 64  # llguidance remembers this many members of a rule. Further ones may come twice.
_DEEPEST = 5  # Levels of a value that get rules of ours.
_LONGEST_CLOSING = 8  # Markers and words.
_COUNTS = {"minItems", "maxItems", "prefixItems", "const", "enum"}
_SCALARS = {
    "integer": "/-?(0|[1-9][0-9]*)/",
    "number": r"/-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?/",
    "boolean": "/[Tt]rue|[Ff]alse/",
    "null": "/null|None/",
}
_PYTHON_STRING = r"""/'([^'\\]|\\(?s:.))*'|"([^"\\]|\\(?s:.))*"/"""


class CallGrammar:
    """Its methods return expressions, and leave the rules that those use in `rules`."""

    def __init__(self, syntax: CallSyntax, tokenizer: Tokenizer) -> None:
        self._syntax, self._tokenizer = syntax, tokenizer
        self._names: dict[str, str] = {}
        # A weak model fills any room for white space, so there is little more than it was shown.
        shown = "x".join([*syntax.openings, *syntax.middles, *syntax.tails, syntax.between or ""])
        longest = max(map(len, re.findall(r"\s+", f"  x{shown}")))
        self.rules = [rf"GAP: /[ \n]{{1,{longest}}}/"]

    def calls(self, schemas: Mapping[str, Schema], parallel: bool) -> str:
        syntax = self._syntax
        call = self._rule(" | ".join(self._call(*tool) for tool in schemas.items()))
        more = ""
        if parallel and syntax.between is not None:
            more = f"({_GAP} {self._text(syntax.between, beside_name=True)} {call})*"
        # No part of the closing is required, since it may run on past the model's end token.
        parts = self._tokenizer.control_pattern.sub(r" \1 ", syntax.closing).split()
        closing = " ".join(f"({_GAP} {self._text(part)})?" for part in parts[:_LONGEST_CLOSING])
        openings = " | ".join(self._text(text, beside_name=True) for text in syntax.openings)
        return f"({openings}) {call} {more} {closing} {_GAP}"

    def _call(self, name: str, schema: Schema) -> str:
        syntax = self._syntax
        middle, tail = (
            self._rule(" | ".join(self._text(text, name=name) for text in texts))
            for texts in (syntax.middles, syntax.tails)
        )
        arguments = self._tagged(syntax.tags, schema) if syntax.tags else self._json(schema, schema)
        return f"{_string(name)} {_GAP} {middle} {_GAP} {arguments} {_GAP} {tail}"

    def _tagged(self, tags: Tags, schema: Schema) -> str:
        def member(key: str | None, own: Schema) -> str:
            types, values = types_of(own, schema), []
            strings = tags.strings if "string" in types else ()
            for before, after in strings:
                text = self._string_until(own, after, key or "")
                values.append(f"{self._exact(before, key)} {text}")
            rest = types - {"string"} if strings else types
            if rest and tags.others not in strings:
                before, after = (self._exact(text, key) for text in tags.others)
                values.append(f"{before} {self._other(own, schema, rest, tags.quote)} {after}")
            named = _string(key) if key else _ANY_KEY
            return f"{self._text(tags.opens)} {named} ({' | '.join(values)})"

        return self._members(schema, schema, member, f"{_GAP} {self._text(tags.separator)} {_GAP}")

    def _members(
        self,
        schema: Schema,
        whole: Schema,
        member: Callable[[str | None, Schema], str],
        separator: str,
    ) -> str:
        """An object's members in any order, each once, and with all that it requires."""
        fields, required, is_open = properties_of(schema, whole)
        keys = sorted(fields, key=lambda key: key not in required)
        rules = [self._rule(member(key, fields[key])) for key in keys]
        repeatable = [*rules[_BITS:], *([self._rule(member(None, {}))] if is_open else [])]
        needed = min(len(required & {*keys}), _BITS)
        if not (rules or repeatable):
            return '""'
        between = self._rule(separator)
        rest = f"rule{len(self.rules)}"
        first = [f"{rule} {rest}::{1 << bit:#x}" for bit, rule in enumerate(rules[:_BITS])]
        first += [*(f"{rule} {rest}::0x0" for rule in repeatable), *['""'] * (not needed)]
        later = [
            *(
                f"{between} {rule} {rest}::set_bit({bit}) %if bit_clear({bit})"
                for bit, rule in enumerate(rules[:_BITS])
            ),
            *(f"{between} {rule} {rest}::_" for rule in repeatable),
            f'"" %if is_ones([0:{needed}])' if needed else '"" %if true',
        ]
        self.rules.append(f"{rest}::_ : {' | '.join(later)}")
        return self._rule(" | ".join(first))

    def _other(self, own: Schema, whole: Schema, types: set[str], quote: str) -> str:
        """A value that is no bare string. Templates print `True` and `None` as Python does."""
        if len(quote) > 1:
            return self._literal(own, whole, quote, _DEEPEST, types)
        loose = types & {"boolean", "null"} if quote == '"' else types - {"integer", "number"}
        choices = [self._literal(own, whole, quote, _DEEPEST, loose)] if loose else []
        if types - loose or (quote == "'" and types & {"object", "array"}):
            choices.append(self._json(own, whole))
        return f"({' | '.join(choices)})"

    def _literal(
        self, own: Schema, whole: Schema, quote: str, depth: int, types: Iterable[str] = ()
    ) -> str:
        """Python's literals, or Gemma's values with a marker for quotes and bare keys."""
        if not (own and depth) and not types:
            return self._anything(quote)
        choices = []
        for kind in sorted(types or types_of(own, whole)):
            if kind == "string" and len(quote) > 1:
                text = self._string_until(own, quote)
                choices.append(f"{self._exact(quote)} {text}")
            elif kind == "array":
                items = own.get("items") if isinstance(own.get("items"), dict) else {}
                item = self._literal(items or {}, whole, quote, depth - 1)
                choices.append(f'"[" ({item} ({_COMMA} {item})*)? "]"')
            elif kind == "object":

                def member(key: str | None, field: Schema) -> str:
                    value = self._literal(field, whole, quote, depth - 1)
                    bare = _string(key) if key else _ANY_KEY
                    named = bare if len(quote) > 1 else f"/['\"]/ {bare} /['\"]/"
                    return f'{named} ":" " "? {value}'

                choices.append(f'"{{" {self._members(own, whole, member, _COMMA)} "}}"')
            else:
                choices.append(_SCALARS.get(kind, _PYTHON_STRING))
        return self._rule(" | ".join(choices))

    def _anything(self, quote: str) -> str:
        if "anything" not in self._names:
            self._names["anything"] = "anything"  # It contains itself.
            self.rules.append(f"anything: {self._literal({}, {}, quote, 0, types_of({}, {}))}")
        return "anything"

    def _json(self, own: Schema, whole: Schema, depth: int = _DEEPEST) -> str:
        """llguidance would hold keys to the schema's order, and models have their own."""

        def member(key: str | None, field: Schema) -> str:
            return f'{_string(_string(key) + ":")} " "? {self._json(field, whole, depth - 1)}'

        types = types_of(own, whole) if depth else set()
        if types == {"object"} and not properties_of(own, whole)[2]:
            return self._rule(
                f'"{{" {_GAP} {self._members(own, whole, member, _COMMA)} {_GAP} "}}"'
            )
        if types == {"array"} and isinstance(own.get("items"), dict) and not own.keys() & _COUNTS:
            item = self._json(own["items"], whole, depth - 1)
            return self._rule(f'"[" {_GAP} ({item} ({_COMMA} {item})*)? {_GAP} "]"')
        return self._rule(json_rule(standalone(own, whole), for_tool=True))

    def _string_until(self, own: Schema, after: str, key: str = "") -> str:
        """A string that stands as it is, and then `after`."""
        if own.get("enum"):
            choices = (v if isinstance(v, str) else json.dumps(v) for v in own["enum"])
            return f"({' | '.join(map(_string, choices))}) {self._exact(after, key)}"
        text, *rest = self._tokenizer.control_pattern.split(after, maxsplit=1)
        start = regex_rule(f"(?s:.*){exact(text, key)}")
        if rest:
            return f"{start} {self._exact(''.join(rest), key)}"
        return self._rule(start, lazy=True)

    def _text(self, text: str, name: str = "", beside_name: bool = False) -> str:
        """With freedom in its white space. None is added between an opening and the name."""
        parts = [self._exact(word, name=name) for word in words(text)]
        spaced = beside_name and text != text.rstrip()
        return f" {_GAP} ".join([*parts, *[""] * spaced]) or '""'

    def _exact(self, text: str, key: str | None = None, name: str = "") -> str:
        controls, parts = self._tokenizer.controls, self._tokenizer.control_pattern.split(text)
        spelled = (
            f"<[{controls[part]}]>" if index % 2 else regex_rule(exact(part, key or "", name))
            for index, part in enumerate(parts)
            if part
        )
        return " ".join(spelled) or '""'

    def _rule(self, body: str, lazy: bool = False) -> str:
        if body not in self._names:
            name = self._names[body] = f"rule{len(self.rules)}"
            self.rules.append(f"{name}{'[lazy]' * lazy}: {body}")
        return self._names[body]


def _string(text: object) -> str:
    return json.dumps(text, ensure_ascii=False)
