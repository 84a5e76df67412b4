"""Reads JSON Schemas: what they allow, and how much of that can be enforced."""

import copy
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from specchat.errors import UsageError
from specchat.text.grammar import MOST_OPTIONAL_KEYS, check_grammar, json_rule

_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_KEYS = ("properties", "required")
_OPENING = {"additionalProperties", "patternProperties", "unevaluatedProperties", "minProperties"}
_LIMITS = (
    *("pattern", "format", "minLength", "maxLength", "minItems", "maxItems", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "patternProperties"),
)
_TYPES: dict[str, Any] = {
    "boolean": bool,
    "integer": int,
    "number": int | float,
    "string": str,
    "array": list,
    "object": dict,
    "null": type(None),
}
_FIELD_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_TOKENS_IN_A_FIELD, _ITEMS_IN_A_LIST = 10, 3
_LONGEST_CHAIN = 8  # Of references and combinations that are followed, since they may loop.


def type_of(value: object) -> set[str]:
    if isinstance(value, bool):
        return {"boolean"}
    return {name for name, kind in _TYPES.items() if isinstance(value, kind)}


def types_of(part: Any, whole: Mapping[str, Any], depth: int = _LONGEST_CHAIN) -> set[str]:
    """The types that a value of this part of a schema may have."""
    types = set(_TYPES)
    if not (isinstance(part, Mapping) and depth):
        return types
    if stated := part.get("type"):
        types &= {*stated} if isinstance(stated, list) else {stated}
    if values := [part["const"]] if "const" in part else part.get("enum"):
        types &= set().union(*map(type_of, values))
    if choices := part.get("anyOf") or part.get("oneOf"):
        types &= set().union(*(types_of(choice, whole, depth - 1) for choice in choices))
    for other in _also(part, whole):
        types &= types_of(other, whole, depth - 1)
    return types or set(_TYPES)


def properties_of(
    part: Mapping[str, Any], whole: Mapping[str, Any] | None = None
) -> tuple[dict[str, Any], set[str], bool]:
    """An object's properties, those that it requires, and whether it may have others."""
    parts = [part]
    for each in parts:
        parts += _also(each, whole or part)[: _LONGEST_CHAIN - len(parts)]
    fields = {
        key: own if isinstance(own, dict) else {}
        for each in parts
        for key, own in each.get("properties", {}).items()
    }
    widening = ("additionalProperties", "patternProperties", "anyOf", "oneOf")
    is_open = any(each.get(keyword) for each in parts for keyword in widening)
    is_open |= not any({"properties", "additionalProperties"} & each.keys() for each in parts)
    required = {key for each in parts for key in each.get("required", ())}
    return fields, required, is_open or bool(required - fields.keys())


def closed(schema: Any) -> Any:
    """A copy in which an object that lists its properties has no others, unless it says so.

    JSON Schema allows any by default, and a model invents them. Parts that describe one object
    together, as those of `allOf` do, each allow the keys of all.
    """
    schema = copy.deepcopy(schema)
    parts = [*_parts(schema)] if isinstance(schema, dict) else []
    groups = [_of_one_object(part, schema) for part in parts]
    allowed: dict[int, dict[str, Any]] = {id(part): {} for part in parts}
    for group in groups:
        keys = [key for part in group for own in _KEYS for key in _listed(part.get(own))]
        for part in group:
            allowed.get(id(part), {}).update(dict.fromkeys(keys, True))
    opened = {id(p) for group in groups if any(p.keys() & _OPENING for p in group) for p in group}
    for part in parts:
        if isinstance(own := part.get("properties"), dict) and id(part) not in opened:
            part |= {"properties": own | allowed[id(part)] | own, "additionalProperties": False}
    return schema


def _of_one_object(part: dict[str, Any], whole: dict[str, Any]) -> list[dict[str, Any]]:
    """The schemas that apply to a value along with `part`. Alternatives alone stay apart."""
    group = [part]
    for each in group:
        choices = [
            c for key in ("anyOf", "oneOf") if isinstance(each.get(key), list) for c in each[key]
        ]
        is_shared = any("properties" in other for other in group) or "allOf" in part
        for other in (*_also(each, whole), *choices * is_shared):
            if isinstance(other, dict) and not any(other is known for known in group):
                group.append(other)
    return group


def _listed(keys: object) -> list[str]:
    return [key for key in keys if isinstance(key, str)] if isinstance(keys, dict | list) else []


