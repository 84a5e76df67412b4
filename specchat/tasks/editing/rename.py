"""Renames a name with the parser, which leaves strings and other things' members alone.

It knows no types and no scopes, so it says where it cannot be sure.
"""

import builtins
import io
import re
import symtable
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from tree_sitter import Node

from specchat.tasks.editing.instruction import Renaming
from specchat.tasks.editing.rewrite import Hunk, Rewrite
from specchat.tasks.syntax.definitions import CLASS, FUNCTION, defined_name, has_body
from specchat.tasks.syntax.parsing import (
    ancestors,
    encoded,
    is_comment,
    language_of,
    parse,
    text_of,
    walk,
)

_SELF = ("self", "this", "cls", "Self", "super", "super()")
_IMPORTS = ("import_statement", "import_from_statement", "import_declaration", "use_declaration")
# Methods that the languages' own containers, strings and files have too.
_COMMON = {
    *(name for kind in (list, dict, set, str, io.StringIO) for name in dir(kind) if name[0] != "_"),
    *("push", "put", "size", "length", "len", "map", "filter", "has", "delete", "next"),
}


@dataclass(frozen=True)
class _Use:
    """One place where a word stands in the text."""

    start: int
    node: Node
    role: Literal["variable", "member", "shorthand", "keyword", "scoped", "foreign", "text"]
    declares: bool = False
    """Whether a class declares a member here."""
    receiver: str = ""


def renamed(name: str, text: str, asked: Renaming, rows: range) -> Rewrite | None:
    """The renaming within `rows`. None if no code there has the name."""
    data, root = encoded(text), parse(name, text)
    if root is None:
        old = text.split("\n")
        word = re.compile(rf"\b{asked.old}\b")
        new = [word.sub(asked.new, row) if n in rows else row for n, row in enumerate(old)]
        return _rewrite(name, text, new, None) if new != old else None

    uses = [*_uses(root, data, asked.old)]
    starts = [0, *accumulate(len(row) + 1 for row in data.split(b"\n"))]
    inside = [use for use in uses if starts[rows.start] <= use.start < starts[rows.stop]]
    roles = _roles(inside, asked, language_of(name, text) in ("Java", "C++"))
    names = [use for use in inside if use.role in roles]
    if not names:
        return None
    owners = {owner for use in names for owner in _parameter_of(use)}
    names += [use for use in uses if use.role == "keyword" and use.receiver in owners]
    mentions = [use for use in inside if use.role == "text" and _refers(use, data, asked.old)]
    result = bytearray(data)
    for use in sorted([*names, *mentions], key=lambda use: -use.start):
        result[use.start : use.start + len(encoded(asked.old))] = encoded(
            _written(use, asked, roles)
        )
    new_text = result.decode(errors="surrogatepass")
    harm = _clash(names, [*_uses(root, data, asked.new)], asked) or _other_type(names, asked.old)
    if language_of(name, text) == "Python" and hasattr(builtins, asked.old):
        harm = harm or _hidden_builtin(new_text, asked)
    return _rewrite(name, text, new_text.split("\n"), harm)


def _rewrite(name: str, text: str, new: Sequence[str], harm: str | None) -> Rewrite:
    rows = enumerate(zip(text.split("\n"), new, strict=True))
    return Rewrite(name, text, [Hunk(n, n + 1, [b]) for n, (a, b) in rows if a != b], harm)


def _uses(root: Node, data: bytes, word: str) -> Iterator[_Use]:
    imports = (node for node in root.children if node.type in _IMPORTS)
    leaves = (text_of(leaf) for node in imports for leaf in walk(node) if not leaf.child_count)
    outside = {"std", *(text.strip('"').rpartition("/")[2] for text in leaves)}
    pattern = rb"(?<![\w$\x80-\xff])%s(?![\w$\x80-\xff])" % re.escape(encoded(word))
    for match in re.finditer(pattern, data):
        node = root.descendant_for_byte_range(*match.span()) or root
        if node.type == "preproc_arg":  # The body of a macro is not parsed.
            before = data[node.start_byte : match.start()]
            role: Literal["text", "scoped"] = "text" if before.count(b'"') % 2 else "scoped"
            yield _Use(match.start(), node, role)
        elif "identifier" in node.type and node.parent:
            yield _use(match.start(), node, node.parent, outside)
        else:
            yield _Use(match.start(), node, "text")


