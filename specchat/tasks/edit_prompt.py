"""Words an edit for the model. `scripts/measure/edits.py` measures how often that succeeds.

Small models copy a file more faithfully when an edit is put as a commit, and after seeing a few.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from specchat.storage.files import TextFile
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
        "def shout(text):\n    return text.upper()",
        "Add a docstring to shout.",
        'def shout(text):\n    """Return the text in capitals."""\n    return text.upper()',
    ),
    (
        "a.js",
        "function last(list) {\n  return list[list.length - 1];\n}",
        "Throw an error in last if list is null.",
        'function last(list) {\n  if (list === null) {\n    throw new Error("list is null");\n  }\n'
        "  return list[list.length - 1];\n}",
    ),
)


def example_turns() -> list[Message]:
    turns = []
    for name, before, instruction, after in _EXAMPLES:
        turns += [task_turn(name, before, instruction), Message("assistant", _block(name, after))]
    return turns


def task_turn(name: str, text: str, instruction: str, context: Sequence[TextFile] = ()) -> Message:
    others = "".join(
        f"{file.path.name}, for reference only:\n{_block(file.path.name, file.text.rstrip())}\n\n"
        for file in context
    )
    return Message(
        "user",
        f"{others}Code before the commit:\n{_block(name, text)}\n\n"
        f"Commit message: {instruction.strip()}\n\nShow the code after the commit.",
    )


def opening_line(name: str, text: str) -> str:
    suffix = re.sub(r"\W", "", Path(name).suffix.lower())
    return f"{fence_for(text)}{_LANGUAGES.get(suffix, suffix)}\n"


def _block(name: str, text: str) -> str:
    return f"{opening_line(name, text)}{text}\n{fence_for(text)}"
