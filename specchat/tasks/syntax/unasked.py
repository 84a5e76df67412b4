"""Takes changes that the instruction did not ask for out of a rewrite."""

import difflib
import re

from specchat.tasks.syntax.brackets import comment_marker

_ABOUT_LAYOUT = re.compile(r"indent|\btabs?\b|\bspaces\b|format|translate|convert", re.IGNORECASE)
_ADDS_COMMENTS = re.compile(
    r"(?:add|write)(?: (?!and\b|with\b|to\b)[\w-]+){0,3} (?:docstring|comment)s?"
    r"(?: (?:to|for|above|before|on|at|in|that|which|saying|explaining)\b"
    r"(?:(?!\b(?:and|then|also)\b)[^.,;]|\.\w)*)?\.?",
    re.IGNORECASE,
)


def without_unasked(old: str, new: str, instruction: str, name: str) -> str:
    if not _ABOUT_LAYOUT.search(instruction):
        new = _with_tabs_of(old, new)
    if _ADDS_COMMENTS.fullmatch(instruction.strip()):
        new = _with_code_of(old, new, comment_marker(name))
    return new


def _with_tabs_of(old: str, new: str) -> str:
    """Models tend to indent with spaces, which would change every line of a file that has tabs."""
    indents = re.findall(r"(?m)^ +(?=[^\s*])", new)
    had_only_tabs = set(re.findall(r"(?m)^(\t|  )", old)) == {"\t"}
    if not (had_only_tabs and indents) or re.search(r"(?m)^\t", new):
        return new
    unit = min(indents)
    return re.sub(rf"(?m)^(?:{unit})+", lambda indent: indent[0].replace(unit, "\t"), new)


def _with_code_of(old: str, new: str, marker: str) -> str:
    """The comments of `new` around the code of `old`. If it has no new comment, `new` itself."""
    before, after = old.split("\n"), new.split("\n")
    was_comment, is_comment = _comment_lines(old, marker), _comment_lines(new, marker)
    if not {after[n] for n in is_comment} - set(before):
        return new
    rows = []
    for _, a0, a1, b0, b1 in difflib.SequenceMatcher(None, before, after, False).get_opcodes():
        rewords = not is_comment.isdisjoint(range(b0, b1))
        kept = [before[n] for n in range(a0, a1) if not (rewords and n in was_comment)]
        for n in range(b0, b1):
            if n in is_comment or (not after[n].strip() and "".join(kept[:1]).strip()):
                rows.append(after[n])
            elif kept:  # The old line stands, though it may have gained a comment at its end.
                row = kept.pop(0)
                gained = re.match(rf"{re.escape(row)}\s+{re.escape(marker)}", after[n])
                rows.append(after[n] if gained else row)
        rows += kept
    return "\n".join(rows)


def _comment_lines(code: str, marker: str) -> set[int]:
    """Lines that hold only a comment or a part of a docstring, counted from 0."""
    line = r"#(?![a-z]|\[)" if marker == "#" else re.escape(marker)
    blocks = r'""".*?"""|\'\'\'.*?\'\'\'|/\*.*?\*/|<!--.*?-->'
    lines: set[int] = set()
    # The last two alternatives step over strings that start in the middle of a line.
    pattern = rf"^[ \t]*({line}[^\n]*|r?(?:{blocks}))[ \t]*$|\"\"\".*?\"\"\"|'''.*?'''"
    for match in re.finditer(pattern, code, re.MULTILINE | re.DOTALL):
        if match[1]:
            first = code.count("\n", 0, match.start())
            lines.update(range(first, first + match[0].count("\n") + 1))
    return lines
