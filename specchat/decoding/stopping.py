"""Rules that end a reply on its text."""

from collections.abc import Sequence
from typing import Protocol


class StopRule(Protocol):
    """Sits between the model's text and the reader, and may hold some back while it decides."""

    def feed(self, text: str) -> tuple[str, bool]:
        """The text that may now be shown, and whether the reply is over."""

    def flush(self) -> str:
        """What is still held, when the reply ends for another reason."""


class StopStrings:
    """Ends before the first stop string, no part of which is ever shown."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._held = ""

    def lift(self) -> None:
        """Let all further text pass."""
        self._stops = ()

    def feed(self, text: str) -> tuple[str, bool]:
        text, self._held = self._held + text, ""
        found = [at for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            return text[: min(found)], True
        for at in range(len(text)):
            if any(stop.startswith(text[at:]) for stop in self._stops):
                self._held = text[at:]
                return text[:at], False
        return text, False

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


class Rules:
    """Several rules in a row. Each sees what the one before lets through."""

    def __init__(self, rules: Sequence[StopRule]) -> None:
        self._rules = rules

    def feed(self, text: str) -> tuple[str, bool]:
        return self._pass_on(text, ended=False)

    def flush(self) -> str:
        return self._pass_on("", ended=True)[0]

    def _pass_on(self, text: str, ended: bool) -> tuple[str, bool]:
        for rule in self._rules:
            text, stopped = rule.feed(text)
            if ended and not stopped:
                text += rule.flush()
            ended |= stopped
        return text, ended
