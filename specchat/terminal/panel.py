"""The live panel, and the line that it folds to. Its cost does not grow with the reply."""

import itertools
from collections.abc import Sequence

from rich.text import Text

from specchat.decoding.events import FORCED, Round, Status
from specchat.decoding.tally import Tally
from specchat.reporting import size_text
from specchat.service.protocol import Info
from specchat.tasks.task import Fitting
from specchat.text.visible import one_line

ACCEPTED, REJECTED, OWN = "●", "×", "◆"
_BARS = "▁▂▃▄▅▆▇█"
_LETTERS = {"lookup": "L", "recall": "L", FORCED: "G"}  # Any other drafter is a model.
CALM_HEIGHT, FULL_HEIGHT = 4, 9
_LEGEND_S = 4
_BY_IMPORTANCE = (3, 0, 4, 1, 2, 5, 6)  # Rows of the panel's body.
_WIDEST = 100
_MOST_MARKS = 12
_RECENT = 48
_PANELS = itertools.count()


def source_style(drafter: str | None) -> str:
    """Told apart without colour too."""
    return "" if drafter is None else "cyan underline" if drafter in _LETTERS else "green bold"


def source_legend() -> Text:
    return Text.assemble(
        ("Sources: ", "dim"),
        "target  ",
        ("draft model", source_style("")),
        "  ",
        ("lookup", source_style("lookup")),
    )


def inner_width(columns: int) -> int:
    return min(columns, _WIDEST) - 4


def framed(title: str, body: Sequence[Text], status: str | Text, inner: int) -> list[Text]:
    return [
        _edge("╭─", Text.assemble(" ", (title, "bold"), " "), "╮", inner),
        *(Text.assemble(("│ ", "dim"), _fitted(row, inner, " "), (" │", "dim")) for row in body),
        _edge("╰─", Text.assemble(" ", status, " ") if status else Text(), "╯", inner),
    ]


def legend(width: int, drafters: bool = True) -> Text:
    letters = "   drafted by M model, L lookup" if width >= 70 else "  M model L lookup"
    return Text.assemble(
        (ACCEPTED, "green"),
        (" accepted ", "dim"),
        (REJECTED, "red"),
        (" rejected ", "dim"),
        OWN,
        (" target's" * (width >= 40) + " own" + letters * drafters, "dim"),
    )


class Panel:
    def __init__(self, info: Info, tally: Tally, is_full: bool = False) -> None:
        """A calm panel has the legend in its edge, for the start of the process's first reply."""
        self._info, self._tally, self._is_full = info, tally, is_full
        self._has_legend = not (is_full or next(_PANELS))

    def rows(self, width: int, height: int = FULL_HEIGHT) -> list[Text]:
        """Where `height` is short, the least telling rows are left out."""
        inner, rounds = inner_width(width), self._tally.rounds[-_RECENT:]
        if not rounds:
            body = [self._progress(inner)]
        elif self._is_full:
            body = self._figures(rounds, inner)
            body = [body[n] for n in sorted(_BY_IMPORTANCE[: max(height - 2, 0)])]
        else:
            body = self._calm(rounds, inner)[height < CALM_HEIGHT :]
        status = rounds[-1].status if len(rounds) > 1 else Status.READING
        if not rounds and isinstance(self._tally.reading, Fitting):
            status = Status.FITTING
        edge: str | Text = status.value if self._is_full or not rounds else ""
        if self._has_legend and rounds and self._tally.decode_s < _LEGEND_S:
            edge = legend(inner, drafters=False)
        return framed(one_line(self._info.weights_name), body, edge, inner)

    def _calm(self, rounds: Sequence[Round], width: int) -> list[Text]:
        tally, strip = self._tally, Text()
        for round_ in reversed(rounds):
            if len(drawn := marks(round_)) + len(strip) > width:
                break
            strip = Text.assemble(drawn, " ", strip)
        accepted, per_pass = _drafting(tally)
        gain = _estimate(tally, short=True) if tally.estimated_speedup else per_pass
        if len(f"{_speed(tally)} · {accepted} · {gain}") > width:
            accepted, gain = accepted.removesuffix(" accepted"), gain.replace(" plain", "")
            gain = gain.replace("tokens/", "tok/")
        figures = f" · {accepted}" + f" · {gain}" * bool(tally.tried)
        return [strip, Text.assemble((_speed(tally), "bold"), figures)]

    def _progress(self, width: int) -> Text:
        total = len(self._tally.request.prompt)
        done = self._tally.reading.done if self._tally.reading else 0
        label = f" {done}/{total} tokens"
        filled = (width - len(label)) * done // total
        return Text.assemble("━" * filled, ("┄" * (width - len(label) - filled), "dim"), label)

    def _figures(self, rounds: Sequence[Round], width: int) -> list[Text]:
        from specchat.machine import used_memory  # Not before the first token is shown.

        tally = self._tally
        rates = [_rate(rounds[max(end - 5, 0) : end]) for end in range(len(rounds), 1, -4)][::-1]
        spark = "".join(
            _BARS[round(7 * rate / (max(rates) or 1))]
            for rate in rates[-(8 if width < 70 else 12) :]
        )
        speed = Text.assemble(
            (_speed(tally), "bold"), f" · now {rates[-1]:.1f} " if rates else "", (spark, "cyan")
        )
        if tally.estimated_speedup:
            speed.append(f" · {_estimate(tally, short=width < 70)}")
        recent = _rate(rounds)
        between = f" · {1e3 / recent:.0f} ms between tokens" if recent else ""
        memory = size_text(used_memory(self._info.pid))
        used = len(tally.request.prompt) + len(tally.tokens)
        return [
            *_strip(rounds, width),
            legend(width),
            speed,
            Text(" · ".join(_drafting(tally, long=True))),
            Text(f"first token {tally.ttft_s:.2f} s{between}"),
            Text(f"context {used}/{self._info.capacity} · memory {memory}", "dim"),
        ]


