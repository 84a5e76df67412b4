"""Gets a command its pair: from the resident process if that is wanted, and else by loading it."""

import sys
from collections.abc import Callable

from specchat.api.llm import LLM
from specchat.settings.options import Settings
from specchat.terminal.output import TerminalReporter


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
