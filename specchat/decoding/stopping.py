"""What stands between the model's text and its reader: a parser, and rules that end the reply."""

from collections.abc import Sequence
from typing import Protocol

from specchat.text.messages import Delta


class Parser(Protocol):
    """Tells a reply's thinking, answer and calls apart."""

    bound_text: str | None
    """Set once the request's grammar holds the reply: the part of it that is written by then."""

    def feed(self, text: str, last: bool = False) -> list[Delta]: ...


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
        self.found: str | None = None

    def feed(self, text: str) -> tuple[str, bool]:
        text, self._held = self._held + text, ""
        if found := [(at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]:
            at, self.found = min(found)
            return text[:at], True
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


class Cutter:
    """Applies stop rules to a reply's answer. Its thinking and its calls are never cut."""

    def __init__(self, rules: Sequence[StopRule], stops: Sequence[str]) -> None:
        """With `rules`, the reply is only what they let through of its answer."""
        self.stops = StopStrings(stops)
        self._rules, self._only_answer = Rules([*rules, self.stops]), bool(rules)
        self._latest = Delta("answer", "")

    def feed(self, deltas: Sequence[Delta], last: bool) -> tuple[list[Delta], bool]:
        shown, stopped = [], False
        for delta in deltas:
            if stopped or (self._only_answer and delta.kind != "answer"):
                continue
            if delta.kind != self._latest.kind:
                shown.append(Delta(self._latest.kind, self._rules.flush()))
            self._latest, text = delta, delta.text
            if delta.kind == "answer":
                text, stopped = self._rules.feed(text)
            shown.append(Delta(delta.kind, text))
        if last and not stopped:
            shown.append(Delta(self._latest.kind, self._rules.flush()))
        return [delta for delta in shown if delta.text], stopped
