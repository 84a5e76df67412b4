"""`specchat models tune`"""

import threading
from pathlib import Path

from specchat.api import tuning
from specchat.bench.cases import read_cases
from specchat.errors import UserError
from specchat.settings.options import Settings
from specchat.storage.conversation import saved_conversations
from specchat.terminal.output import TerminalReporter, say
from specchat.terminal.signals import deferred_interrupt


def tune(settings: Settings, minutes: float, prompts: Path | None, from_chats: bool) -> None:
    reporter, interrupted = TerminalReporter(), threading.Event()
    cases = read_cases(prompts, settings.encoding, reporter.notice) if prompts else []
    texts = [f"{case.instruction}\n\n{case.text}".strip() for case in cases]
    conversations = saved_conversations()[0] if from_chats else []
    if from_chats and not conversations:
        raise UserError("No conversation has been saved yet. Leave out --conversations.")

    def go_on() -> bool:
        return not interrupted.is_set()

    tuned = tuning.tune(
        settings, minutes, texts, conversations, reporter, go_on, deferred_interrupt(interrupted)
    )
    say(f"The tuned draft is {tuned.state}. Run this again to go on from here.", "")
    if interrupted.is_set():
        raise KeyboardInterrupt
