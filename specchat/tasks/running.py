"""Turns any task into the engine's requests, and their events into the task's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from specchat.decoding.events import Outline, Request
from specchat.decoding.reply import check_prompt
from specchat.loading.pair import Pair
from specchat.tasks.chat import chat_request, text_request
from specchat.tasks.line_limits import LineLimits
from specchat.tasks.requests import Decode
from specchat.tasks.task import ChatTask, CompletionTask, EditTask, Task, TaskEvent, TextTask
from specchat.text.code_block import FirstBlock

_PREDICTED = 16  # Characters of a prediction that count, for each token of the context.


def events_for(pair: Pair, task: Task, decode: Decode) -> Iterator[TaskEvent]:
    """The reply's outline comes first, and takes no pass."""
    if isinstance(task, EditTask) and task.edit.renamed:
        yield from (Outline(()), task.edit.renaming_round())
        return
    yield (request := request_for(pair, task)).outline
    if isinstance(task, EditTask):
        from specchat.tasks.editing.request import edited

        yield from edited(pair, task, request, decode)
    elif isinstance(task, CompletionTask) and task.is_fitted:
        from specchat.tasks.tries import fitted

        yield from fitted(task, request, pair.tokenizer, decode)
    else:
        yield from decode(request)


def request_for(pair: Pair, task: Task) -> Request:
    """The first, if the task takes several. A prompt that does not fit is refused here."""
    request, capacity = _own_request(pair, task), pair.context.capacity
    check_prompt(request.prompt, capacity, pair.longest_context)
    predicted = pair.tokenizer.encode_inner(task.predicted[: _PREDICTED * capacity])
    rules = [*request.rules, *[FirstBlock] * task.first_block]
    controls = pair.tokenizer.controls
    if task.line_limits:
        request = replace(request, parser=None)
        rules.append(partial(LineLimits, *task.line_limits))
    return replace(
        request,
        ends=[token for name in request.stop if (token := controls.get(name)) is not None],
        rules=rules,
        reference=[*predicted, *request.reference],
        recalled="\0".join(task.recalled).encode(errors="ignore"),
    )


def _own_request(pair: Pair, task: Task) -> Request:
    """The parsers of code are slow to import, and a chat needs none."""
    if isinstance(task, ChatTask):
        return chat_request(pair, task)
    if isinstance(task, TextTask):
        return text_request(pair, task)
    if isinstance(task, CompletionTask):
        from specchat.tasks.completion import completion_request

        return completion_request(pair, task)
    from specchat.tasks.editing.request import edit_request

    assert isinstance(task, EditTask)
    return edit_request(pair, task)
