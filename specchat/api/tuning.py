"""Tunes a draft for a target."""

import contextlib
from collections.abc import Callable, Sequence

from filelock import FileLock, Timeout

from specchat.api.resident import control
from specchat.errors import UserError
from specchat.reporting import Reporter
from specchat.runtime.pair import Pair
from specchat.runtime.scheduler import Scheduler
from specchat.settings.options import Settings
from specchat.storage import tuned
from specchat.storage.conversation import Conversation
from specchat.text.messages import Message, with_system
from specchat.tuning.setup import set_up


def tune(
    settings: Settings,
    minutes: float,
    prompts: Sequence[str],
    conversations: Sequence[Conversation],
    reporter: Reporter,
    go_on: Callable[[], bool],
    while_running: contextlib.AbstractContextManager[object],
) -> tuned.Tuned:
    """It learns from the user's `prompts` and `conversations` beside its own prompts.

    Once the models are in hand, it enters `while_running`, and stops when `go_on` says so.
    """
    while control.free():  # Idle models may hold the memory that it needs.
        pass
    tuned.folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with FileLock(tuned.folder() / ".lock", timeout=0):
            setup = set_up(settings.for_loading(), reporter)
            from specchat.tuning.tuner import OwnPrompts, Tuner  # It needs PyTorch.

            asked = [[Message("user", text)] for text in prompts]
            asked += [start for each in conversations for start in _prompts_in(each)]
            own = OwnPrompts(asked, [each.id for each in conversations])
            with Pair(setup.settings, reporter) as pair, while_running:
                Tuner(setup, Scheduler(pair), own, reporter, go_on).run(60 * minutes)
    except Timeout:
        raise UserError("Another `models tune` is running. Wait for it, or stop it.") from None
    return setup.tuned


def _prompts_in(conversation: Conversation) -> list[list[Message]]:
    """Each of the user's turns, alone, since a whole history would seldom fit."""
    turns = (message for message in conversation.messages if message.role == "user")
    return [with_system(conversation.system, [turn]) for turn in turns]
