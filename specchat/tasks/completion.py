"""Completes a file at a cursor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from specchat.decoding.events import Request
from specchat.errors import UsageError, UserError
from specchat.settings.defaults import CODE_TEMP, COMPLETION_LENGTH
from specchat.settings.options import Settings
from specchat.storage.files import TextFile
from specchat.tasks.requests import heal, make_request
from specchat.tasks.syntax.blocks import BlockEnd
from specchat.tasks.syntax.brackets import PROSE, comment_marker
from specchat.text.tokenizer import Tokenizer

if TYPE_CHECKING:  # A command that uses the resident process imports no model's code.
    from specchat.runtime.pair import Pair

DEFAULT_LENGTH = COMPLETION_LENGTH
_MOST_PER_TOKEN = 16  # Characters. Text further from the cursor is not even tokenised.


@dataclass(frozen=True)
class Completion:
    request: Request
    notices: tuple[str, ...] = ()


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


def complete(
    pair: "Pair",
    settings: Settings,
    prefix: str,
    suffix: str = "",
    name: str = "",
    context: Sequence[TextFile] = (),
    whole_block: bool = True,
) -> Completion:
    """No chat template is used, so even a chat-tuned model continues the code itself."""
    tokenizer, capacity = pair.tokenizer, pair.context.capacity
    length = settings.max_tokens or DEFAULT_LENGTH
    budget = capacity - min(length, capacity // 4) - 4
    infill = tokenizer.infill if suffix.strip() else None

    reach = budget * _MOST_PER_TOKEN
    shared, heading = _other_files(tokenizer, context, name, reach)
    skipped = max(len(prefix) - reach, 0) // 1024 * 1024
    before = tokenizer.split(heading + prefix[skipped:], False)
    after = tokenizer.encode_inner(suffix[:reach]) if infill else []

    notices = []
    kept_after = after[: max(budget - len(before), budget // 4)]
    kept_before = _last(before, budget - len(kept_after))
    kept_shared = _last(shared, budget - len(kept_after) - len(kept_before))
    if skipped or len(kept_before) + len(kept_after) < len(before) + len(after):
        seen = len(kept_before) + len(kept_after)
        notices.append(
            "The file is too long for the context, "
            f"so the model sees {seen} tokens around the cursor."
        )
    if len(kept_shared) < len(shared):
        notices.append(
            f"Only the last {len(kept_shared)} tokens of the --context files fit. "
            "Lookup has them all."
        )

    prompt, ending = kept_shared + kept_before, b""
    if infill:
        outside = 0 if heading else len(kept_shared)  # The repository's format goes before.
        prompt.insert(outside, infill.prefix)
        prompt += [infill.suffix, *kept_after, infill.middle]
    prompt = tokenizer.started(prompt)
    if not infill:
        prompt, ending = heal(prompt, tokenizer)
    if not prefix and not infill and not context:
        raise UserError(
            "There is nothing before the cursor to continue. "
            "Write a first line, or move the cursor."
        )

    unseen = shared[: len(shared) - len(kept_shared)]
    unseen += [] if infill else tokenizer.encode_inner(suffix[:reach])
    block_end = partial(BlockEnd, prefix[skipped:], suffix, not name.endswith(PROSE), name)
    rules = [block_end] if whole_block else []
    request = make_request(prompt, settings, CODE_TEMP)
    request = replace(request, max_tokens=length, heal=ending, rules=rules, reference=unseen)
    return Completion(request, tuple(notices))


def _other_files(
    tokenizer: Tokenizer, files: Sequence[TextFile], name: str, reach: int
) -> tuple[list[int], str]:
    """Their tokens, and any heading that the text of the file `name` needs after them."""
    marks, encode = tokenizer.infill, tokenizer.encode_inner
    if not files:
        return [], ""
    if marks is None or marks.separator is None:
        text = "".join(f"{_heading(file.path.name)}{file.text.rstrip()}\n\n" for file in files)
        return encode(text[-reach:]), _heading(name)
    tokens = [] if marks.repository is None else [marks.repository, *encode("project\n")]
    for file in files:
        path = file.path.name if file.path.is_absolute() else file.path.as_posix()
        tokens += [marks.separator, *encode(f"{path}\n{file.text[-reach:]}")]
    return [*tokens, marks.separator, *encode(f"{name or 'current'}\n")], ""


def _last(tokens: list[int], most: int) -> list[int]:
    """At most `most` final tokens. The cut moves in steps, so that typing on keeps the cache."""
    step = max(most // 8, 1)
    step = 1 << step.bit_length() - 1
    return tokens[-(-(len(tokens) - most) // step) * step :] if len(tokens) > most else tokens


def _heading(name: str) -> str:
    return f"{comment_marker(name)} {name}\n"
