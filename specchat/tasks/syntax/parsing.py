"""Parses source code with tree-sitter, and tells whether a change has broken a file's syntax."""

import importlib
import json
import re
import tomllib
import warnings
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from pathlib import Path

from tree_sitter import Language, Node, Parser, Query, QueryCursor

from specchat.errors import first_line
from specchat.tasks.syntax.brackets import PROSE, unmatched

COMMENTS = ("comment", "line_comment", "block_comment")
_SUFFIXES = {
    "Python": ".py .pyi .pyw",
    "JavaScript": ".js .mjs .cjs .jsx",
    "TypeScript": ".ts .mts .cts",
    "TSX": ".tsx",
    "C": ".c",
    "C++": ".h .cc .cpp .cxx .hh .hpp .hxx",
    "Go": ".go",
    "Rust": ".rs",
    "Java": ".java",
    "JSON": ".json .ipynb",
    "TOML": ".toml",
}
# The package of each language's grammar, and the function there that gives it.
_GRAMMARS = {
    **{name: (name.lower(), "language") for name in ("Python", "JavaScript", "C", "Go", "Rust")},
    "Java": ("java", "language"),
    "C++": ("cpp", "language"),
    "TypeScript": ("typescript", "language_typescript"),
    "TSX": ("typescript", "language_tsx"),
}
# These are exact, where tree-sitter is lenient. `compile` refuses a `return` outside a function.
_CHECKERS: dict[str, Callable[[str], object]] = {
    "Python": lambda code: compile(code, "<rewrite>", "exec", dont_inherit=True),
    "JSON": json.loads,
    "TOML": tomllib.loads,
}


def language_of(name: str, text: str) -> str:
    """Empty if it is none that specchat can parse."""
    suffix = ".py" if re.match(r"#!.*\bpython", text) else Path(name).suffix.lower()
    return next((language for language, own in _SUFFIXES.items() if suffix in own.split()), "")


@lru_cache(8)
def parse(name: str, text: str) -> Node | None:
    """The root of the syntax tree, whose offsets are into `encoded(text)`."""
    grammar = _grammar(language_of(name, text))
    return Parser(grammar).parse(encoded(text)).root_node if grammar else None


def matching(name: str, text: str, pattern: str) -> list[Node]:
    """The nodes that a tree-sitter pattern matches. That is far quicker than a `walk`."""
    grammar, root = _grammar(language_of(name, text)), parse(name, text)
    if not (grammar and root):
        return []
    found = QueryCursor(Query(grammar, f"{pattern} @node")).captures(root)
    return sorted(found.get("node", []), key=lambda node: node.start_byte)


@cache
def _grammar(language: str) -> Language | None:
    if language not in _GRAMMARS:
        return None
    package, function = _GRAMMARS[language]
    return Language(getattr(importlib.import_module(f"tree_sitter_{package}"), function)())


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def rows_of(node: Node) -> range:
    """Counted from 0. Some nodes take in their line's end."""
    (first, _), (last, column) = node.start_point, node.end_point
    return range(first, max(last + bool(column), first + 1))


def walk(root: Node) -> Iterator[Node]:
    """Parents come before their children, and all in the order of the text."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.children)


def ancestors(node: Node) -> Iterator[Node]:
    """The nearest first."""
    parent = node.parent
    while parent:
        yield parent
        parent = parent.parent


def is_comment(node: Node) -> bool:
    """Docstrings count: strings that stand first in a Python module, class or function."""
    if node.type != "string":
        return node.type in COMMENTS
    statement = node.parent
    if not (statement and statement.type == "expression_statement" and statement.parent):
        return False
    first = next(child for child in statement.parent.named_children if child.type != "comment")
    return first == statement and statement.parent.type in ("module", "block")


def is_comment_row(name: str, text: str, row: int) -> bool:
    """Whether that row, counted from 0, begins in a comment. Prose has none."""
    line = _rows(text)[row]
    if not (root := parse(name, text)):
        is_prose = Path(name).suffix.lower() in PROSE
        return not is_prose and line.lstrip().startswith(("#", "//"))
    column = len(encoded(line)) - len(encoded(line.lstrip()))
    leaf = root.descendant_for_point_range((row, column), (row, column + 1)) or root
    return any(map(is_comment, (leaf, *ancestors(leaf))))


@lru_cache(2)
def _rows(text: str) -> list[str]:
    return text.split("\n")


def is_keyword(name: str, text: str, word: str) -> bool:
    """tree-sitter takes most keywords for names where a name must stand, so it cannot tell."""
    from pygments.lexers import get_lexer_by_name
    from pygments.token import Keyword, is_token_subtype

    grammar = _grammar(language := language_of(name, text))
    if not (grammar and grammar.id_for_node_kind(word, False)):
        return False
    kind, _ = next(iter(get_lexer_by_name(language).get_tokens(f"{word} ")))
    return is_token_subtype(kind, Keyword)


def syntax_broken(name: str, old: str, new: str) -> str | None:
    """Why `new` does not parse, if it has more errors than `old`."""
    errors = _errors(name, new)
    if len(errors) <= len(_errors(name, old) if old.strip() else ()):
        return None
    return f"is not valid {language_of(name, old)} ({errors[0]})"


def syntax_error(name: str, before: str, text: str, after: str) -> tuple[str, bool] | None:
    """Why the code does not parse with `text` put in, and whether that was so before, elsewhere."""
    old, new = before + after, before + text + after
    if not (errors := _errors(name, new)):
        return None
    # An error from the cursor's line to the next line of code is the gap's own.
    first = before.rstrip().count("\n") + 1
    last = old.count("\n", 0, len(old) - len(after.partition("\n")[2].lstrip())) + 1
    rows, added = map(_row_in, _errors(name, old)), text.count("\n")
    elsewhere = {row + added * (row > last) for row in rows if not first <= row <= last}
    own = [error for error in errors if _row_in(error) not in elsewhere]
    is_old = not own and not unmatched(new, name)
    return f"is not valid {language_of(name, new)} ({(own or errors)[0]})", is_old


def _row_in(error: str) -> int:
    return int(found[1]) if (found := re.search(r"line (\d+)", error)) else 0


def _errors(name: str, text: str) -> list[str]:
    if check := _CHECKERS.get(language_of(name, text)):
        try:
            with warnings.catch_warnings(action="ignore"):
                check(text)
        except SyntaxError as error:
            return [f"line {error.lineno}: {error.msg}"]
        except (ValueError, RecursionError, MemoryError) as error:
            return [first_line(error)]
        return []
    root = parse(name, text)
    nodes = walk(root) if root and root.has_error else ()
    return [f"line {rows_of(node)[0] + 1}" for node in nodes if node.is_error or node.is_missing]
