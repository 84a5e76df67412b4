"""Reads what is piped to a command."""

import os
import stat
import sys
import threading

from specchat.storage.files import read_piped
from specchat.terminal.output import say

_PATIENCE = 2  # Seconds.
_WAITING = "Waiting for the piped input to end. If there is none, add < /dev/null to the command."


def piped_text(encoding: str | None = None) -> str | None:
    """None if stdin is a terminal."""
    if sys.stdin is None:
        return ""
    if sys.stdin.isatty():
        return None
    reminder = threading.Timer(_PATIENCE, say, (_WAITING, ""))
    reminder.start()
    try:
        return read_piped(sys.stdin.buffer, encoding, lambda doubt: say(doubt, ""))
    finally:
        reminder.cancel()


def input_was_meant() -> bool:
    """Whether stdin is a pipe or a file, as against a terminal, /dev/null or nothing."""
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)
