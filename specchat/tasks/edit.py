"""Rewrites a file or some of its lines, with the original as the draft."""

import difflib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from specchat.decoding.events import Request
from specchat.decoding.tally import Tally
from specchat.errors import UsageError, UserError
from specchat.settings.defaults import CODE_TEMP
from specchat.settings.options import Settings
from specchat.storage.files import TextFile, lines_of
from specchat.tasks.edit_prompt import example_turns, opening_line, task_turn
from specchat.tasks.editing.instruction import Intent, Renaming, named_definition
from specchat.tasks.editing.judge import judge
from specchat.tasks.editing.rename import renamed
from specchat.tasks.editing.rewrite import Rewrite
from specchat.tasks.requests import ChatRequest
from specchat.tasks.syntax.definitions import Definition, definitions
from specchat.text.code_block import fence_for
from specchat.text.tokenizer import Tokenizer

if TYPE_CHECKING:  # A command that uses the resident process imports no model's code.
    from specchat.runtime.pair import Pair

_ROOM_TO_GROW = 256  # Tokens that a rewrite may add, beyond any share of the original.


@dataclass(frozen=True)
class Selection:
    """The lines to rewrite. The model sees them without their margin and outer blank lines."""

    above: str
    body: str
    below: str
    margin: str

    def replaced_by(self, body: str) -> str:
        rows = (self.margin + row if row.strip() else row for row in lines_of(body))
        return self.above + "".join(rows) + self.below

    @property
    def fence(self) -> str:
        return fence_for(self.body)

    @property
    def rows(self) -> range:
        first = self.above.count("\n")
        return range(first, first + self.body.count("\n") + 1)


def select(text: str, lines: str | None = None) -> Selection:
    """`lines` is `A:B`, counted from 1 with both ends included. Either may be left out."""
    rows = lines_of(text)
    match = re.fullmatch(r"(\d{0,9}):(\d{0,9})|(\d{1,9})", lines or ":")
    first = int(match[1] or match[3] or 1) if match else 0
    last = int(match[2] or match[3] or len(rows)) if match else 0
    if rows and not 0 < first <= last <= len(rows):
        raise UsageError(
            f"--lines must be A:B, between 1 and {len(rows)} in this file, not {lines!r}."
        )
    filled = [n for n in range(first - 1, min(last, len(rows))) if rows[n].strip()]
    if not filled:
        raise UserError("There is no text to edit there. Name a file or --lines with some.")
    start, end = filled[0], filled[-1] + 1
    indents = [rows[n][: -len(rows[n].lstrip(" \t"))] for n in filled]
    margin = os.path.commonprefix(indents)  # noqa: RUF071 - These are not paths.
    body = "".join(row.removeprefix(margin) if row.strip() else row for row in rows[start:end])
    ending = "\n" if body.endswith("\n") else ""
    return Selection(
        "".join(rows[:start]), body.removesuffix("\n"), ending + "".join(rows[end:]), margin
    )


@dataclass(frozen=True)
class Edit:
    """An instruction, and the part of a text that it applies to."""

    text: str
    instruction: str
    name: str
    selection: Selection
    named: Definition | None
    """Set if the instruction, and not the user's `lines`, picked the selection."""
    renamed: Rewrite | None = None
    """Set if the instruction is a renaming, which needs no model."""

    @classmethod
    def of(cls, text: str, instruction: str, name: str, lines: str | None = None) -> "Edit":
        if not instruction.strip():
            raise UsageError(
                'The instruction is empty. Say what to change, as in "Add type hints."'
            )
        every = definitions(name, text)
        asked = Renaming.of(instruction, name, every)
        named = asked.inside if asked else named_definition(instruction, every)
        named = None if lines else named
        selection = select(text, f"{named.first}:{named.last}" if named else lines)
        done = renamed(name, text, asked, selection.rows) if asked else None
        return cls(text, instruction, name, selection, named, done)

    def judged(self, body: str) -> Rewrite:
        """`body` is a model's rewrite of the selection."""
        selection = self.selection
        if not Intent.of(self.instruction).about_layout:
            body = _with_tabs_of(selection.body, body)
        rows = slice(selection.rows.start, -selection.below.count("\n") or None)
        return judge(self.name, self.text, selection.replaced_by(body), self.instruction, rows)


def _with_tabs_of(old: str, new: str) -> str:
    """A file keeps its tabs as it keeps its line ends. Models tend to indent with spaces."""
    indents = re.findall(r"(?m)^ +(?=[^\s*])", new)
    had_only_tabs = set(re.findall(r"(?m)^(\t|  )", old)) == {"\t"}
    if not (had_only_tabs and indents) or re.search(r"(?m)^\t", new):
        return new
    unit = min(indents)
    return re.sub(rf"(?m)^(?:{unit})+", lambda indent: indent[0].replace(unit, "\t"), new)


