"""Tells a rewrite that would harm a file from one that changes it."""

import json
import re
import tomllib
import warnings
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from specchat.errors import first_line
from specchat.tasks.syntax.definitions import definitions

_FEW_WORDS = 8  # A shorter text has too little in it to judge by.


def text_lost(old: str, new: str) -> str | None:
    """Why `new` looks like a fragment or a remark in the place of `old`, if it does.

    A translation keeps few words, and a deletion much less text. Neither does both.
    """
    before, after = (re.findall(r"\w+", text) for text in (old, new))
    if len(before) >= _FEW_WORDS and len(new) < len(old) / 2:
        kept = (Counter(pairwise(before)) & Counter(pairwise(after))).total() / (len(before) - 1)
        if kept < 0.25:
            return f"drops most of the text, and keeps only {kept:.0%} of it"
    # A docstring can be longer than the function that it has replaced.
    had, has = len(definitions(old)), len(definitions(new))
    if has < had / 2:
        return f"drops {f'{had - has} of the {had} definitions' if had > 1 else 'the definition'}"
    return None


def syntax_broken(name: str, old: str, new: str) -> str | None:
    """Why `new` does not parse, if `old` did and is Python, JSON or TOML."""
    suffix = ".py" if re.match(r"#!.*\bpython", old) else Path(name).suffix.lower()
    if suffix not in _PARSERS:
        return None
    language, parse = _PARSERS[suffix]
    problem = _problem(parse, new)
    if problem is None or _problem(parse, old):
        return None
    return f"is not valid {language} ({problem})"


def _problem(parse: Callable[[str], object], text: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            parse(text)
    except SyntaxError as error:
        return f"line {error.lineno}: {error.msg}"
    except (ValueError, RecursionError, MemoryError) as error:
        return first_line(error)
    return None


def _compile(code: str) -> object:
    """Unlike `ast.parse`, this refuses a `return` that has lost its function."""
    return compile(code, "<rewrite>", "exec", dont_inherit=True)


_PARSERS: dict[str, tuple[str, Callable[[str], object]]] = {
    **dict.fromkeys((".py", ".pyi", ".pyw"), ("Python", _compile)),
    **dict.fromkeys((".json", ".ipynb"), ("JSON", json.loads)),
    ".toml": ("TOML", tomllib.loads),
}
