"""The names that a file declares and uses, as far as its syntax tree tells with no scopes."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from tree_sitter import Node

from specchat.tasks.syntax.definitions import definitions
from specchat.tasks.syntax.parsing import ancestors, language_of, parse, text_of, walk

_DECLARING = re.compile("declar|_def|param|spec|pattern|_item|enum|for_|range_clause")
_USING_FIELDS = ("value", "right", "type", "size")
_SELF = ("self", "this", "cls", "Self")
_DOTS = (".", "?.", "optional_chain", "->", "::")


@dataclass
class Names:
    declared: set[str] = field(default_factory=set)
    used: dict[str, int] = field(default_factory=dict)
    imported: dict[str, int] = field(default_factory=dict)
    """These two give the first row of each."""


def names_in(file_name: str, text: str, modules: Collection[str]) -> Names:
    """Python's variables are left to `scopes`, and a module's members count only if it is given."""
    root, functions = parse(file_name, text), {d.name for d in definitions(file_name, text)}
    names, is_python = Names({*functions}), language_of(file_name, text) == "Python"
    nodes = [n for n in walk(root) if "identifier" in n.type and not n.child_count] if root else []
    members = []
    for node in nodes:
        name, row, dot = text_of(node), node.start_point[0], node.prev_sibling
        if _is_imported(node):
            names.imported.setdefault(name, row)
        elif dot and dot.type in _DOTS and node.parent:
            if (owner := text_of(dot.prev_sibling)) in _SELF and _field(node.parent) == "left":
                names.declared.add(name)
            else:
                members.append((name, row, re.split(r"\W", owner)[0]))
        elif _declares(node, is_python):
            names.declared.add(name)
        elif not is_python and node.type != "property_identifier":
            names.used.setdefault(name, row)
    ours = {*_SELF, *names.declared}
    for name, row, owner in members:
        if owner in modules and owner in names.imported:
            names.imported.setdefault(name, row)
        elif owner in ours:
            names.used.setdefault(name, row)
    return names


def declarations(file_name: str, text: str, name: str) -> list[int]:
    """Where the text declares `name`, in characters, but for an import or a shorthand."""
    root = parse(file_name, text)
    return [
        len(text.encode(errors="replace")[: node.start_byte].decode())
        for node in (walk(root) if root else ())
        if not node.child_count and text_of(node) == name and _declares(node, False)
        if not (_is_imported(node) or "shorthand" in node.type)
    ]


def _is_imported(node: Node) -> bool:
    """JavaScript's `const { a } = require("b")` is an import too."""
    return any(
        re.match("import|use_decl", above.type)
        or text_of(above.child_by_field_name("value")).startswith("require(")
        for above in [*ancestors(node)][:4]
    )


def _declares(node: Node, is_python: bool) -> bool:
    if node.parent and node.parent.type == "expression_list":  # As in Go's `a, b := f()`.
        node = node.parent
    place, around = _field(node), node.parent.type if node.parent else ""
    if is_python:
        return place == "left" and not any("function" in above.type for above in ancestors(node))
    is_bound = bool(_DECLARING.search(around)) and place not in _USING_FIELDS
    return is_bound or place == "parameter" or "pattern" in node.type


def _field(node: Node) -> str | None:
    parent = node.parent
    return parent and parent.field_name_for_child(parent.children.index(node))
