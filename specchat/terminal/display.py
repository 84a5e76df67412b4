"""Shows one reply as it is decoded: its text, and the panel under it."""

import contextlib
import os
import stat
import sys
import threading
import time
from collections.abc import Iterator
from typing import Literal, TypeAlias

from rich.text import Text

from specchat.api.stream import Stream
from specchat.decoding.events import Event, Round, Status
from specchat.decoding.tally import Tally
from specchat.errors import UserError
from specchat.settings.options import Settings
from specchat.storage.cache import is_first_time
from specchat.terminal.live import Live
from specchat.terminal.output import can_redraw, console_for, print_json, say, screen
from specchat.terminal.panel import Panel, source_legend, source_style, summary
from specchat.terminal.signals import deferred_interrupt
from specchat.terminal.stats import say_stats
from specchat.terminal.writers import MarkdownWriter, PlainWriter, Writer
from specchat.text.messages import Delta, joined_text
from specchat.text.visible import visible

Kind: TypeAlias = Literal["prose", "code", "hidden"]

_DRAWING_SHARE = 0.006  # Of the time, for the text and again for the panel.
_SHORTEST_FRAME, _LONGEST_FRAME = 0.03, 0.25
_LONG_PAUSE = 100  # Rounds.


def reply(stream: Stream, kind: Kind, as_json: bool, may_stop: bool = False) -> None:
    """One that is interrupted ends the command, unless it `may_stop` there."""
    tally = show(stream, "hidden" if as_json else kind)
    if tally.finish_reason is None and not may_stop:
        raise KeyboardInterrupt
    if as_json:
        print_json(tally.as_json())
    if tally.finish_reason == "length" and tally.request.is_shaped:
        raise UserError(_cut_short(tally))


def show(stream: Stream, kind: Kind) -> Tally:
    """Show a reply as it is read. Ctrl-C ends it after the current pass, with no finish reason."""
    settings, tally = stream.settings, stream.tally
    display, interrupted = _Display(stream, kind), threading.Event()
    with deferred_interrupt(interrupted), display.showing():
        for event in stream.events():
            display.update(event)
            if interrupted.is_set():
                stream.close()
    if settings.stats:
        say_stats(tally)
    elif settings.panel and sys.stderr.isatty():
        console = console_for(sys.stderr)
        console.print(summary(tally, console.width), soft_wrap=True)
        _explain_idle_draft(stream)
    piped = kind != "hidden" and not sys.stdout.isatty()
    if piped and tally.finish_reason == "length" and not tally.request.is_shaped:
        say(_cut_short(tally), "")
    return tally


def show_again(text: str, settings: Settings) -> None:
    """A saved reply's answer, laid out as it was when it was written."""
    console, answer = console_for(screen()), visible(text)
    writer = MarkdownWriter() if settings.markdown else PlainWriter(at_words=True)
    for line in (*writer.write(answer, console.width), *writer.close(console.width)):
        console.print(line, soft_wrap=True)


def _explain_idle_draft(stream: Stream) -> None:
    """Once for a pair: after a long reply in which the draft model was mostly paused."""
    info, rounds = stream.llm.info, stream.tally.rounds
    paused = sum(round_.status is Status.RESTING for round_ in rounds)
    mostly = paused > max(_LONG_PAUSE, 0.8 * len(rounds))
    if mostly and is_first_time(str(info.draft), info.path):
        say(
            f"{info.draft} was paused, since its right guesses did not repay their cost on this "
            f"machine. To look for a better draft: specchat models check {info.name}",
            "",
        )


def _cut_short(tally: Tally) -> str:
    """For a reply that has met a limit."""
    full = len(tally.tokens) != tally.request.max_tokens
    shape = ", before its shape was complete" if tally.request.is_shaped else ""
    fix = "The context is full, so raise --ctx-size" if full else "For more, raise --max-tokens"
    return f"The reply was cut short at token {len(tally.tokens)}{shape}. {fix}."


