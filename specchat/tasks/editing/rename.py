"""Renames a Python name where scopes alone prove every use. All else is the model's work."""

import ast
import builtins
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from specchat.tasks.syntax.module import Module
from specchat.tasks.syntax.parsing import language_of
from specchat.tasks.syntax.scopes import FUNCTIONS, Scope, Use, uses_in

_PLACE = r"in (?:the )?(?:function |method |class )?`?(?P<{}>[\w.]+?)(?:\(\))?`?"
_NAME = r"""[`'"]?(?P<{}>[^\W\d]\w*)(?:\(\))?[`'"]?"""
_SHORT_FORM = re.compile(
    rf"(?:{_PLACE.format('first')},? )?(?:please )?rename (?:(?:the )?(?!the )(?P<sort>\w+) )?"
    rf"{_NAME.format('old')} (?:{_PLACE.format('middle')} )?to {_NAME.format('new')}"
    rf"(?:,? {_PLACE.format('last')}| everywhere)?\.?",
    re.IGNORECASE,
)
_BINDERS: dict[str | None, type | tuple[type, ...]] = {
    **dict.fromkeys((None, "variable", "constant"), ast.AST),
    **dict.fromkeys(("parameter", "argument"), ast.arg),
    "function": FUNCTIONS,
    "class": ast.ClassDef,
}
# Ways to reach a variable by its name in a string.
_REFLECTION = re.compile(r"(?:eval|exec|locals|globals)(?:\(\))?|(?:vars|dir)\(\)")
_PRIVATE = re.compile(r"\b__\w+\b(?<!__)")
_OWN_MODULE = re.compile(r"modules(?:\[|\.get\()__name__|import __main__|\.f_globals")


@dataclass(frozen=True)
class Renaming:
    old: str
    new: str
    sort: str | None
    place: str | None

    @classmethod
    def of(cls, instruction: str, texts: Iterable[str]) -> "Renaming | None":
        """If the instruction is the short form, "Rename X to Y", and X is a word of the texts."""
        match = _SHORT_FORM.fullmatch(" ".join(instruction.split()))
        if not (match and any(re.search(rf"\b{match['old']}\b", text) for text in texts)):
            return None
        place = match["first"] or match["middle"] or match["last"]
        return cls(match["old"], match["new"], match["sort"], place and place.rpartition(".")[2])


class _UnprovenError(Exception):
    """It would take types, or running the code, to find every use."""


def renamed(texts: Mapping[str, str], asked: Renaming) -> tuple[dict[str, str], list[str]] | None:
    """The new texts, and the reasons not to write them. None if the model must do it."""
    python = {name: text for name, text in texts.items() if language_of(name, text) == "Python"}
    others = "\n".join(text for name, text in texts.items() if name not in python)
    if re.search(rf"\b{asked.old}\b", others) or "__" in (asked.old[:2], asked.new[:2]):
        return None  # A class mangles such names.
    try:
        modules = [Module(name, text, asked.old) for name, text in python.items() if text.strip()]
        renamer = _Renamer(modules, asked)
        new = {module.name: module.replaced(renamer.words(module)) for module in modules}
    except (SyntaxError, RecursionError, _UnprovenError):
        return None
    faults = [fault for module in modules for fault in _rebound(module, new[module.name], asked)]
    return {**texts, **new}, faults


