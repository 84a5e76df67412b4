"""Which JSON Schemas can be enforced, and what is left of one that cannot."""

import copy
from collections.abc import Iterator
from typing import Any

from specchat.errors import UsageError
from specchat.text.grammar import MOST_OPTIONAL_KEYS, check_grammar, json_rule

_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_LIMITS = (
    *("pattern", "format", "minLength", "maxLength", "minItems", "maxItems", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "patternProperties"),
)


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


def _is_circular(part: Any, whole: dict[str, Any]) -> bool:
    seen = set()
    while isinstance(part, dict) and str(part.get("$ref")).startswith("#"):
        if (reference := part["$ref"]) in seen:
            return True
        seen.add(reference)
        part = whole
        for step in reference.split("/")[1:]:
            part = part.get(step) if isinstance(part, dict) else None
    return False
