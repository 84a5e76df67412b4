"""`specchat models tune`"""

import threading
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from filelock import FileLock, Timeout

from specchat.bench.cases import read_cases
from specchat.cli.options import pair_names, with_settings
from specchat.errors import UserError
from specchat.loading.pair import Pair
from specchat.service.resident import control
from specchat.settings.options import Settings
from specchat.storage.conversation import saved_conversations
from specchat.storage.tuned import folder
from specchat.terminal.output import TerminalReporter, say
from specchat.terminal.signals import deferred_interrupt
from specchat.text.messages import Message, with_system
from specchat.tuning.setup import set_up


@with_settings("draft", "backend", "device", "dtype", "threads", "offline", "encoding", "verbose")
def tune(
    settings: Settings,
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", autocompletion=pair_names)
    ] = None,
    minutes: Annotated[
        float, typer.Option(metavar="N", min=0.01, max=100_000, help="About how long to run.")
    ] = 30,
    prompts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also learn from these prompts of yours.")
    ] = None,
    conversations: Annotated[
        bool, typer.Option("--conversations", help="Also learn from your saved conversations.")
    ] = False,
) -> None:
    """Fit a small draft to a model, to make it faster. A later run goes on from this one."""
    reporter, interrupted = TerminalReporter(), threading.Event()
    cases = read_cases(prompts, settings.encoding, reporter.notice) if prompts else []
    own = [[Message("user", f"{case.instruction}\n\n{case.text}".strip())] for case in cases]
    chats = saved_conversations()[0] if conversations else []
    if conversations and not chats:
        raise UserError("No conversation has been saved yet. Leave out --conversations.")
    for chat in chats:  # Each of the user's turns stands alone, since a history would seldom fit.
        own += [with_system(chat.system, [turn]) for turn in chat.messages if turn.role == "user"]
    while control.free():  # Idle models may hold the memory that it needs.
        pass
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with FileLock(folder() / ".lock", timeout=0):
            setup = set_up(replace(settings, model=model or settings.model).for_loading(), reporter)
            from specchat.tuning.tuner import Tuner  # It needs PyTorch.

            tuned = setup.tuned  # It is marked before any of the user's prompts can reach a file.
            tuned.is_private |= bool(own)
            tuned.conversations = sorted({*tuned.conversations, *(chat.id for chat in chats)})
            with Pair(setup.settings, reporter) as pair, deferred_interrupt(interrupted):
                tuner = Tuner(setup, pair, own, reporter, lambda: not interrupted.is_set())
                tuner.run(60 * minutes)
    except Timeout:
        raise UserError("Another `models tune` is running. Wait for it, or stop it.") from None
    say(f"The tuned draft is {tuned.state}. Run this again to go on from here.", "")
    if interrupted.is_set():
        raise KeyboardInterrupt
