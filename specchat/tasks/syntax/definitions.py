"""Finds a file's functions and classes."""

import re
from dataclasses import dataclass
from functools import lru_cache

from tree_sitter import Node

from specchat.tasks.syntax.parsing import (
    COMMENTS,
    ancestors,
    encoded,
    language_of,
    matching,
    parse,
    rows_of,
    text_of,
    walk,
)

FUNCTION = re.compile(r"(?:^|_)(?:function|method|constructor|lambda|func)(?:_|$)")
CLASS = re.compile(r"(?:^|_)(?:class|struct|union|enum|interface|trait|impl|record)(?:_|$)")
# Nodes that give a name to a function: the fields of the name, and of the function.
_BINDINGS = {
    "variable_declarator": ("name", "value"),
    "assignment_expression": ("left", "right"),
    "field_definition": ("property", "value"),
    "public_field_definition": ("name", "value"),
}
_WRAPPERS = ("decorated_definition", "template_declaration")
_PREAMBLES = (*COMMENTS, "attribute_item", "decorator")


@dataclass(frozen=True)
class Definition:
    name: str
    first: int
    last: int
    """Lines count from 1, and include the comments and decorators just above."""
    head: int
    """The last line before its body, or the one with its opening brace."""
    path: tuple[str, ...]
    """Its name, after those of the definitions round it."""
    parameters: tuple[str, ...]


@lru_cache(8)
def definitions(file_name: str, text: str) -> tuple[Definition, ...]:
    """None in a language that has no parser."""
    root, rows, found = parse(file_name, text), encoded(text).split(b"\n"), []
    pattern = (
        "[(_ body: (_)) (type_spec)]" if language_of(file_name, text) == "Go" else "(_ body: (_))"
    )
    for inner in matching(file_name, text, pattern):
        node = inner.parent if inner.parent and inner.parent.type in _BINDINGS else inner
        if root and (name := defined_name(node)):
            own = rows_of(node.parent if node.parent and node.parent.type in _WRAPPERS else node)
            body = inner.child_by_field_name("body")
            head = (body.prev_sibling if body else None) or inner
            while head.type in COMMENTS and head.prev_sibling:
                head = head.prev_sibling
            path = (*filter(None, map(defined_name, reversed([*ancestors(node)]))), name)
            lines = _with_preamble(root, rows, own[0]) + 1, own.stop, head.end_point[0] + 1
            found.append(Definition(name, *lines, path, _parameters(inner)))
    return tuple(found)


def _parameters(function: Node) -> tuple[str, ...]:
    head = (n for part in function.children if part != function.children[-1] for n in walk(part))
    lists = (node for node in head if node.type.endswith(("parameters", "parameter_list")))
    return tuple(
        text_of(next((n for n in walk(parameter) if n.type == "identifier"), parameter))
        for each in lists
        for parameter in each.named_children
    )


def defined_name(node: Node) -> str:
    """Empty unless `node` defines a function or a class."""
    field = node.child_by_field_name
    if node.type in _BINDINGS:
        name, value = map(field, _BINDINGS[node.type])
        if not (value and has_body(value, FUNCTION)):
            return ""
    elif node.type == "type_spec" or has_body(node, FUNCTION) or has_body(node, CLASS):
        name = field("name") or field("declarator")
    else:
        return ""
    # C puts a name inside its parameters and pointers. C++ and JavaScript put its owner first.
    while name and name.type.endswith("declarator") and name.named_children:
        name = name.child_by_field_name("declarator") or name.named_children[-1]
    last = re.split(r"\.|::", text_of(name))[-1]
    return last if last.isidentifier() else ""  # Operators and computed names cannot be asked for.


def has_body(node: Node, kind: re.Pattern[str]) -> bool:
    is_literal = node.type == "struct_expression"
    return bool(node.child_by_field_name("body") and kind.search(node.type)) and not is_literal


def _with_preamble(root: Node, rows: list[bytes], row: int) -> int:
    while row and (above := rows[row - 1]).strip():
        start = (row - 1, len(above) - len(above.lstrip()))
        leaf = root.descendant_for_point_range(start, (start[0], start[1] + 1)) or root
        preamble = next((n for n in (leaf, *ancestors(leaf)) if n.type in _PREAMBLES), None)
        if not preamble:
            break
        row = rows_of(preamble)[0]
    return row
