"""Counts the brackets and quotes that a piece of code leaves unmatched, in any language."""

import re
from pathlib import Path

PROSE = (".md", ".markdown", ".txt", ".rst")
TRIPLE = re.compile("\"{3}|'{3}")
_HASHED = ("", ".py", ".sh", ".rb", ".toml", ".yaml", ".yml", ".pl", ".r", *PROSE)
_PAIRS = {")": "(", "]": "[", "}": "{"}
_STRINGS = (
    r'"""(?:\\.|[^\\])*?"""',
    r"'''(?:\\.|[^\\])*?'''",
    r"`(?:\\.|[^\\`])*`",
    r'"(?!"")(?:\\.|[^\\"\n])*"',
    # After a word it is an apostrophe, unless the word is a prefix such as f.
    r"(?:\b(?i:[bfru]|[bf]r|r[bf])|(?<!\w))'(?!'')(?:\\.|[^\\'\n])*'",
)
_COMMENTS = {"#": r"(?<!\S)#[^\n]*", "//": r"//[^\n]*|/\*.*?\*/"}
_MARKS = r"""(?P<mark>[][(){}`]|"(?:"")?|(?<!\w)'(?:'')?)"""


def comment_marker(name: str) -> str:
    """What starts a comment in a file of this name."""
    return "#" if Path(name).suffix.lower() in _HASHED else "//"


def unmatched(code: str, name: str = "") -> int:
    """Those inside strings and comments do not count."""
    tokens = "|".join([*_STRINGS, _COMMENTS[comment_marker(name)], _MARKS])
    opened: list[str] = []
    strays = 0
    for mark in filter(None, re.findall(tokens, code, re.DOTALL)):
        if mark in _PAIRS.values():
            opened.append(mark)
        elif opened and opened[-1] == _PAIRS.get(mark):
            opened.pop()
        else:
            strays += 1
    return strays + len(opened)