def summary(tally: Tally, width: int) -> Text:
    """One line. What matters least is left out where it would not fit."""
    ending = {None: ["interrupted"], "length": ["length limit"], "stop": []}[tally.finish_reason]
    parts = [*ending, f"{len(tally.tokens)} tokens", _speed(tally), *_drafting(tally)]
    parts += [_estimate(tally, short=True)] if tally.estimated_speedup else []
    parts += [] if tally.ttft_s is None else [f"first token {tally.ttft_s:.2f} s"]
    while len(" · ".join(parts)) > width and len(parts) > 1:
        parts.pop()
    return Text(" · ".join(parts), "dim")


def _strip(rounds: Sequence[Round], width: int) -> tuple[Text, Text]:
    """The latest rounds that fit: a mark for each token, over its drafter and accepted/drafted."""
    columns: list[tuple[Text, str]] = []
    for round_ in reversed(rounds):
        drawn = marks(round_)
        drafters = dict.fromkeys(_LETTERS.get(name, "M") for name, _, _ in round_.guesses)
        label = f"{''.join(drafters)} {round_.accepted}/{round_.drafted}" if drafters else ""
        span = max(len(drawn), len(label)) + 1 + bool(label)
        if (width := width - span) < -1:
            break
        drawn.pad_right(span - len(drawn))
        columns.append((drawn, label.ljust(span)))
    columns.reverse()
    labels = "".join(label for _, label in columns)
    return Text().join(drawn for drawn, _ in columns), Text(labels, "dim")


def marks(round_: Round) -> Text:
    """The guesses whose turn came, with a long run cut short, and the target's own token."""
    accepted, rejected = min(round_.accepted, _MOST_MARKS), len(round_.tried) - round_.accepted
    own = len(round_.spans) > round_.accepted
    return Text.assemble((ACCEPTED * accepted, "green"), (REJECTED * rejected, "red"), OWN * own)


def _rate(rounds: Sequence[Round]) -> float:
    seconds = rounds[-1].elapsed_s - rounds[0].elapsed_s
    return sum(len(round_.tokens) for round_ in rounds[1:]) / seconds if seconds else 0


def _speed(tally: Tally) -> str:
    return f"{tally.tokens_per_s:.1f} tok/s" if tally.tokens_per_s else "- tok/s"


def _estimate(tally: Tally, short: bool) -> str:
    return f"{tally.estimated_speedup:.1f}× plain ({'est.' if short else 'estimate'})"


def _drafting(tally: Tally, long: bool = False) -> list[str]:
    counts = f" ({tally.accepted} of {tally.tried})" if long else ""
    accepted = (
        "nothing drafted"
        if tally.acceptance is None
        else f"{tally.acceptance:.0%} accepted{counts}"
    )
    return [accepted, f"{tally.tokens_per_pass or 1:.1f} tokens/pass"]


def _edge(left: str, label: Text, right: str, inner: int) -> Text:
    return Text.assemble((left, "dim"), _fitted(label, inner + 1, "─"), (right, "dim"))


def _fitted(row: Text, width: int, filler: str) -> Text:
    row.rstrip_end(width)
    row.truncate(max(width, 1), overflow="ellipsis")
    return row.append(filler * (width - row.cell_len), "dim" if filler.strip() else None)
