"""Finds a file's functions and classes by their look, and the one that an instruction is about."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from specchat.storage.files import lines_of
from specchat.tasks.syntax.blocks import CLOSER, indent_of
from specchat.tasks.syntax.brackets import unmatched

_HEAD = re.compile(
    r"""[ \t]*(?:
        (?:[a-z]+(?:\(\w+\))?[ ]+)*  # Modifiers, such as pub(crate).
        (?:def|class|fn|fun|func|function\*?|struct|interface|enum|trait|sub)[ ]+
        (?:\([^()]*\)[ ]*|self\.)?  # A receiver.
        (\w+)(?=[ ]*(?:[(<\[{:]|$)|[ ]+(?:extends|implements)\b)
      | (?:export[ ]+)?(?:const|let|var)[ ]+(\w+)[ ]*=.*(?:=>|\bfunction\b)
      | (?:[\w<>\[\],.:*&]+[ ]+)*[*&]*(?:\w+::)?  # A return type, as in C and Java.
        (?!(?:if|for|while|switch|catch|function|func|match)\b)
        (\w+)[ ]?\([^;()]*\)[^;=(){}]*\{$
    )""",
    re.VERBOSE,
)
_LONGEST_HEAD = 300  # Characters. A longer line is data, or minified.
_PREAMBLE = re.compile(r"\s*(?:@|//|/\*|\*[ /\n]|#[ \[\n])")
_INSIDE = r"(?i:\b(?:in|inside|within) )(?:the )?(?:(?:function|method|class) )?`?(?:\w+\.)?{}\b"
_LISTED = r"\b{0}\W*(?:,| and | or )|(?:,| and| or) \W?{0}\b"
_PLACE = r"(?:in|inside|within)(?: [\w.`()]+){1,3}"
_RENAMING = re.compile(
    rf"(?:{_PLACE},? )?rename (?:the )?(?:[a-z]+ ){{0,2}}?"
    r"\W?(?!(?:function|method|class|variable|it|this|the)\b)(\w+)\W*"
    rf"(?:variable |function |method |class )?(?:{_PLACE} )?(?:to|as) \W?(\w+)\W*(?:{_PLACE})?",
    re.IGNORECASE,
)
_BEYOND_ONE_DEFINITION = re.compile(
    r"\b(?:renam\w*|names?(?= (?:of|to)\b)|call(?:s|ers?)?|us(?:es|ages?)|everywhere|throughout"
    r"|all|every|each|others?|like|file|imports?|move|remove|delete|replace|inline|extract|split"
    r"|merge|async|signature|(?:add|new|take|accept)s?(?: \w+){0,3} (?:parameter|argument)s?)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Definition:
    name: str
    first: int
    last: int
    """Lines count from 1, and include the comments and decorators just above."""


def definitions(text: str) -> list[Definition]:
    rows, found = lines_of(text), []
    for at, row in enumerate(rows):
        brace = " {" * ("".join(rows[at + 1 : at + 2]).strip() == "{")
        if len(row) < _LONGEST_HEAD and (head := _HEAD.match(row.rstrip() + brace)):
            first = at
            while first and _PREAMBLE.match(rows[first - 1]):
                first -= 1
            found.append(Definition(head[head.lastindex or 0], first + 1, _end(rows, at)))
    return found


def named_definition(text: str, instruction: str, file_name: str) -> Definition | None:
    """The one definition that `instruction` is about, if it can be carried out there alone.

    For a renaming, it is the stretch from the name's first use to its last.
    """
    every = definitions(text)
    named = [d for d in every if _mentions(instruction, d.name)]
    inside = [d for d in named if re.search(_INSIDE.format(d.name), instruction)]
    if (names := renaming(instruction)) and not inside:
        rows = lines_of(text)
        uses = [n for n, row in enumerate(rows, 1) if re.search(rf"\b{names[0]}\b", row)]
        named = [d for d in every if uses and d.first <= uses[0] and uses[-1] <= d.last]
        if uses and not named:
            first = min([uses[0], *(d.first for d in every if d.first <= uses[0] <= d.last)])
            last = max([uses[-1], *(d.last for d in every if d.first <= uses[-1] <= d.last)])
            named = [Definition(names[0], first, last)]
    elif _BEYOND_ONE_DEFINITION.search(instruction):
        named = inside
    # A class and one of its methods stand for the method.
    named = [d for d in named if not any(d.first < e.first <= d.last for e in named)]
    if len(named) != 1:
        return None
    others = {d.name for d in every if d.name in instruction} - {named[0].name}
    if any(re.search(_LISTED.format(name), instruction) for name in others):
        return None
    # Indentation misleads where a string runs over several lines.
    code = "".join(lines_of(text)[named[0].first - 1 : named[0].last])
    return None if unmatched(code, file_name) else named[0]


def renaming(instruction: str) -> tuple[str, str] | None:
    """The old name and the new, if all that `instruction` asks for is one renaming."""
    match = _RENAMING.fullmatch(instruction.strip())
    return (match[1], match[2]) if match else None


def _end(rows: Sequence[str], head: int) -> int:
    depth, end = indent_of(rows[head]), head + 1
    for at in range(head + 1, len(rows)):
        if not (line := rows[at].strip()):
            continue
        if indent_of(rows[at]) > depth or line == "{":
            end = at + 1
        elif indent_of(rows[at]) == depth and CLOSER.match(line):
            end = at + 1
            if not line.endswith((":", "{", ")")):  # Those only end a long signature.
                break
        elif not line.startswith(("#", "//")):
            break
    return end


def _mentions(instruction: str, name: str) -> bool:
    """A name that is also a plain word counts only where the sentence uses it as a name."""
    if name not in instruction:
        return False
    if not (name.isalpha() and name[1:].islower()):
        return bool(re.search(rf"\b{name}\b", instruction))
    kind = "(?:function|method|class)"
    leads = "in|inside|within|to|of|for|from|above|before|make|give|document"
    ending = r"(?=[.,:;]|$| (?:that|which|so|to|for|if|when|an?|returns?|raise|throw|should)\b)"
    forms = (
        rf"[`.]{name}\b|\b{name}\(|\b{name} {kind}|{kind} {name}\b|^{name} (?:should|must)\b",
        rf"(?i:\b(?:{leads}) ){name}{ending}",
    )
    return bool(re.search("|".join(forms), instruction))
