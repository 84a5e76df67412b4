"""Resolves each name in Python code to the scope that binds it."""

import ast
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(eq=False)
class Scope:
    node: ast.AST
    parent: "Scope | None" = None
    bound: set[str] = field(default_factory=set)
    declared: dict[str, ast.Global | ast.Nonlocal] = field(default_factory=dict)

    def outwards(self) -> Iterator["Scope"]:
        yield self
        if self.parent:
            yield from self.parent.outwards()

    def home_of(self, name: str) -> "Scope | None":
        """None for a builtin, or a name that nothing binds."""
        *inner, module = self.outwards()
        for scope in inner:
            if scope is self or not isinstance(scope.node, ast.ClassDef):
                if isinstance(scope.declared.get(name), ast.Global):
                    break
                if name in scope.bound and name not in scope.declared:
                    return scope
        return module if name in module.bound else None


@dataclass(frozen=True)
class Use:
    """One place where a name is bound, read or declared."""

    name: str
    spelling: str
    node: ast.AST
    scope: Scope
    binds: bool

    @property
    def home(self) -> Scope | None:
        return self.scope.home_of(self.name)

    @property
    def row(self) -> int:
        return int(getattr(self.node, "lineno", 1)) - 1


def uses_in(code: str, name_of: Callable[[str], str] = str) -> list[Use] | None:
    """None if the code does not parse. `name_of` gives the name that a spelling stands for."""
    uses: list[Use] = []

    def visit(node: ast.AST, scope: Scope, owner: Scope) -> None:
        """`owner` is the function whose head this may be. A head is evaluated outside it."""
        for spelling, binds in _spellings(node):
            place = owner if isinstance(node, ast.arg) else scope
            uses.append(Use(name := name_of(spelling), spelling, node, place, binds))
            if isinstance(node, ast.Global | ast.Nonlocal):
                place.declared[name] = node
            elif binds:
                place.bound.add(name)
                if isinstance(place.declared.get(name), ast.Global):
                    module.bound.add(name)
        inside: list[ast.AST] = []
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            owner = Scope(node, scope)
            inside += node.body if isinstance(node.body, list) else [node.body]
        elif isinstance(node, _COMPREHENSIONS):
            owner, first = Scope(node, scope), node.generators[0]
            visit(first.iter, scope, owner)
            others = (child for child in ast.iter_child_nodes(node) if child is not first)
            for child in (first.target, *first.ifs, *others):
                visit(child, owner, owner)
            return
        elif isinstance(node, ast.NamedExpr):
            outer = next(s for s in scope.outwards() if not isinstance(s.node, _COMPREHENSIONS))
            visit(node.target, outer, owner)
            visit(node.value, scope, owner)
            return
        for child in ast.iter_child_nodes(node):
            visit(child, owner if child in inside else scope, owner)

    try:
        with warnings.catch_warnings(action="ignore"):
            module = Scope(ast.parse(code))
        visit(module.node, module, module)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return uses


def _spellings(node: ast.AST) -> list[tuple[str, bool]]:
    """The names in the node itself, and whether it binds each."""
    match node:
        case ast.Name():
            return [(node.id, not isinstance(node.ctx, ast.Load))]
        case ast.arg():
            return [(node.arg, True)]
        case ast.alias():
            return [(node.asname or node.name.partition(".")[0], True)]
        case ast.Global() | ast.Nonlocal():
            return [(name, False) for name in node.names]
    name = getattr(node, "name", None) or getattr(node, "rest", None)  # Of a `def`, or a pattern.
    return [(name, True)] if isinstance(name, str) else []