def standalone(part: Mapping[str, Any], whole: Mapping[str, Any]) -> Any:
    """`part` as a schema of its own, in which references still lead into `whole`."""
    if '"$ref"' not in json.dumps(part):
        return part
    text = json.dumps({**part, "$defs": {"whole": whole}})
    return json.loads(text.replace('"$ref": "#', '"$ref": "#/$defs/whole'))


def expected_tokens(schema: Any) -> int:
    """It tells the pacer whether the draft model's reading of the prompt will be repaid."""
    if not isinstance(schema, dict):
        return 0
    fields = schema.get("properties", {}).values()
    own = sum(_TOKENS_IN_A_FIELD + expected_tokens(field) for field in fields)
    return own + _ITEMS_IN_A_LIST * expected_tokens(schema.get("items"))


def check_schema(schema: dict[str, Any], name: str, for_tool: bool = False) -> None:
    """Refuse what would otherwise fail in the middle of a reply."""
    for part in _parts(schema):
        keys, required = part.get("properties"), part.get("required")
        optional = len(keys) if isinstance(keys, dict) else 0
        optional -= len(required) if isinstance(required, list) else 0
        if optional > MOST_OPTIONAL_KEYS:
            raise UsageError(
                f"{name} has an object with {optional} optional properties, and the limit is "
                f"{MOST_OPTIONAL_KEYS}. Require or remove some."
            )
        if _is_circular(part, schema):
            raise UsageError(
                f"{name} has a $ref that leads only back to itself, so no value fits it. "
                "Point it at a schema with a type."
            )
    check_grammar(f"start: {json_rule(schema, for_tool)}", name)


def enforceable(schema: dict[str, Any], name: str) -> tuple[dict[str, Any], list[str]]:
    """A tool's schema without the keywords that cannot be enforced, and those keywords."""
    if _is_enforceable(schema):
        return schema, []
    schema, dropped = copy.deepcopy(schema), []
    for part in _parts(schema):
        kept = {"type": part["type"]} if "type" in part else {}
        for keyword in (keyword for keyword in _LIMITS if keyword in part):
            if _is_enforceable(kept | {keyword: part[keyword]}):
                kept[keyword] = part[keyword]
            else:
                dropped.append(keyword)
                del part[keyword]
        if _is_circular(part, schema):
            dropped.append("$ref")
            del part["$ref"]
    check_schema(schema, name, for_tool=True)
    return schema, [*dict.fromkeys(dropped)]


def _is_enforceable(schema: dict[str, Any]) -> bool:
    try:
        check_schema(schema, "", for_tool=True)
    except UsageError:
        return False
    return True


def _parts(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The schema, and each one inside it."""
    stack: list[object] = [schema]
    while stack:
        if isinstance(part := stack.pop(), list):
            stack += part
        elif isinstance(part, dict):
            yield part
            stack += [part.get(keyword) for keyword in _NESTED]
            for named in (part.get(keyword) for keyword in _BY_NAME):
                stack += named.values() if isinstance(named, dict) else ()


def _also(part: Mapping[str, Any], whole: Mapping[str, Any]) -> list[Any]:
    """The further schemas that a value must fit."""
    found = [*part.get("allOf", ()), _referred(part, whole)]
    return [other for other in found if isinstance(other, dict)]


def _referred(part: Mapping[str, Any], whole: Any) -> Any:
    if not (reference := str(part.get("$ref"))).startswith("#"):
        return None
    for step in reference.split("/")[1:]:
        whole = whole.get(step) if isinstance(whole, dict) else None
    return whole


def _is_circular(part: Any, whole: dict[str, Any]) -> bool:
    seen = set()
    while isinstance(part, dict) and id(part) not in seen:
        seen.add(id(part))
        part = _referred(part, whole)
    return isinstance(part, dict)


def from_fields(text: str) -> dict[str, Any] | None:
    """From `name, age int: in years`, or a field on each line. None if it is not of that form."""
    properties = {}
    for field in filter(str.strip, text.split("\n" if "\n" in text.strip() else ",")):
        if not (found := re.fullmatch(r"([\w-]+)(?: +(\w+))? *(?:: *(.*))?", field.strip())):
            return None
        name, kind, about = found.groups()
        if (kind := _FIELD_TYPES.get(kind or "str", kind)) not in _FIELD_TYPES.values():
            raise UsageError(
                f"The field {name} has the type {kind}. Use {', '.join(_FIELD_TYPES)}."
            )
        properties[name] = {"type": kind} | ({"description": about} if about else {})
    return {"type": "object", "properties": properties, "required": [*properties]}
