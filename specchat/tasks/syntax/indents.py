"""How a file is indented, and what its indentation says of its blocks."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

from specchat.errors import UsageError

CLOSER = re.compile(r"\s*(?:[)\]}]|(?:end|fi|done|esac)\b|</)")
HEAD_END = re.compile(r"(?:[:{(\[]|=>|\b(?:do|then))\s*$")
_MAKEFILE = re.compile(r"(?i)(?:gnu)?makefile\b.*|.*\.mk")
_BY_TWO = ".js .jsx .mjs .cjs .ts .tsx .json .yaml .yml .html .css .rb .sh"


def indent_of(line: str) -> int:
    expanded = line.expandtabs(4)
    return len(expanded) - len(expanded.lstrip())


def margin_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def own_indent(text: str) -> str:
    """The commonest step, if there is any. One space only lines up the stars of a comment."""
    margins = ["", *(margin_of(line) for line in text.split("\n") if line.strip())]
    steps = Counter(new[len(old) :] for old, new in pairwise(margins) if new.startswith(old))
    return next((step for step, _ in steps.most_common() if step not in ("", " ")), "")


def indent_unit(name: str, text: str) -> str:
    """The file's own, or else its language's. `make` takes only tabs."""
    suffix = Path(name).suffix.lower()
    usual = "\t" if suffix == ".go" else "  " if suffix in _BY_TWO.split() else "    "
    return "\t" if _MAKEFILE.fullmatch(name) else own_indent(text) or usual


def next_margin(name: str, line: str, unit: str) -> str:
    """That of the line after `line`."""
    is_rule = _MAKEFILE.fullmatch(name) and re.match(r"[^\s#=][^=]*:(?!=)", line)
    opens = HEAD_END.search(line) and not line.lstrip().startswith(("#", "//"))
    return margin_of(line) + unit * bool(is_rule or opens)


def cursor_offset(text: str, line: int | None, column: int | None) -> int:
    """Lines and columns count from 1. The defaults are the file's end and the line's end."""
    if line is None:
        if column is not None:
            raise UsageError("--column needs a line. Add --line.")
        return len(text)
    lines = text.split("\n")
    if not 0 < line <= len(lines):
        raise UsageError(f"--line must be from 1 to {len(lines)} in this file, not {line}.")
    last = len(lines[line - 1]) + 1
    if column is not None and not 0 < column <= last:
        raise UsageError(f"--column must be from 1 to {last} on line {line}, not {column}.")
    return sum(len(above) + 1 for above in lines[: line - 1]) + (column or last) - 1
