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

from specchat.api.machine import used_memory
from specchat.api.serving import Job, Served
from specchat.reporting import size_text
from specchat.server.access import LOG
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
def dashboard(scheduler: Served, wanted: bool) -> Iterator[None]:
    """The log of requests goes to stderr, above the panel if that is `wanted` and can be drawn."""
    live = Live(sys.stderr) if wanted and can_redraw(sys.stderr) else None
    lines, done = _Lines(), threading.Event()
    counts: deque[tuple[float, int]] = deque(maxlen=8)

    def draw() -> None:
        if live:
            counts.append((time.monotonic(), scheduler.totals.tokens))
            rate = (counts[-1][1] - counts[0][1]) / max(counts[-1][0] - counts[0][0], _FRAME)
            live.draw(live.styled(_rows(scheduler, rate, live.size.columns)), lines.take())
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


def _rows(scheduler: Served, rate: float, width: int) -> list[Text]:
    (jobs, waiting), totals = scheduler.load(), scheduler.totals
    inner, endings = inner_width(width), totals.endings
    accepted = f"{totals.accepted / totals.drafted:.0%} accepted" if totals.drafted else "no drafts"
    ended = [f"{endings['stop'] + endings['length']} answered"]
    ended += [f"{endings[how]} {how}" for how in ("cancelled", "failed", "refused") if endings[how]]
    body = [
        *([_row(job, inner) for job in jobs] or [Text("waiting for a request", "dim")]),
        legend(inner, drafters=False),
        Text.assemble((f"{rate:.1f} tok/s", "bold"), f" · {totals.tokens} tokens · {accepted}"),
        Text(" · ".join([*ended, f"memory {size_text(used_memory())}"]), "dim"),
    ]
    status = f"{len(jobs)} of {scheduler.slots} slots in use, {waiting} in the queue"
    return framed(one_line(scheduler.name), body, status, inner)


def _row(job: Job, width: int) -> Text:
    tally, row = job.tally, Text(f"{job.label:<11}")
    if not tally.rounds:
        done = job.reading.done if job.reading else job.cached
        return row.append(f"reading {done}/{len(tally.request.prompt)} tokens", "dim")
    row.append(f"{len(tally.tokens):>4} tokens {tally.tokens_per_s or 0:>5.1f} tok/s  ")
    strip = Text(" ").join(marks(round_) for round_ in tally.rounds[-24:])
    return row + strip[max(len(strip) - (width - len(row)), 0) :]
