"""Completes a file at a cursor."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from specchat.decoding.events import Request
from specchat.decoding.stopping import StopRule
from specchat.errors import UserError
from specchat.loading.pair import Pair
from specchat.settings.defaults import CODE_TEMP, COMPLETION_LENGTH
from specchat.storage.files import TextFile
from specchat.tasks.requests import heal, make_request
from specchat.tasks.syntax import excerpts
from specchat.tasks.syntax.blocks import BlockEnd, LoopEnd, StatementEnd
from specchat.tasks.syntax.brackets import PROSE, comment_marker
from specchat.tasks.syntax.parsing import language_of
from specchat.tasks.task import CompletionTask
from specchat.text.tokenizer import Infill, Tokenizer

_MOST_PER_TOKEN = 16  # Characters. Text further from the cursor is not even tokenised.
_LOOKED_UP = 1 << 18  # Characters on each side of the window.
_CHOICES = 12  # At each token, for further tries.


def completion_request(pair: Pair, task: CompletionTask) -> Request:
    """No chat template is used, so even a chat-tuned model continues the code itself."""
    tokenizer, capacity = pair.tokenizer, pair.context.capacity
    settings, name, context = task.settings, task.name, task.context
    prefix, suffix = task.before, task.after
    length = settings.max_tokens or COMPLETION_LENGTH
    budget = capacity - min(length, capacity // 4) - 4
    has_suffix = bool(suffix.strip())
    infill = tokenizer.infill if has_suffix else None
    if not (prefix or has_suffix or context):
        raise UserError(
            "There is nothing before the cursor to continue. "
            "Write a first line, or move the cursor."
        )

    # A token is about four characters, and a quarter of the window lies below the cursor.
    reach = budget * _MOST_PER_TOKEN
    size = min(settings.window, reach)
    above, start = excerpts.above(prefix, size, name)
    below = excerpts.below(suffix, size) if has_suffix else ""
    skipped = max(len(above) - reach, 0) // 1024 * 1024
    if marks := tokenizer.infill:
        shared, heading = _marked(tokenizer, marks, context, name, reach)
        after = tokenizer.encode_inner(below[:reach])
    else:
        others = "".join(_quoted("Here is {}", file.path.name, file.text) for file in context)
        shared = tokenizer.encode_inner(others[-reach:])
        heading = _opening("Here is the whole of {}", name) if name or below or others else ""
        shown = excerpts.below(below, budget // 2)[:budget]
        after = tokenizer.encode_inner(shown and _quoted("The last lines of {} are", name, shown))
    before = tokenizer.split(heading + above[skipped:], False)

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

    if infill:
        prompt, ending = kept_shared + kept_before, b""
        outside = 0 if heading else len(kept_shared)  # The repository's format goes before.
        prompt.insert(outside, infill.prefix)
        prompt = tokenizer.started([*prompt, infill.suffix, *kept_after, infill.middle])
    else:  # The cursor comes last, so that a keystroke changes only the prompt's end.
        prompt, ending = heal(tokenizer.started(kept_shared + kept_after + kept_before), tokenizer)

    unseen = shared[: len(shared) - len(kept_shared)]
    unseen += tokenizer.encode_inner(
        prefix[:start][-_LOOKED_UP:] + suffix[len(below) :][:_LOOKED_UP]
    )
    around = prefix[-_LOOKED_UP:], suffix[:_LOOKED_UP]
    extent = partial(StatementEnd if task.is_fitted else BlockEnd, *around)
    rules: list[Callable[[], StopRule]] = [LoopEnd, partial(extent, not name.endswith(PROSE), name)]
    return replace(
        make_request(prompt, task, CODE_TEMP),
        max_tokens=length,
        heal=ending,
        rules=() if settings.extent == "any" else rules,
        sources=unseen,
        is_code=True,
        logprobs=_CHOICES if task.is_fitted else task.logprobs,
        notices=notices,
    )


def _marked(
    tokenizer: Tokenizer, marks: Infill, files: Sequence[TextFile], name: str, reach: int
) -> tuple[list[int], str]:
    """The other files' tokens and this file's heading, for a model that fills in the middle."""
    encode = tokenizer.encode_inner
    if marks.separator is None:
        text = "".join(f"{_comment(file.path.name)}{file.text.rstrip()}\n\n" for file in files)
        return encode(text[-reach:]), name and _comment(name)
    if not (files or name):
        return [], ""
    tokens = [] if marks.repository is None else [marks.repository, *encode("project\n")]
    for file in files:
        path = file.path.name if file.path.is_absolute() else file.path.as_posix()
        tokens += [marks.separator, *encode(f"{path}\n{file.text[-reach:]}")]
    return [*tokens, marks.separator, *encode(f"{name or 'current'}\n")], ""


def _opening(words: str, name: str) -> str:
    """What stands over a piece of a file, for a model with no fill-in-the-middle tokens."""
    language = language_of(name, "") or Path(name).suffix[1:] or name
    fence = "" if name.endswith(PROSE) else f"```{language.lower()}\n"  # Prose has its own.
    return f"{words.format(f'`{name}`' if name else 'the file')}:\n\n{fence}"


def _quoted(words: str, name: str, text: str) -> str:
    end = "\n\n" if name.endswith(PROSE) else "\n```\n\n"
    return _opening(words, name) + text.strip("\n") + end


def _last(tokens: list[int], most: int) -> list[int]:
    """At most `most` final tokens. The cut moves in steps, so that typing on keeps the cache."""
    step = max(most // 8, 1)
    step = 1 << step.bit_length() - 1
    return tokens[-(-(len(tokens) - most) // step) * step :] if len(tokens) > most else tokens


def _comment(name: str) -> str:
    return f"{comment_marker(name)} {name}\n"