class _Renamer:
    def __init__(self, modules: list[Module], asked: Renaming) -> None:
        self._modules, self._asked = modules, asked
        self._uses = {use.node: use for module in modules for use in module.uses}
        named = [(use, m) for m in modules for use in m.uses if use.name == asked.old]
        self._homes = {use.home: m for use, m in named if use.home and self._is_meant(use)}
        for use, module in named:
            if use.home and self._origin(use.node, module)[0] in self._homes:  # An importer.
                self._homes[use.home] = module
        if not self._homes or not all(self._is_plain(*home) for home in self._homes.items()):
            raise _UnprovenError
        self._keywords = {
            keyword
            for use, module in named
            if use.home in self._homes and isinstance(use.node, ast.arg)
            for keyword in self._keywords_for(use, module)
        }

    def words(self, module: Module) -> dict[int, str]:
        """What is to stand at each place that changes."""
        old, new = self._asked.old, self._asked.new
        words = dict.fromkeys(self._mentions(module), new)
        for use in module.uses:
            if use.name == old and use.home in self._homes and self._is_in_place(use):
                is_bare_import = isinstance(use.node, ast.alias) and not use.node.asname
                words[module.places(use.spelling)[0]] = f"{old} as {new}" if is_bare_import else new
        for node in module.nodes:
            if isinstance(node, ast.keyword) and node in self._keywords:
                words |= dict.fromkeys(module.places(node.arg), new)
            elif isinstance(node, ast.Attribute | ast.alias):
                places = module.places(node.name if isinstance(node, ast.alias) else node.attr)
                if places and self._origin(node, module)[0] in self._homes:
                    words[places[-1]] = new
        return words

    def _is_meant(self, use: Use) -> bool:
        sort = self._asked.sort
        return self._is_in_place(use) and isinstance(use.node, _BINDERS.get(sort, ()))

    def _is_in_place(self, use: Use) -> bool:
        around = (getattr(scope.node, "name", "") for scope in use.scope.outwards())
        return not self._asked.place or self._asked.place in (n.split("__at")[0] for n in around)

    def _is_plain(self, home: Scope, module: Module) -> bool:
        """Whether the name is a variable there that only its uses in the code can reach."""
        asked, is_top = self._asked, home is module.top
        stored = (n for n in module.nodes if isinstance(getattr(n, "ctx", None), ast.Store))
        is_member = any(module.places(getattr(node, "attr", "")) for node in stored)
        if isinstance(home.node, ast.ClassDef) or (is_member and not (asked.sort or asked.place)):
            return False
        for use in module.uses:
            node, is_near = use.node, is_top or home in use.scope.outwards()
            called = use.name + "()" * (getattr(module.parents[node], "args", None) == [])
            if is_near and not use.home and _REFLECTION.fullmatch(called):
                return False
            # Until a class has bound a name, it reads the one further out.
            in_class = isinstance(use.scope.node, ast.ClassDef) and use.home is use.scope
            is_dotted = isinstance(node, ast.alias) and "." in node.name and not node.asname
            # A class's name is part of its private members' names.
            mangles = isinstance(node, ast.ClassDef) and _PRIVATE.search(module.text)
            is_unsafe = (is_near and in_class and not use.binds) or is_dotted or mangles
            if use.name == asked.old and is_unsafe:
                return False
        starred = any(use.name == "*" for each in self._modules for use in each.uses)
        is_shared = hasattr(builtins, asked.old) or (starred and asked.old[0] != "_")
        return not (is_top and (is_shared or _OWN_MODULE.search(module.text)))

    def _keywords_for(self, parameter: Use, module: Module) -> Iterator[ast.keyword]:
        """A parameter's callers are known only if its function is never but called, by its name."""
        function = parameter.scope.node
        assert isinstance(function, FUNCTIONS)
        if parameter.node not in (*function.args.args, *function.args.kwonlyargs):
            return
        if isinstance(function, ast.Lambda) or function.decorator_list:
            raise _UnprovenError
        own = self._uses[function]
        if isinstance(own.scope.node, ast.ClassDef) or len(module.bindings(own)) > 1:
            raise _UnprovenError
        for each in self._modules:
            for node in (n for n in each.nodes if isinstance(n, ast.Name | ast.Attribute)):
                if self._origin(node, each) == (own.home, own.name):
                    call = each.parents[node]
                    if not (isinstance(call, ast.Call) and call.func is node):
                        raise _UnprovenError
                    if any(keyword.arg in (None, self._asked.new) for keyword in call.keywords):
                        raise _UnprovenError
                    yield from call.keywords

    def _origin(self, node: ast.AST, module: Module) -> tuple[Scope | None, str]:
        """The scope and the name that a reference stands for, through imports of edited files."""
        if (path := self._imported(node, module)) is None:
            use = self._uses.get(node)
            return (use.home, use.name) if use else (None, "")
        for each in (each for each in self._modules if each.is_at(path.parent, module)):
            for use in each.uses:
                if use.binds and (use.home, use.name) == (each.top, path.name):
                    further = self._origin(use.node, each)
                    return further if further[0] else (each.top, use.name)
        return None, ""

    def _imported(self, node: ast.AST, module: Module) -> Path | None:
        if isinstance(node, ast.Attribute):
            owner = self._imported(node.value, module)
            return owner and owner / module.plain(node.attr)
        if isinstance(node, ast.Name):
            node = next(iter(module.bindings(self._uses[node])), node)
        return module.imported(node) if isinstance(node, ast.alias) else None

    def _mentions(self, module: Module) -> Iterator[int]:
        """In `__all__` and in quoted types, and in comments where the word looks like code."""
        old, is_top = self._asked.old, module.top in self._homes
        in_code = set(module.places(ast.dump(module.top.node)))
        for node in module.nodes:
            if not (isinstance(node, ast.Constant) and isinstance(node.value, str)):
                continue
            places, above = module.places(node.value), [node, *module.above(node)]
            if isinstance(above[1], ast.Expr):
                in_code -= {*places}
            elif places and isinstance(above[1], ast.JoinedStr) and node.value.rstrip()[-1] == "=":
                if any(module.places(use.spelling) == places[-1:] for use in module.uses):
                    raise _UnprovenError  # `f"{x=}"` prints the name.
            elif places and is_top and _names_things(above):
                yield from places
            elif places and self._modules[1:] and _is_argument_name(node.value, above[1]):
                raise _UnprovenError  # As in `getattr(module, "name")`, or `mock.patch`.
        spans: list[Any] = [home.node for home, owner in self._homes.items() if owner is module]
        for start in set(module.starts) - in_code:
            before, after = module.text[start - 1 : start], module.text[start + len(old) :][:1]
            is_code = before == "`" or after == "(" or re.search(r"_|\d|.[A-Z]", old)
            line = module.text.count("\n", 0, start) + 1
            near = is_top or any(node.lineno <= line <= node.end_lineno for node in spans)
            if is_code and near and before != ".":
                yield start


