"""A Python file, parsed so that each place where one word stands can be told by its role.

Each occurrence of the word gets a number before parsing. Where that number turns up in the tree
says whether it is a variable, a member, a keyword or a piece of text.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from specchat.tasks.syntax.scopes import Scope, Use, uses_in


class Module:
    def __init__(self, name: str, text: str, word: str) -> None:
        """Raises `SyntaxError` if the text does not parse."""
        self.name, self.path, self.text, self.word = name, Path(name).resolve(), text, word
        # A string's prefix, an escape and an f-string's conversion are no words.
        pattern = rf"""(?<![\w\\!])(?!(?<!["'])(?i:[bfru]|[bf]r|r[bf])["']){word}(?!\w)"""
        self.starts = [match.start() for match in re.finditer(pattern, text)]
        numbered = self.replaced({start: f"{word}__at{start}" for start in self.starts})
        if not (uses := uses_in(numbered, self.plain)):
            raise SyntaxError(name)
        self.uses = uses
        self.top = [*uses[0].scope.outwards()][-1]
        self.nodes = [*ast.walk(self.top.node)]
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self._bindings: dict[tuple[Scope | None, str], list[ast.AST]] = defaultdict(list)
        for use in uses:
            self._bindings[use.home, use.name] += [use.node] * use.binds

    def plain(self, spelling: str) -> str:
        return re.sub(rf"(?<={self.word})__at\d+", "", spelling)

    def places(self, spelling: str | None) -> list[int]:
        """Where the occurrences that a name or a string holds are in the text."""
        return [*map(int, re.findall(rf"{self.word}__at(\d+)", spelling or ""))]

    def replaced(self, words: Mapping[int, str]) -> str:
        parts, end = [], 0
        for start in sorted(words):
            parts += [self.text[end:start], words[start]]
            end = start + len(self.word)
        return "".join([*parts, self.text[end:]])

    def above(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            yield (node := self.parents[node])

    def bindings(self, use: Use) -> list[ast.AST]:
        """The nodes that bind its name in its scope."""
        return self._bindings[use.home, use.name]

    def imported(self, alias: ast.alias) -> Path:
        """What an import stands for, as a path: relative to an unknown root, or else whole."""
        statement, dotted = self.parents[alias], self.plain(alias.name)
        if not isinstance(statement, ast.ImportFrom):
            return Path(*dotted.split(".")[: None if alias.asname else 1])
        start = self.path.parents[: statement.level][-1:]
        return Path(*start, *self.plain(statement.module or "").split("."), dotted)

    def is_at(self, imported: Path, importer: "Module") -> bool:
        """`import json` does not mean a package's own json.py, but for a script beside it."""
        own = self.path.parent if self.path.stem == "__init__" else self.path.with_suffix("")
        if imported.is_absolute() or own.parts[-len(imported.parts) :] != imported.parts:
            return imported == own
        root = own.parents[len(imported.parts) - 1]
        return root == importer.path.parent or not (root / "__init__.py").exists()
