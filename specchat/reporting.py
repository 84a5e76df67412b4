"""How slow work tells the user what it is doing, without knowing about terminals."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Protocol


class Reporter(Protocol):
    def notice(self, text: str) -> None: ...

    def progress(self, label: str) -> contextlib.AbstractContextManager[Callable[[float], None]]:
        """Show `label` while the block runs. The block may report the share that is done."""


class Quiet:
    def notice(self, text: str) -> None:
        pass

    @contextlib.contextmanager
    def progress(self, label: str) -> Iterator[Callable[[float], None]]:
        yield lambda _: None


class Logged(Quiet):
    """For a program that uses the API: notices are warnings of the `specchat` logger."""

    def notice(self, text: str) -> None:
        logging.getLogger("specchat").warning("%s", text)


class Prefaced:
    """Gives a notice before the first thing that is reported, and none if nothing is."""

    def __init__(self, reporter: Reporter, preface: str) -> None:
        self._reporter, self._preface = reporter, preface

    def notice(self, text: str) -> None:
        self._begin()
        self._reporter.notice(text)

    def progress(self, label: str) -> contextlib.AbstractContextManager[Callable[[float], None]]:
        self._begin()
        return self._reporter.progress(label)

    def _begin(self) -> None:
        if self._preface:
            self._reporter.notice(self._preface)
        self._preface = ""


def size_text(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
