"""Lets a signal that ends or suspends specchat leave the terminal as it was."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator

_ENDING = ("SIGTERM", "SIGHUP", "SIGQUIT")
_GRACE = 5  # Seconds. Native code that is busy must not keep a killed process alive.


@contextlib.contextmanager
def orderly_ending() -> Iterator[None]:
    """An ending signal first unwinds the block, which saves and restores, and then has its way."""
    numbers = [getattr(signal, name) for name in _ENDING if hasattr(signal, name)]
    numbers = [n for n in numbers if signal.getsignal(n) == signal.SIG_DFL]  # nohup ignores one.
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if received[
            1:
        ]:  # A terminal that closes sends two, and the second must not stop the saving.
            return
        sys.unraisablehook = lambda _: None  # Inside a call from native code, the exit is lost.
        deadline = threading.Timer(_GRACE, os._exit, [128 + number])
        deadline.daemon = True
        deadline.start()
        raise SystemExit(128 + number)

    for number in numbers:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


@contextlib.contextmanager
def around_suspension(
    leave: Callable[[], None], enter: Callable[[], None], is_busy: Callable[[], bool]
) -> Iterator[None]:
    """Call `leave` before Ctrl-Z stops the process, and `enter` when it goes on."""
    if sys.platform == "win32" or signal.getsignal(signal.SIGTSTP) != signal.SIG_DFL:
        yield
        return

    def suspend(number: int, _: object) -> None:
        if is_busy():  # Half a frame could not be erased.
            threading.Timer(0.005, os.kill, (os.getpid(), number)).start()
            return
        leave()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, suspend)
        enter()

    signal.signal(signal.SIGTSTP, suspend)
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)


def in_foreground() -> bool:
    """And alone there: a pager at the end of a pipe sets the terminal's modes itself."""
    try:
        return sys.stdout.isatty() and (
            sys.platform == "win32" or os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
        )
    except OSError:
        return False


@contextlib.contextmanager
def deferred_interrupt(interrupted: threading.Event) -> Iterator[None]:
    """Ctrl-C only sets `interrupted`, so that no cache or file is left half written."""
    before = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
