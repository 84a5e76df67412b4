"""A reply's running figures. The panel, `--json` and the benchmark all read them from here."""

import bisect
from collections import Counter, defaultdict
from itertools import pairwise
from typing import Any

from specchat.decoding.events import Event, FinishReason, Outline, Reading, Round, Started
from specchat.text.messages import Delta

_LEAST_PLAIN_PASSES = 3


class Tally:
    def __init__(self, request: Outline) -> None:
        self.request = request
        self.rounds: list[Round] = []
        self.tokens: list[int] = []
        self.drafted = self.tried = self.accepted = 0
        self.cached = 0
        """Tokens of the prompt that needed no reading."""
        self.has_started = False
        self.reading: Reading | None = None
        """The latest."""
        self._plain_passes: list[float] = []

    def add(self, event: Event) -> None:
        if isinstance(event, Started) and not self.has_started:
            self.has_started, self.cached = True, event.cached
        elif isinstance(event, Reading):
            self.reading = event
        elif isinstance(event, Round):
            if self.rounds and not event.drafted:
                bisect.insort(self._plain_passes, event.score_s)
            self.rounds.append(event)
            self.tokens += event.tokens
            self.drafted += event.drafted
            self.tried += len(event.tried)
            self.accepted += event.accepted

    def __str__(self) -> str:
        return (
            f"{len(self.tokens)} tokens in {len(self.rounds)} rounds after a prompt of "
            f"{len(self.request.prompt)}; {self.accepted} of {self.drafted} drafted were accepted; "
            f"seed {self.request.seed}, ended by {self.finish_reason}"
        )

    @property
    def text(self) -> str:
        return "".join(round_.text for round_ in self.rounds)

    @property
    def deltas(self) -> list[Delta]:
        return [delta for round_ in self.rounds for delta in round_.deltas]

    @property
    def finish_reason(self) -> FinishReason | None:
        return self.rounds[-1].finish_reason if self.rounds else None

    @property
    def ttft_s(self) -> float | None:
        return self.rounds[0].elapsed_s if self.rounds else None

    @property
    def decode_s(self) -> float:
        """Wall time since the first token."""
        return self.rounds[-1].elapsed_s - self.rounds[0].elapsed_s if self.rounds else 0

    @property
    def tokens_per_s(self) -> float | None:
        return (len(self.tokens) - 1) / self.decode_s if len(self.tokens) > 1 else None

    @property
    def acceptance(self) -> float | None:
        return self.accepted / self.tried if self.tried else None

    @property
    def tokens_per_pass(self) -> float | None:
        """Not counting the passes that read the prompt and gave the first token."""
        passes = len(self.rounds) - 1
        return 1 + self.accepted / passes if passes > 0 else None

    @property
    def estimated_speedup(self) -> float | None:
        """Against this reply's own plain passes, since those of others met another load."""
        passes, lately = self._plain_passes, self.rounds[-1].plain_s if self.rounds else None
        if not (self.drafted and lately and len(passes) >= _LEAST_PLAIN_PASSES):
            return None
        plain_s = min(passes[len(passes) // 2], lately)
        # No round is quicker than a plain pass, so tokens per pass is a ceiling.
        written = len(self.rounds) - 1 + self.accepted
        return min(written * plain_s / self.decode_s, self.tokens_per_pass or 1)

    def gaps(self, since: int = 1) -> list[float]:
        """The wait before each token from round `since` on. One round's tokens arrive together."""
        gaps = []
        for before, round_ in pairwise(self.rounds[max(since - 1, 0) :]):
            waits = [round_.elapsed_s - before.elapsed_s] + [0.0] * len(round_.tokens)
            gaps += waits[: len(round_.tokens)]
        return gaps

    def time_by_step(self) -> dict[str, float]:
        """Where `decode_s` went. "other" is time between rounds, such as drawing the screen."""
        rounds = self.rounds[1:]
        steps = {
            "draft": sum(round_.draft_s for round_ in rounds),
            "score": sum(round_.score_s for round_ in rounds),
            "verify": sum(round_.verify_s for round_ in rounds),
        }
        return {**steps, "other": max(self.decode_s - sum(steps.values()), 0)}

    def outcomes(self) -> tuple[dict[str, Counter[bool]], dict[int, Counter[bool]]]:
        """The guesses whose turn came, by drafter and by position in the draft."""
        by_drafter: dict[str, Counter[bool]] = defaultdict(Counter)
        by_position: dict[int, Counter[bool]] = defaultdict(Counter)
        for round_ in self.rounds:
            for drafter, position, accepted in round_.tried:
                by_drafter[drafter][accepted] += 1
                by_position[position][accepted] += 1
        return by_drafter, by_position

    def as_json(self) -> dict[str, Any]:
        return {
            "text": self.text,
            "tokens": self.tokens,
            "finish_reason": self.finish_reason,
            "seed": self.request.seed,
            "prompt_tokens": len(self.request.prompt),
            "cached_tokens": self.cached,
            "ttft_s": self.ttft_s,
            "tokens_per_s": self.tokens_per_s,
            "rounds": [
                {
                    "drafted": round_.drafted,
                    "tried": len(round_.tried),
                    "accepted": round_.accepted,
                    "drafter": round_.drafter,
                    "emitted": len(round_.tokens),
                    "draft_s": round_.draft_s,
                    "score_s": round_.score_s,
                    "verify_s": round_.verify_s,
                    "elapsed_s": round_.elapsed_s,
                }
                for round_ in self.rounds
            ],
        }
