"""Whatever ends or suspends specchat leaves the terminal as it was."""

import signal
import time

import pytest

from specchat.storage.conversation import find_conversation
from tests.support.command import SPECCHAT


@pytest.fixture
def endless(parrot):
    return ("-m", parrot("la di da\n", endless=True))


@pytest.fixture
def shell(terminal, endless):
    """A shell with job control that, like dash, never mends the terminal's modes itself."""
    shell = terminal(command=["sh", "-i"], PS1="READY ")
    shell.wait("READY")
    shell.press(" ".join(map(str, [*SPECCHAT, "chat", *endless])) + "\r")
    shell.prompt()
    return shell


def is_as_it_was(screen):
    return screen.process.getecho() and not screen.screen.cursor.hidden


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_a_reply_restores_the_terminal_and_keeps_what_was_learned(
    terminal, endless, home, number
):
    chat = terminal("chat", *endless)
    chat.prompt()
    chat.press("hi\r")
    chat.wait("la di da")
    chat.process.kill(number)
    time.sleep(0.001)
    chat.process.kill(number)  # A terminal that closes sends two.
    chat.wait(lambda _: is_as_it_was(chat))
    chat.finish()
    assert chat.process.signalstatus == number
    assert "la di da" in find_conversation("1").messages[1].content
    assert list(home.glob("cache/pace/*.json"))


def test_ctrl_z_during_a_reply_gives_the_terminal_back_and_the_reply_goes_on(shell):
    shell.press("hi\r")
    shell.wait("la di da")
    shell.press("\x1a")
    shell.wait(lambda text: text.endswith("READY"))
    assert is_as_it_was(shell) and "│" not in shell.text
    shell.press("fg\r")
    shell.wait(lambda text: "la di da" in text.rpartition("READY")[2])


def test_ctrl_z_at_the_prompt_suspends(shell):
    shell.press("\x1a")
    shell.wait(lambda text: text.endswith("READY") or "^Z" in text)
    assert shell.text.endswith("READY") and is_as_it_was(shell)
