"""Rewrites a file or some of its lines, with the original as the draft."""

import difflib
import os
import re
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

from specchat.decoding.events import Request
from specchat.decoding.tally import Tally
from specchat.errors import UsageError, UserError
from specchat.models.pair import Pair
from specchat.storage.files import TextFile, lines_of
from specchat.tasks.chat import reply_request, with_system
from specchat.tasks.requests import CODE_TEMP
from specchat.tasks.settings import Settings
from specchat.text.template import Message

_REMINDER = "Reply with all of it, and change nothing else."
_LANGUAGES = {"py": "python", "js": "javascript", "ts": "typescript", "rs": "rust", "txt": "text"}


@dataclass(frozen=True)
class Selection:
    """The lines to rewrite. The model sees them without their margin and outer blank lines."""

    above: str
    body: str
    below: str
    margin: str

    def replaced_by(self, body: str) -> str:
        return self.above + textwrap.indent(body, self.margin) + self.below

    @property
    def fence(self) -> str:
        return "`" * max([3, *(len(run) + 1 for run in re.findall("`+", self.body))])


def select(text: str, lines: str | None = None) -> Selection:
    """`lines` is `A:B`, counted from 1 with both ends included. Either may be left out."""
    rows = lines_of(text)
    match = re.fullmatch(r"(\d*):(\d*)|(\d+)", lines or ":")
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
    indents = [rows[n][: -len(rows[n].lstrip())] for n in filled]
    margin = os.path.commonprefix(indents)  # noqa: RUF071 - These are not paths.
    body = "".join(row.removeprefix(margin) if row.strip() else row for row in rows[start:end])
    ending = "\n" if body.endswith("\n") else ""
    return Selection(
        "".join(rows[:start]), body.removesuffix("\n"), ending + "".join(rows[end:]), margin
    )


def edit_request(
    pair: Pair, settings: Settings, selection: Selection, instruction: str, name: str
) -> Request:
    suffix = re.sub(r"\W", "", Path(name).suffix.lower())
    opening = f"{selection.fence}{_LANGUAGES.get(suffix, suffix)}\n"
    original = f"{selection.body}\n{selection.fence}"
    task = f"{opening}{original}\n\n{instruction.strip()}\n\n{_REMINDER}"
    messages = with_system(settings.system_prompt, [Message("user", task)])
    if settings.temp is None:
        settings = replace(settings, temp=CODE_TEMP)
    request = reply_request(pair, settings, messages, opening, enable_thinking=False)
    reference = pair.tokenizer.encode_inner(original)
    if (needed := len(request.prompt) + len(reference)) >= pair.context.capacity:
        raise UserError(
            f"The text and its rewrite need {needed} tokens, and the context "
            f"holds {pair.context.capacity}. Edit a part with --lines, or raise --ctx-size."
        )
    return replace(
        request,
        reference=reference,
        stop=[*request.stop, f"\n{selection.fence}"],
        max_tokens=settings.max_tokens or 3 * len(reference) + 256,
    )


def rewritten(pair: Pair, selection: Selection, tally: Tally) -> str:
    """The whole file's new text. Only the closing fence shows that a rewrite is complete."""
    written = pair.tokenizer.decode(tally.tokens)
    if not written.startswith(f"{tally.text}\n{selection.fence}"):
        raise UserError(
            f"The rewrite was cut short after {len(tally.tokens)} tokens, so nothing was changed. "
            "Raise --max-tokens, or edit a part with --lines."
        )
    return selection.replaced_by(tally.text)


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
