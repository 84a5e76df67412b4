"""Gets a command its pair: from the resident process if that is wanted, and else by loading it."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from specchat.api.llm import LLM
from specchat.errors import PromptTooLongError, UserError
from specchat.settings.options import Settings
from specchat.terminal.output import TerminalReporter, say

_Result = TypeVar("_Result")
_REPLY_ROOM = 2048  # Tokens that a context which has grown leaves for the reply.


def load(
    settings: Settings,
    one_reply: bool = False,
    private: bool = False,
    make_room: Callable[[], None] = lambda: None,
) -> LLM:
    """`make_room` closes the command's last pair. A `private` one leaves no prompt behind."""
    reporter = TerminalReporter()
    if llm := LLM.resident(settings, reporter, sys.stderr.isatty(), private):
        return llm
    if one_reply:
        from specchat.api.machine import use_small_pages

        use_small_pages()
    return LLM.open(settings, reporter, make_room=make_room)


def with_room(settings: Settings, work: Callable[[LLM], _Result], private: bool) -> _Result:
    """Load the pair for one piece of `work`, and again with a longer context if that needs it."""
    llm = load(settings, True, private)
    while True:
        try:
            with llm:
                return work(llm)
        except PromptTooLongError as error:
            llm = load_longer(settings, error, private)


def load_longer(settings: Settings, error: PromptTooLongError, private: bool) -> LLM:
    """With a context for the prompt of `error`, unless the user has set one, or none can be had."""
    if settings.ctx_size or error.tokens >= error.longest or error.capacity >= error.longest:
        raise error
    wanted = error.tokens * (2 - error.counted_all) + (settings.max_tokens or _REPLY_ROOM)
    size = min(-(-wanted // 1024) * 1024, error.longest)
    try:
        llm = load(replace(settings, ctx_size=size), True, private)
    except UserError as failure:
        raise UserError(
            f"The prompt needs {'' if error.counted_all else 'over '}{error.tokens} tokens, and "
            f"the context cannot grow from {error.capacity} to hold it. {failure} "
            "Shorten the prompt, or free some memory."
        ) from None
    if sys.stderr.isatty():
        say(f"The context is {size} tokens, to hold this prompt.")
    return llm


def check_room(llm: LLM, settings: Settings, tokens: int) -> None:
    """A prompt that only just fits would cut its reply short, so it counts as too long too."""
    room = min(settings.max_tokens or _REPLY_ROOM, _REPLY_ROOM, llm.capacity // 4)
    is_tight = tokens + room > llm.capacity and not settings.ctx_size
    if is_tight and llm.capacity < llm.longest_context:
        raise PromptTooLongError(tokens, llm.capacity, llm.longest_context)
