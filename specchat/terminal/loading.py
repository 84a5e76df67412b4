"""Gets a command its pair: from the resident process if that is wanted, and else by loading it."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from specchat.api.llm import LLM
from specchat.errors import PromptTooLongError, UserError
from specchat.settings.defaults import KEEP_ALIVE
from specchat.settings.options import Keeps, Settings
from specchat.storage.cache import is_first_time
from specchat.terminal.output import TerminalReporter, say

_Result = TypeVar("_Result")
_REPLY_ROOM = 2048  # Tokens that a context which has grown leaves for the reply.


def load(settings: Settings, keeps: Keeps, one_reply: bool = False) -> LLM:
    """The resident process is the default where someone is at a terminal."""
    is_default = settings.keep_alive is None
    settings = replace(
        settings,
        keeps=keeps if settings.prompt_cache else "nothing",
        keep_alive=KEEP_ALIVE * sys.stderr.isatty() if is_default else settings.keep_alive,
    )
    if llm := LLM.resident(settings, TerminalReporter()):
        if is_default and is_first_time("resident"):
            say(
                f"The model stays loaded for {KEEP_ALIVE // 60} minutes, so that the next command "
                "starts at once. `specchat stop` frees it, and --keep-alive 0 turns this off.",
                "",
            )
        return llm
    if one_reply:
        from specchat.machine import use_small_pages

        use_small_pages()
    return LLM.here(settings, TerminalReporter())


def with_room(settings: Settings, keeps: Keeps, work: Callable[[LLM], _Result]) -> _Result:
    """Load the pair for one piece of `work`, and with a longer context if that needs it."""
    with load(settings, keeps, one_reply=True) as llm:
        while True:
            try:
                return work(llm)
            except PromptTooLongError as error:
                if settings.ctx_size or max(error.tokens, error.capacity) >= error.longest:
                    raise
                _lengthen(llm, error)


def check_room(llm: LLM, settings: Settings, tokens: int) -> None:
    """A prompt that only just fits would cut its reply short, so it counts as too long too."""
    capacity, longest = llm.info.capacity, llm.info.longest_context
    room = min(settings.max_tokens or _REPLY_ROOM, _REPLY_ROOM, capacity // 4)
    if tokens + room > capacity < longest and not settings.ctx_size:
        raise PromptTooLongError(tokens, capacity, longest)


def _lengthen(llm: LLM, error: PromptTooLongError) -> None:
    wanted = error.tokens * (2 - error.counted_all) + (llm.settings.max_tokens or _REPLY_ROOM)
    size = min(-(-wanted // 1024) * 1024, error.longest)
    try:
        llm.use(replace(llm.settings, ctx_size=size))
    except UserError as failure:
        raise UserError(
            f"The prompt needs {'' if error.counted_all else 'over '}{error.tokens} tokens, and "
            f"the context cannot grow from {error.capacity} to hold it. {failure} "
            "Shorten the prompt, or free some memory."
        ) from None
    if sys.stderr.isatty():
        say(f"The context is {size} tokens, to hold this prompt.")
