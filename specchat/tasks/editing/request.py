"""Asks the model for an edit's next part, with the original as the draft, and reads its reply."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from specchat.decoding.events import Request, Round, Span
from specchat.decoding.tally import Tally
from specchat.errors import EditTooLongError
from specchat.loading.pair import Pair
from specchat.settings.defaults import CODE_TEMP
from specchat.settings.options import Settings
from specchat.tasks.chat import chat_request
from specchat.tasks.editing.parts import Part
from specchat.tasks.editing.prompt import fences, turns
from specchat.tasks.editing.rename import Renaming
from specchat.tasks.requests import Decode
from specchat.tasks.syntax.names import declarations
from specchat.tasks.task import ChatTask, Edited, EditTask, TaskEvent
from specchat.text.grammar import Grammar, compile_grammar
from specchat.text.tokenizer import Tokenizer

_ROOM_TO_GROW = 256  # Tokens that a rewrite may add, beyond any share of the original.
_LONGEST_NEW_FILE = 2048  # Tokens. It stops a model that loops.


def edited(pair: Pair, task: EditTask, request: Request, decode: Decode) -> Iterator[TaskEvent]:
    """Each part is a request of its own, and only the last one's end is the reply's."""
    earlier_s, tokenizer = 0.0, pair.tokenizer
    while part := task.edit.next_part:
        tally = Tally(request := edit_request(pair, task) if task.edit.written else request)
        for event in decode(request):
            tally.add(event)
            if isinstance(event, Round):
                event = replace(event, elapsed_s=event.elapsed_s + earlier_s)
            if isinstance(event, Round) and event.finish_reason:
                originals, spelled = (
                    respelled_lines(tokenizer, part.body),
                    tokenizer.decode(tally.tokens),
                )
                body = "\n".join(originals.get(row, row) for row in tally.text.split("\n"))
                fault = cut_short(part, tally, spelled, pair.context.capacity, task.settings)
                task, earlier_s = (
                    replace(task, edit=task.edit.with_reply(body, fault)),
                    event.elapsed_s,
                )
                yield Edited(task.edit)
                if task.edit.next_part:
                    event = replace(
                        event, spans=(*event.spans, Span.of("\n\n")), finish_reason=None
                    )
            yield event


def edit_request(pair: Pair, task: EditTask) -> Request:
    """For the first part that is not written."""
    settings, edit, context = task.settings, task.edit, task.context
    parts, written, instruction = edit.parts, edit.written, edit.instruction
    part, capacity = parts[len(written)], pair.context.capacity
    body, closing = part.body, fences(part.name, part.body)[1]
    every = "".join([*(part.body for part in parts), *(file.text for file in context)])
    if tokens := pair.tokenizer.far_over(every, capacity):
        raise EditTooLongError(tokens, capacity, pair.longest_context, counted_all=False)
    if settings.temp is None:
        settings = replace(settings, temp=CODE_TEMP)
    settings = replace(settings, schema=None, regex=None, format="text")
    settings = replace(settings, think="off", model_sampling=False)
    reference = pair.tokenizer.encode_inner(f"{body}\n{closing}")
    for examples in (True, False):  # Where room is short, the user's text comes first.
        messages, opening = turns(parts, written, instruction, context, examples)
        request = chat_request(pair, ChatTask(settings, messages, opening))
        needed = len(request.prompt) + len(reference)
        if needed + _ROOM_TO_GROW <= capacity:
            break
    if needed >= capacity:
        raise EditTooLongError(needed, capacity, pair.longest_context)
    longest = 3 * len(reference) + _ROOM_TO_GROW if body else _LONGEST_NEW_FILE
    if edit.renaming and not respelled_lines(pair.tokenizer, body):
        grammar = _only_renaming(part, closing, edit.renaming, pair.tokenizer)
        request = replace(request, grammar=grammar, is_shaped=True, parser=None, spelled=())
    return replace(
        request,
        reference=reference,
        rules=[partial(_ClosingFence, closing)],
        max_tokens=settings.max_tokens or longest,
    )


def _only_renaming(part: Part, closing: str, asked: Renaming, tokenizer: Tokenizer) -> Grammar:
    """The model decides which uses of the word are meant, and can change nothing else.

    A lone declaration is meant for certain. An import or a shorthand, as JavaScript's `{ old }`
    is, may need both names.
    """
    old, new, whole = asked.old, asked.new, f"{part.body}\n{closing}".lstrip("\n")
    either = [old, new, f"{old} as {new}", f"{old}: {new}", f"{new}: {old}"]
    declared, rule, done = declarations(part.name, part.body, old), [], 0
    for word in re.finditer(rf"(?<!\w){old}(?!\w)", whole, re.ASCII):
        forms = [new] if declared == [word.start()] else either
        rule += [_quoted(whole[done : word.start()]), f"({' | '.join(map(_quoted, forms))})"]
        done = word.end()
    text = " ".join([*rule, _quoted(whole[done:])])
    return compile_grammar(f"start: TEXT\nTEXT: {text}", "The renaming", tokenizer)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def respelled_lines(tokenizer: Tokenizer, text: str) -> dict[str, str]:
    """Lines that the tokenizer changes, even where the model only copies them: new to old."""
    rows = set(text.split("\n"))
    odd = sorted(row for row in rows if not (row.isascii() and row.isprintable()))
    spelled = {tokenizer.decode(tokenizer.encode_inner(row)): row for row in odd}
    return {new: old for new, old in spelled.items() if new not in rows}


def cut_short(
    part: Part, tally: Tally, spelled: str, capacity: int, settings: Settings
) -> str | None:
    """A closing fence shows that a reply is complete. `spelled` is all its tokens' text.

    After a text's own fences, models often leave the closing tag out, and just end their turn.
    """
    unshown = spelled.removeprefix(tally.text)
    is_over = tally.finish_reason == "stop" and not unshown.strip()
    if re.match(r"\n?(```+|</file>)[ \t]*(\n|$)", unshown) or (is_over and "```" in part.body):
        return None
    if tally.finish_reason != "length":
        why = "the model ended with no closing fence"
        why = "it met a --stop string" if unshown.strip() else why
    elif len(tally.request.prompt) + len(tally.tokens) >= capacity:
        why = "the context is full, so raise --ctx-size"
    else:
        grown = "" if settings.max_tokens else "it had grown very long; if that is right, "
        why = f"{grown}raise --max-tokens"
    return f"was cut short after {len(tally.tokens)} tokens: {why}"


class _ClosingFence:
    """Ends before the fence that closes the rewrite. Blocks that open inside it close first."""

    def __init__(self, fence: str) -> None:
        self._fence, self._held, self._inner_blocks = fence, "", 0

    def feed(self, text: str) -> tuple[str, bool]:
        shown = ""
        for char in text:
            if char == "\n":  # Each line is held until it is whole.
                if self._closes() and not self._inner_blocks:
                    return shown, True
                if self._held.lstrip("\n").startswith(self._fence):
                    self._inner_blocks += -1 if self._closes() else 1
                shown, self._held = shown + self._held, ""
            self._held += char
        return shown, False

    def flush(self) -> str:
        return "" if self._closes() and not self._inner_blocks else self._held

    def _closes(self) -> bool:
        return bool(re.fullmatch(rf"\n?{self._fence}`*[ \t]*", self._held))
