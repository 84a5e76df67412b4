"""Words an edit for the model. `scripts/measure/edits.py` measures how often that succeeds.

Small models copy a file more faithfully when an edit is put as a commit, and after seeing a few.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from specchat.storage.files import TextFile
from specchat.tasks.editing.parts import Part
from specchat.text.code_block import fence_for
from specchat.text.messages import Message

_LANGUAGES = {"py": "python", "js": "javascript", "ts": "typescript", "rs": "rust", "txt": "text"}
# A file's name, its text, an instruction, and the text afterwards.
_EXAMPLES = (
    (
        "a.py",
        "def area(w, h):\n    size = w * h\n    log(size)\n    return size\n\n\nshow(area(2, 3))",
        "Remove the log call.",
        "def area(w, h):\n    size = w * h\n    return size\n\n\nshow(area(2, 3))",
    ),
    (
        "a.py",
        "def shout(text):\n    return clean(text).upper() + mark(text)",
        "Add a docstring to shout.",
        'def shout(text):\n    """Return the text in capitals."""\n'
        "    return clean(text).upper() + mark(text)",
    ),
    (
        "a.c",
        "#define MAX 8\n\nint clip(int n) {\n    return n > MAX ? MAX : n;\n}",
        "Rename MAX to LIMIT.",
        "#define LIMIT 8\n\nint clip(int n) {\n    return n > LIMIT ? LIMIT : n;\n}",
    ),
    (
        "a.go",
        "func Half(n int) int {\n\treturn n / 2\n}",
        "Add a comment to Half.",
        "// Half returns half of n.\nfunc Half(n int) int {\n\treturn n / 2\n}",
    ),
    ("a.py", "def spare(a):\n    return a + 1", "Get rid of the function spare.", ""),
    (
        "a.js",
        "function last(list) {\n  return copy(list[size(list) - 1]);\n}",
        "Throw an error in last if list is null.",
        'function last(list) {\n  if (list === null) {\n    throw new Error("list is null");\n  }\n'
        "  return copy(list[size(list) - 1]);\n}",
    ),
)
_TAGS = "<file>", "</file>"


def turns(
    parts: Sequence[Part],
    written: Sequence[str],
    instruction: str,
    context: Sequence[TextFile],
    examples: bool,
) -> tuple[list[Message], str]:
    """The conversation that asks for the first part that is not written, and the reply's start.

    Each part is a turn of its own, since a small model copies one block better than several.
    """
    messages = []
    for name, before, asked, after in _EXAMPLES if examples else ():
        messages += [_asking(name, before, asked), Message("assistant", _block(name, after))]
    others = [(file.path.name, file.text.rstrip()) for file in context]
    if not parts[0].body:  # A new file is written with the others in view.
        others += [(Path(part.name).name, part.body) for part in parts if part.body]
    lead = "".join(
        f"{name}, for reference only:\n{_block(name, text)}\n\n" for name, text in others
    )
    by_name = len({part.name for part in parts}) > 1
    for number, part in enumerate(parts[: len(written) + 1]):
        name = Path(part.name).name
        messages.append(_asking(name, part.body, instruction, "" if number else lead, by_name))
        messages += [Message("assistant", _block(name, t)) for t in written[number : number + 1]]
    return messages, f"{fences(part.name, part.body)[0]}\n"


def fences(name: str, text: str) -> tuple[str, str]:
    """A small model loses track of a fence round fences, so such a text stands between tags."""
    if "```" in text and not any(tag in text for tag in _TAGS):
        return _TAGS
    suffix = re.sub(r"\W", "", Path(name).suffix.lower())
    return fence_for(text) + _LANGUAGES.get(suffix, suffix), fence_for(text)


def _asking(
    name: str, text: str, instruction: str, lead: str = "", by_name: bool = False
) -> Message:
    if not text:
        wanted = f"Write the file {name}{', with the imports that it needs' * bool(lead)}."
        return Message("user", f"{lead}{wanted} {instruction.strip()}")
    before, after = (name, name) if by_name else ("Code", "the code")
    return Message(
        "user",
        f"{lead}{before} before the commit:\n{_block(name, text)}\n\n"
        f"Commit message: {instruction.strip()}\n\nShow {after} after the commit.",
    )


def _block(name: str, text: str) -> str:
    opening, closing = fences(name, text)
    return "\n".join(filter(None, (opening, text, closing)))