def _use(start: int, node: Node, parent: Node, outside: set[str]) -> _Use:
    def is_field(name: str) -> bool:
        return parent.child_by_field_name(name) == node

    if any(above.type in _IMPORTS for above in ancestors(node)):
        return _Use(start, node, "variable" if _binds_import(node) else "foreign")
    dot = node.prev_sibling
    if dot and dot.type in (".", "?.", "optional_chain", "->", "::") and dot.prev_sibling:
        receiver = text_of(dot.prev_sibling)
        if re.split(r"[.:]", receiver)[0] in outside or receiver.endswith(("'", '"')):
            return _Use(start, node, "foreign")
        return _Use(start, node, "scoped" if dot.type == "::" else "member", receiver=receiver)
    if parent.type == "keyword_argument" and is_field("name"):
        call = next(above for above in ancestors(parent) if above.type != "argument_list")
        callee = text_of(call.child_by_field_name("function")).rpartition(".")[2]
        return _Use(start, node, "keyword", receiver=callee)
    if "shorthand" in node.type + parent.type:
        exported = text_of(parent.parent).startswith("module.exports")
        return _Use(start, node, "variable" if exported else "shorthand")
    scopes = (n for n in ancestors(node) if has_body(n, FUNCTION) or has_body(n, CLASS))
    scope = next((n for n in scopes if n != parent or not is_field("name")), None)
    is_name = parent.type != "enumerator" and (is_field("name") or is_field("left"))
    in_class = scope is not None and has_body(scope, CLASS) and "parameter" not in parent.type
    is_member = bool(re.search("field|property", node.type))
    declares = (in_class and is_name) or (
        is_member and bool(re.search("decl|def|sig", parent.type))
    )
    is_key = parent.type == "literal_element" and text_of(parent.next_sibling) == ":"
    return _Use(start, node, "member" if declares or is_member or is_key else "variable", declares)


def _binds_import(node: Node) -> bool:
    """As against naming the module, or the thing that is imported under another name."""
    whole = node.parent if node.parent and node.parent.type == "dotted_name" else node
    after, is_path = text_of(whole.next_sibling), text_of(whole) != text_of(node)
    return not (is_path or after in ("as", "import", "::", "."))


def _roles(uses: Sequence[_Use], asked: Renaming, implicit_this: bool) -> set[str]:
    """Which of a word's roles the instruction means. In Java and C++, a bare name may be either."""
    declared = any(use.declares for use in uses)
    own = declared or any(use.role == "member" and use.receiver in _SELF for use in uses)
    variables = any(use.role in ("variable", "shorthand") for use in uses)
    if asked.sort in ("method", "field", "attribute", "property"):
        roles = {"member", "variable"} if implicit_this else {"member"}
    elif asked.sort or asked.inside:
        both = implicit_this and declared
        roles = {"member", "variable"} if both or not variables else {"variable"}
    else:
        roles = {"member", "variable"} if own or not variables else {"variable"}
    return roles | {"shorthand", "scoped"}


def _parameter_of(use: _Use) -> Iterator[str]:
    """The names by which the functions are called that take this one as a keyword."""
    above = [*ancestors(use.node)]
    owners = [*filter(None, map(defined_name, above))]
    if use.declares:  # As a dataclass's field is.
        yield from owners[:1]
    elif any(node.type == "parameters" for node in above[:3]):
        yield from owners[1:2] if owners[:1] == ["__init__"] else owners[:1]


