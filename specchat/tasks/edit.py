"""Rewrites a file or some of its lines, with the original as the draft."""

import difflib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from specchat.decoding.events import Request
from specchat.decoding.tally import Tally
from specchat.errors import UsageError, UserError
from specchat.models.pair import Pair
from specchat.storage.files import TextFile, lines_of
from specchat.tasks.chat import reply_request, with_system
from specchat.tasks.edit_prompt import example_turns, fence_for, opening_line, task_turn
from specchat.tasks.requests import CODE_TEMP
from specchat.tasks.settings import Settings

_ROOM_TO_GROW = 256  # Tokens that a rewrite may add, beyond any share of the original.
_ABOUT_LAYOUT = re.compile(r"indent|\btabs?\b|\bspaces\b|format|translate|convert", re.IGNORECASE)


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


def edit_request(
    pair: Pair,
    settings: Settings,
    selection: Selection,
    instruction: str,
    name: str,
    context: Sequence[TextFile] = (),
) -> Request:
    task = task_turn(name, selection.body, instruction, context)
    capacity = pair.context.capacity
    if tokens := pair.tokenizer.far_over(task.content, capacity):
        raise _too_long(f"over {tokens}", capacity, bool(context))
    if settings.temp is None:
        settings = replace(settings, temp=CODE_TEMP)
    reference = pair.tokenizer.encode_inner(f"{selection.body}\n{selection.fence}")
    opening = opening_line(name, selection.body)
    for examples in (example_turns(), []):  # Where room is short, the user's text comes first.
        messages = with_system(settings.system_prompt, [*examples, task])
        request = reply_request(pair, settings, messages, opening, enable_thinking=False)
        needed = len(request.prompt) + len(reference)
        if needed + _ROOM_TO_GROW <= capacity:
            break
    if needed >= capacity:
        raise _too_long(str(needed), capacity, bool(context))
    return replace(
        request,
        reference=reference,
        rules=[*request.rules, partial(_ClosingFence, selection.fence)],
        max_tokens=settings.max_tokens or _longest_rewrite(reference),
    )


def rewritten(pair: Pair, selection: Selection, tally: Tally, instruction: str = "") -> str:
    """The whole file's new text. Only the closing fence shows that a rewrite is complete."""
    tokenizer = pair.tokenizer
    after = tokenizer.decode(tally.tokens).removeprefix(tally.text)
    if not re.match(rf"\n{selection.fence}`*[ \t]*(\n|$)", after):
        raise UserError(
            f"The rewrite was cut short after {len(tally.tokens)} tokens, so nothing was changed. "
            + _why_cut_short(pair, tally, after)
        )
    # A tokenizer may drop or normalise characters, even in a line that the model only copies.
    originals = {
        tokenizer.decode(tokenizer.encode_inner(row)): row
        for row in selection.body.split("\n")
        if not (row.isascii() and row.isprintable())
    }
    for row in selection.body.split("\n"):
        originals.pop(row, None)
    body = "\n".join(originals.get(row, row) for row in tally.text.split("\n"))
    if not _ABOUT_LAYOUT.search(instruction):
        body = _with_tabs_of(selection.body, body)
    return selection.replaced_by(body)


def _with_tabs_of(old: str, new: str) -> str:
    """Models tend to indent with spaces, which would change every line of a file that has tabs."""
    indents = re.findall(r"(?m)^ +(?=[^\s*])", new)
    if not indents or re.search(r"(?m)^\t", new) or set(re.findall(r"(?m)^(\t|  )", old)) != {"\t"}:
        return new
    return re.sub(rf"(?m)^(?:{min(indents)})+", lambda m: m[0].replace(min(indents), "\t"), new)


def _too_long(tokens: str, capacity: int, with_context: bool) -> UserError:
    return UserError(
        f"The text and its rewrite need {tokens} tokens, and the context holds {capacity}. "
        f"Edit a part with --lines, {'name fewer --context files, ' * with_context}"
        "or raise --ctx-size."
    )


def _why_cut_short(pair: Pair, tally: Tally, unshown: str) -> str:
    request = tally.request
    if tally.finish_reason == "stop" and unshown:
        return "It met a --stop string. Leave that out."
    if tally.finish_reason == "stop":
        return "The model ended with no closing fence. Reword the instruction, or use --lines."
    if len(request.prompt) + len(tally.tokens) >= pair.context.capacity:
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
