"""Rename each name in Python's own modules with the parser, and check the compiled code.

python scripts/measure/renames.py [MODULE ...]

A name is one that a module binds anywhere: a variable, a parameter, a function, a class, a method
or an import. The check shares no code with the parser. It compiles the module before and after,
and requires the same instructions, with the same attributes and constants, and each variable
renamed in all of its uses or in none. Keywords must go on matching the module's own functions.
"""

import ast
import dis
import importlib.util
import inspect
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import CodeType

from specchat.tasks.editing.edit import Edit

MODULES = """abc base64 bisect bz2 calendar cmd code codeop colorsys compileall contextlib copy
copyreg csv dbm.dumb email.utils filecmp fileinput fnmatch fractions genericpath getopt getpass glob
graphlib gzip hashlib heapq hmac html.parser http.cookies json.decoder json.encoder json.scanner
linecache lzma mimetypes netrc numbers operator posixpath pprint py_compile pyclbr queue quopri
random reprlib rlcompleter runpy sched secrets selectors shelve shlex string stringprep symtable
tabnanny textwrap timeit tokenize tomllib._parser types wave weakref zipapp"""
_MARK = "_renamed"
_UNORDERED = ("LOAD_CLOSURE", "MAKE_CELL")  # The compiler sorts these by name.


def bound_names(tree: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
    return names - {"*"}


def differences(old: str, new: str) -> list[str]:
    """Of two programs that should differ only in that some names end in `_MARK`.

    Annotations are compiled as code, so that the names in them are checked too.
    """
    eager = (re.sub("from __future__ import annotations.*", "", text) for text in (old, new))
    before, after = (compile(text, "<module>", "exec", optimize=2) for text in eager)
    spellings: dict[tuple[int, str], set[str]] = defaultdict(set)
    found = [*_compare(before, after, spellings, _texts_that_name(ast.parse(new)))]
    found += [f"{name} is half renamed" for (_, name), each in spellings.items() if len(each) > 1]
    return [*found, *_keywords(ast.parse(old), ast.parse(new))]


def _compare(
    old: CodeType, new: CodeType, spellings: dict[tuple[int, str], set[str]], free: set[str]
) -> Iterator[str]:
    before, after = (
        [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for code in (old, new)
    )
    if [step.opname for step in before] != [step.opname for step in after]:
        yield f"{old.co_name} has other instructions"
        return
    is_class = old.co_name != "<module>" and not old.co_flags & inspect.CO_OPTIMIZED
    members = {step.argval for step in before if is_class and step.opname == "STORE_NAME"}
    for a, b in zip(before, after, strict=True):
        if isinstance(a.argval, CodeType):
            yield from _compare(a.argval, b.argval, spellings, free)
        elif a.opcode in dis.hasjrel or a.opname in (*_UNORDERED, "KW_NAMES"):
            continue
        elif a.opname.endswith(("_FAST", "_DEREF", "CLASSDEREF")):
            spellings[id(old), a.argval].add(b.argval)
        elif a.opname.endswith(("_NAME", "_GLOBAL")) and "IMPORT" not in a.opname:
            spellings[id(old) * (a.argval in members), a.argval] |= {
                b.argval,
                *members & {a.argval},
            }
        elif a.argval != b.argval:
            changed = {*b.argval} - {*a.argval} if isinstance(b.argval, tuple) else {b.argval}
            is_name = all(text.rpartition(".")[2] in free or "<locals>" in text for text in changed)
            if a.opname != "LOAD_CONST" or not is_name:
                yield f"{a.opname} {a.argval!r} became {b.argval!r}"


def _texts_that_name(tree: ast.AST) -> set[str]:
    """The constants that the compiler makes from names, and those that `__all__` may list."""
    classes = (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    inner = {e.name for c in classes for e in ast.walk(c) if isinstance(e, ast.ClassDef)}
    return {name for name in bound_names(tree) if name.endswith(_MARK)} | inner


def _keywords(old: ast.AST, new: ast.AST) -> Iterator[str]:
    """A keyword changes if, and only if, it is for a parameter of ours that has changed."""
    parameters = {
        node.name: {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        for node in ast.walk(new)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    }
    calls = ([node for node in ast.walk(tree) if isinstance(node, ast.Call)] for tree in (old, new))
    for before, after in zip(*calls, strict=True):
        own = parameters.get(getattr(after.func, "id", ""), set())
        for a, b in zip(before.keywords, after.keywords, strict=True):
            if (a.arg != b.arg) != (f"{a.arg}{_MARK}" in own):
                yield f"the keyword {a.arg} at line {a.lineno} does not match its function"


def check(module: str) -> Counter[str]:
    spec = importlib.util.find_spec(module)
    assert spec is not None
    path = Path(str(spec.origin) if spec.has_location else spec.loader_state.filename)
    text, counts = path.read_text("utf-8"), Counter[str]()
    for name in sorted(bound_names(ast.parse(text))):
        done = Edit.of({path.name: text}, f"Rename {name} to {name}{_MARK}.").renamed
        if not done or done.held_back:
            counts["held back" if done else "left to the model"] += 1
            continue
        found = differences(text, done.rewrites[0].new) if done.changed else ["nothing changed"]
        counts["different" if found else "the same"] += 1
        if found:
            print(f"{module}: {name}: {found[0]}")
    return counts


def main() -> None:
    modules = sys.argv[1:] or MODULES.split()
    counts = sum(map(check, modules), Counter[str]())
    accepted = counts["the same"] + counts["different"]
    print(f"{counts.total()} names in {len(modules)} modules: {dict(counts)}")
    print(f"The parser took {accepted / counts.total():.0%}, and {counts['different']} differ.")
    sys.exit(bool(counts["different"]))


if __name__ == "__main__":
    main()