def _refers(use: _Use, data: bytes, word: str) -> bool:
    """Whether a word in a comment or a string is the name, and no plain word or piece of data."""
    around = [use.node, *ancestors(use.node)]
    end = use.start + len(encoded(word))
    before, after = data[max(use.start - 3, 0) : use.start], data[end : end + 1]
    if any(map(is_comment, around[:3])):
        is_marked = before.endswith((b"`", b"*")) or after == b"("
        leads = before == b"// " and word[0].isupper()
        return is_marked or leads or bool(re.search(r"_|\d|.[A-Z]", word))
    if any(node.type == "token_tree" for node in around[:3]):  # As in println!("{name}").
        return before.endswith(b"{") and not before.endswith(b"{{") and after in (b"}", b":")
    listed = text_of(use.node) == word and any(
        text_of(node).startswith(("__all__", "__slots__")) for node in around[:4]
    )
    return listed or any(node.type == "type" for node in around[:3])


def _written(use: _Use, asked: Renaming, roles: set[str]) -> str:
    old, new = asked.old, asked.new
    if use.role == "shorthand" and not {"member", "variable"} <= roles:
        return f"{new}: {old}" if "member" in roles else f"{old}: {new}"
    above = [node.type for node in ancestors(use.node)]
    is_own = text_of(use.node.prev_sibling) == "as" or above[:1] == ["import_clause"]
    if use.role == "variable" and {*above} & {*_IMPORTS} and not is_own:
        return f"{old} as {new}"
    return new


def _clash(names: Sequence[_Use], others: Sequence[_Use], asked: Renaming) -> str | None:
    def home(use: _Use) -> Node | None:
        """The outermost function around it, not counting one whose name it is."""
        functions = [node for node in ancestors(use.node) if has_body(node, FUNCTION)]
        is_own = len(functions) == 1 and defined_name(functions[0]) == text_of(use.node)
        body = functions[-1].child_by_field_name("body") if functions else None
        return None if not body or (is_own and use.start < body.start_byte) else functions[-1]

    homes = {home(use) for use in names if use.role != "member"}
    members = any(use.role == "member" for use in names)
    for other in others:
        is_called = text_of(other.node.next_sibling).startswith("(")
        is_variable = other.role in ("variable", "shorthand")
        is_member = other.declares or (other.role == "member" and other.receiver in _SELF)
        shadows = is_variable and (home(other) in homes or (is_called and None in homes))
        if shadows or (members and is_member):
            return f"clashes with the {asked.new} on line {other.node.start_point[0] + 1}"
    return None


def _other_type(names: Sequence[_Use], word: str) -> str | None:
    """A member may be another type's: by that type's name, or as a common or a delegated method."""
    owners = {*_SELF, ""}
    for use in names:
        above = [*ancestors(use.node)]
        for node in (node for node in above if use.declares and has_body(node, CLASS)):
            owners.add(
                text_of(node.child_by_field_name("name") or node.child_by_field_name("type"))
            )
        if any(node.type == "function_declarator" for node in above[:2]):  # As in `A::run() {`.
            owners.add(use.receiver)
    is_ours = any(use.declares or use.receiver in _SELF for use in names)
    for use in names if is_ours else ():
        is_delegated = word in map(defined_name, ancestors(use.node))
        in_doubt = use.role == "scoped" or word in _COMMON or is_delegated
        if in_doubt and use.role != "keyword" and use.receiver not in owners:
            line = use.node.start_point[0] + 1
            return f"also renames the {word} on line {line}, which may be another type's"
    return None


def _hidden_builtin(new: str, asked: Renaming) -> str | None:
    """Python code may have a variable called `id` in one function, and call `id` in another."""
    try:
        tables = [module := symtable.symtable(new, "<rewrite>", "exec")]
    except (SyntaxError, ValueError):
        return None
    for table in tables:
        tables += table.get_children()
    found = [table.lookup(asked.new) for table in tables if asked.new in table.get_identifiers()]
    at_top = asked.new in module.get_identifiers() and module.lookup(asked.new).is_local()
    is_bound = any(symbol.is_local() for symbol in found)
    if is_bound and not at_top and any(symbol.is_global() for symbol in found):
        return f"also renames Python's own {asked.old}"
    return None
