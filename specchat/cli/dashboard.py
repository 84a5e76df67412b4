"""The server's panel: a row for each live request, and the totals."""

import contextlib
import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator

from rich.text import Text

from specchat.decoding.tally import Tally
from specchat.machine import used_memory
from specchat.reporting import size_text
from specchat.server.access import LOG
from specchat.server.models import Models
from specchat.server.traffic import Traffic
from specchat.terminal.live import Live
from specchat.terminal.output import can_redraw
from specchat.terminal.panel import framed, inner_width, legend, marks
from specchat.text.visible import one_line

_FRAME = 0.5
_MOST_LINES = 10_000


class _Lines(logging.Handler):
    """Keeps the log of requests for a thread to write, so that a full pipe stalls no request."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
        self._lines: deque[str] = deque(maxlen=_MOST_LINES)

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.append(self.format(record))

    def take(self) -> str:
        return "".join(f"{self._lines.popleft()}\n" for _ in range(len(self._lines)))


@contextlib.contextmanager
def dashboard(models: Models, traffic: Traffic, wanted: bool) -> Iterator[None]:
    """The log of requests goes to stderr, above the panel if that is `wanted` and can be drawn."""
    live = Live(sys.stderr) if wanted and can_redraw(sys.stderr) else None
    lines, done = _Lines(), threading.Event()
    counts: deque[tuple[float, int]] = deque(maxlen=8)

    def draw() -> None:
        if live:
            counts.append((time.monotonic(), traffic.totals["generated"]))
            rate = (counts[-1][1] - counts[0][1]) / max(counts[-1][0] - counts[0][0], _FRAME)
            live.draw(live.styled(_rows(models, traffic, rate, live.size.columns)), lines.take())
        elif text := lines.take():  # Past Python's buffer, whose lock is needed on the way out.
            with contextlib.suppress(OSError):
                os.write(sys.stderr.fileno(), text.encode())

    def keep_drawing() -> None:
        draw()
        while not done.wait(_FRAME if live else _FRAME / 10):
            draw()
        draw()

    LOG.propagate = False
    LOG.setLevel(logging.INFO)
    LOG.addHandler(lines)
    with live.showing() if live else contextlib.nullcontext():
        drawing = threading.Thread(target=keep_drawing, daemon=True)
        drawing.start()
        try:
            yield
        finally:
            done.set()
            drawing.join(None if live else _FRAME)
            LOG.removeHandler(lines)


def _rows(models: Models, traffic: Traffic, rate: float, width: int) -> list[Text]:
    (live, waiting), totals, inner = traffic.load(), traffic.totals, inner_width(width)
    tried = totals["tried"]
    accepted = f"{totals['accepted'] / tried:.0%} accepted" if tried else "no drafts"
    ended = [f"{totals['stop'] + totals['length']} answered"]
    ended += [f"{totals[how]} {how}" for how in ("cancelled", "failed", "refused") if totals[how]]
    body = [
        *([_row(*reply, inner) for reply in live] or [Text("waiting for a request", "dim")]),
        legend(inner, drafters=False),
        Text.assemble(
            (f"{rate:.1f} tok/s", "bold"), f" · {totals['generated']} tokens · {accepted}"
        ),
        Text(" · ".join([*ended, f"memory {size_text(used_memory())}"]), "dim"),
    ]
    status = f"{len(live)} of {traffic.slots} slots in use, {waiting} in the queue"
    return framed(one_line(", ".join(models.in_memory())), body, status, inner)


def _row(label: str, tally: Tally, width: int) -> Text:
    row = Text(f"{label:<11}")
    if not tally.rounds:
        done = tally.reading.done if tally.reading else tally.cached
        return row.append(f"reading {done}/{len(tally.request.prompt)} tokens", "dim")
    row.append(f"{len(tally.tokens):>4} tokens {tally.tokens_per_s or 0:>5.1f} tok/s  ")
    strip = Text(" ").join(marks(round_) for round_ in tally.rounds[-24:])
    return row + strip[max(len(strip) - (width - len(row)), 0) :]