class _Display:
    def __init__(self, stream: Stream, kind: Kind) -> None:
        tally, settings = stream.tally, stream.settings
        self._tally, self._settings, self._kind = tally, settings, kind
        self._formatted = kind != "hidden" and can_redraw(sys.stdout)
        self._panel = None
        # A program that reads a pipe expects the answer, unless the user asks for more.
        asked = "thinking" in settings.given or sys.stdout.isatty()
        self._writes_thinking = settings.thinking and asked and not tally.request.is_shaped
        self._thinks_aside = (
            kind == "prose" and not (self._formatted or self._writes_thinking)
        ) and (settings.thinking and can_redraw(sys.stderr))
        if settings.panel and can_redraw(sys.stderr):
            self._panel = Panel(stream.llm.info, tally, settings.stats)
        self._live = None
        if self._formatted or self._panel or self._thinks_aside:
            piped = kind != "hidden" and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
            self._live = Live(
                sys.stdout if self._formatted and not self._panel else sys.stderr, piped
            )
        prose = kind == "prose" and not tally.request.is_shaped
        markdown = prose and settings.markdown and not settings.sources
        self._answer: Writer = MarkdownWriter() if markdown else PlainWriter(at_words=prose)
        self._thoughts = PlainWriter(at_words=True)
        self._is_thinking = False
        self._finished: list[Text] = []
        self._panel_rows: list[str] = []
        self._panel_width = 0
        self._text_due = self._panel_due = 0.0
        self._last_written = "\n"

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        with self._live.showing() if self._live else contextlib.nullcontext():
            if self._formatted and self._settings.sources:
                self._finished.append(source_legend())
            self._draw(rest=False)
            try:
                yield
            finally:
                self._close()

    def update(self, event: Event) -> None:
        if isinstance(event, Round) and self._formatted:
            for span in event.spans:
                style = source_style(span.drafter) if self._settings.sources else ""
                for delta in span.deltas or [Delta("answer", span.text)]:
                    self._lay_out(delta, style)
        elif isinstance(event, Round) and self._kind != "hidden" and event.text:
            if self._thinks_aside:
                self._think_aside(event)
            whole = self._writes_thinking
            self._write_through(event.text if whole else joined_text(event.deltas, "answer"))
        if time.perf_counter() >= self._text_due:
            self._draw()

    @property
    def _more_to_say(self) -> bool:
        return self._settings.stats or self._tally.finish_reason == "length"

    def _write_through(self, text: str) -> None:
        if self._live and "\n" in text:  # Whatever reads the pipe may be about to print a line.
            self._live.draw([])
            self._text_due = time.perf_counter() + 0.01
        sys.stdout.write(visible(text) if sys.stdout.isatty() else text)
        sys.stdout.flush()
        self._last_written = text or self._last_written

    def _think_aside(self, event: Round) -> None:
        """On stderr, while the answer goes down a pipe."""
        assert self._live is not None
        self._lay_out(Delta("thinking", joined_text(event.deltas, "thinking")), "")
        if self._is_thinking and joined_text(event.deltas, "answer"):
            self._finished += self._thoughts.close(self._live.size.columns)
            self._is_thinking = False
            self._draw()

    def _lay_out(self, delta: Delta, style: str) -> None:
        assert self._live is not None
        width, is_prose = self._live.size.columns, self._kind == "prose"
        thinking = joined_text([delta], "thinking") if is_prose else ""
        answer = joined_text([delta], "answer") if is_prose else delta.text
        if thinking.strip() or (thinking and self._is_thinking):
            self._is_thinking = True
            if self._settings.thinking:
                self._finished += self._thoughts.write(visible(thinking), width, "dim italic")
        if answer:
            if self._is_thinking and self._settings.thinking:
                self._finished += [*self._thoughts.close(width), Text()]
            self._is_thinking = False
            self._finished += self._answer.write(visible(answer), width, style)

    def _draw(self, rest: bool = True) -> None:
        if self._live is None:
            return
        started, width = time.perf_counter(), self._live.size.columns
        if self._panel and (started >= self._panel_due or width != self._panel_width):
            self._panel_rows, self._panel_width = self._live.styled(self._panel.rows(width)), width
            self._panel_due = _next_frame(started) if rest else 0
            started = time.perf_counter()
        rows = (self._thoughts if self._is_thinking else self._answer).unfinished(width)
        if self._is_thinking and not self._settings.thinking:
            rows = [Text("thinking…", "dim italic")]
        self._flush(
            [
                *self._live.styled(rows if self._formatted or self._is_thinking else ()),
                *self._panel_rows,
            ]
        )
        self._text_due = _next_frame(started) if rest else 0

    def _flush(self, rows: list[str]) -> None:
        assert self._live is not None
        lines, self._finished = self._live.styled(self._finished), []
        if (
            lines and self._panel and self._formatted
        ):  # The text is stdout's, even where both streams are terminals.
            self._live.draw([])
            sys.stdout.write("".join(f"{line}\n" for line in lines))
            sys.stdout.flush()
            lines = []
        self._live.draw(rows, "".join(f"{line}\n" for line in lines))

    def _close(self) -> None:
        if self._live and (self._formatted or self._is_thinking):
            width = self._live.size.columns
            self._finished += [*self._thoughts.close(width), *self._answer.close(width)]
            self._flush([])
        elif not self._last_written.endswith("\n"):
            if sys.stdout.isatty():
                print(flush=True)
            elif self._live and self._live.shared:
                self._live.draw([], "\n")
            elif self._more_to_say and os.path.sameopenfile(1, 2):
                print(file=sys.stderr, flush=True)


def _next_frame(started: float) -> float:
    now = time.perf_counter()
    return now + min(max((now - started) / _DRAWING_SHARE, _SHORTEST_FRAME), _LONGEST_FRAME)