def edit_request(
    pair: "Pair",
    settings: Settings,
    selection: Selection,
    instruction: str,
    name: str,
    context: Sequence[TextFile] = (),
) -> Request:
    from specchat.tasks.chat import chat_request

    task = task_turn(name, selection.body, instruction, context)
    capacity = pair.context.capacity
    if tokens := pair.tokenizer.far_over(task.content, capacity):
        raise _too_long(f"over {tokens}", capacity, bool(context))
    if settings.temp is None:
        settings = replace(settings, temp=CODE_TEMP)
    settings = replace(settings, schema=None, regex=None, format="text")
    settings = replace(settings, think="off", model_sampling=False)
    reference = pair.tokenizer.encode_inner(f"{selection.body}\n{selection.fence}")
    opening = opening_line(name, selection.body)
    for examples in (example_turns(), []):  # Where room is short, the user's text comes first.
        request = chat_request(pair, ChatRequest([*examples, task], settings, opening))
        needed = len(request.prompt) + len(reference)
        if needed + _ROOM_TO_GROW <= capacity:
            break
    if needed >= capacity:
        raise _too_long(str(needed), capacity, bool(context))
    return replace(
        request,
        reference=reference,
        rules=[partial(_ClosingFence, selection.fence)],
        max_tokens=settings.max_tokens or _longest_rewrite(reference),
    )


def respelled_lines(tokenizer: Tokenizer, text: str) -> dict[str, str]:
    """Lines that the tokenizer changes, even where the model only copies them: new to old."""
    rows = set(text.split("\n"))
    odd = sorted(row for row in rows if not (row.isascii() and row.isprintable()))
    spelled = {tokenizer.decode(tokenizer.encode_inner(row)): row for row in odd}
    return {new: old for new, old in spelled.items() if new not in rows}


def rewritten(pair: "Pair", selection: Selection, tally: Tally) -> str:
    """The whole file, with the model's text in the place of the selection."""
    originals = respelled_lines(pair.tokenizer, selection.body)
    spelled, capacity = pair.tokenizer.decode(tally.tokens), pair.context.capacity
    return selection.replaced_by(written_body(selection, tally, spelled, originals, capacity))


def written_body(
    selection: Selection, tally: Tally, spelled: str, originals: Mapping[str, str], capacity: int
) -> str:
    """The model's text. Only the closing fence shows that it is complete.

    `spelled` is the text of all its tokens, and `originals` the selection's `respelled_lines`.
    """
    after = spelled.removeprefix(tally.text)
    if not re.match(rf"\n{selection.fence}`*[ \t]*(\n|$)", after):
        raise UserError(
            f"The rewrite was cut short after {len(tally.tokens)} tokens, so nothing was changed. "
            + _why_cut_short(capacity, tally, after)
        )
    return "\n".join(originals.get(row, row) for row in tally.text.split("\n"))


def _too_long(tokens: str, capacity: int, with_context: bool) -> UserError:
    return UserError(
        f"The text and its rewrite need {tokens} tokens, and the context holds {capacity}. "
        f"Edit a part with --lines, {'name fewer --context files, ' * with_context}"
        "or raise --ctx-size."
    )


def _why_cut_short(capacity: int, tally: Tally, unshown: str) -> str:
    request = tally.request
    if tally.finish_reason == "stop" and unshown:
        return "It met a --stop string. Leave that out."
    if tally.finish_reason == "stop":
        return "The model ended with no closing fence. Reword the instruction, or use --lines."
    if len(request.prompt) + len(tally.tokens) >= capacity:
        return "The context is full. Raise --ctx-size, or edit a part with --lines."
    if len(tally.tokens) >= _longest_rewrite(request.reference):
        return "It had grown far longer than the original. If that is right, raise --max-tokens."
    return "Raise --max-tokens, or edit a part with --lines."


def _longest_rewrite(original: Sequence[int]) -> int:
    return 3 * len(original) + _ROOM_TO_GROW


class _ClosingFence:
    """Ends before the fence that closes the rewrite. Blocks that open inside it close first."""

    def __init__(self, fence: str) -> None:
        self._fence, self._held, self._inner_blocks = fence, "", 0

    def feed(self, text: str) -> tuple[str, bool]:
        shown = ""
        for char in text:
            if char == "\n":
                if self._closes() and not self._inner_blocks:
                    return shown, True
                if self._held.startswith(f"\n{self._fence}"):
                    self._inner_blocks += -1 if self._closes() else 1
                shown, self._held = shown + self._held, char
            elif self._held:  # Each line is held until it is whole.
                self._held += char
            else:
                shown += char
        return shown, False

    def flush(self) -> str:
        return "" if self._closes() and not self._inner_blocks else self._held

    def _closes(self) -> bool:
        return bool(re.fullmatch(rf"\n{self._fence}`*[ \t]*", self._held))


def patch(file: TextFile, text: str) -> bytes:
    """A patch of the file's own bytes, which `git apply` takes in the current folder."""
    name = os.fsencode(Path(os.path.relpath(file.path.resolve())).as_posix())
    if re.search(rb'[\x00-\x1f"\\]', name):
        quoted = re.sub(rb'[\x00-\x1f"\\]', lambda match: b"\\%03o" % match[0][0], name)
        labels = [b'"%s/%s"' % (side, quoted) for side in (b"a", b"b")]
    else:
        labels = [b"%s/%s%s" % (side, name, b"\t" * (b" " in name)) for side in (b"a", b"b")]
    old, new = (re.findall(rb"[^\n]*\n|[^\n]+", data) for data in (file.data, file.encoded(text)))
    lines = difflib.diff_bytes(difflib.unified_diff, old, new, labels[0], labels[1])
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
        for line in lines
    )
