"""The part of a file that a model sees around a cursor."""

import re

from specchat.tasks.syntax.brackets import TRIPLE, unmatched
from specchat.tasks.syntax.indents import CLOSER, indent_of

_IMPORT = re.compile(
    r"(?m)^(?:(?:import|package|using|(?:pub )?use|#include|require\w*)\b|from \S+ import\b"
    r"|(?:const|let|var) .*\brequire\().*\n"
)
_NO_CODE = re.compile(r"\s*(?:$|#|//|/\*|\*|\{$)")
_LONGEST_IMPORT = 200  # Lines.


def above(prefix: str, size: int, name: str = "") -> tuple[str, int]:
    """The last two to three times `size` characters, behind the imports and the heads over them.

    With where those characters start. That moves in steps, so that typing on keeps the cache.
    """
    line_start = prefix.rfind("\n") + 1
    start = prefix.rfind("\n", 0, max(line_start - 2 * size, 0) // size * size) + 1
    quotes = [found.start() for found in TRIPLE.finditer(prefix, 0, start)]
    if len(quotes) % 2 and start - quotes[-1] < 4 * size:  # Or code would look like its text.
        start = prefix.rfind("\n", 0, quotes[-1]) + 1
    skipped, kept = prefix[:start], prefix[start:]
    imports = "".join(
        _statement(skipped, found.start(), name) for found in _IMPORT.finditer(skipped)
    )
    return imports + "\n" * bool(imports) + _heads(skipped, kept) + kept, start


def below(suffix: str, size: int) -> str:
    """About `size` characters, in whole lines."""
    end = suffix.find("\n", size)
    return suffix if end < 0 else suffix[: end + 1]


def _statement(text: str, start: int, name: str) -> str:
    """The line at `start`, and those that it needs to close its brackets."""
    end = start
    for _ in range(_LONGEST_IMPORT):
        end = text.find("\n", end) + 1 or len(text)
        if not unmatched(text[start:end], name):
            return text[start:end]
    return ""


def _heads(skipped: str, kept: str) -> str:
    """The lines of `skipped` that open the blocks in which `kept` begins."""
    first = next((line for line in kept.split("\n") if not _NO_CODE.match(line)), "")
    depth, heads = indent_of(first) + bool(CLOSER.match(first)), []
    in_signature = False  # One of several lines, which are read from its closing bracket upwards.
    for line in reversed(skipped.split("\n")):
        if not depth:
            break
        if _NO_CODE.match(line):
            continue
        if indent_of(line) < depth:
            depth = indent_of(line) + bool(CLOSER.match(line))
            in_signature = line.lstrip().startswith(")")
        elif not in_signature:
            continue
        heads.append(f"{line}\n")
    return "".join(reversed(heads))