def _is_argument_name(text: str, parent: ast.AST) -> bool:
    return isinstance(parent, ast.Call) and text.replace(".", "_").isidentifier()


def _names_things(above: list[ast.AST]) -> bool:
    """Whether a string, which comes first in `above`, is in `__all__` or is a quoted type."""
    for node, parent in pairwise(above):
        if isinstance(parent, ast.Subscript) and "Literal" in ast.unparse(parent.value):
            return False
        if node in (getattr(parent, "annotation", None), getattr(parent, "returns", None)):
            return not any(isinstance(inner, ast.Call) for inner in above)
        if isinstance(parent, ast.stmt):
            return ast.unparse(parent).startswith("__all__")
    return False


def _rebound(module: Module, new: str, asked: Renaming) -> Iterator[str]:
    """A renaming is safe if the new program binds every name as the old one did."""

    def bindings(uses: list[Use]) -> list[tuple[int, bool]]:
        first: dict[tuple[Scope | None, str], int] = {}
        return [(first.setdefault((u.home, u.name), n), not u.home) for n, u in enumerate(uses)]

    if uses := uses_in(new):  # If not, its syntax is the fault.
        pairs = zip(module.uses, bindings(module.uses), bindings(uses), strict=True)
        if use := next((use for use, before, after in pairs if before != after), None):
            yield f"changes what {use.name} refers to at line {use.row + 1} of {module.name}"
