"""A run of tuning, in cycles: the target writes, the draft learns, and a trial decides.

Each part stores its work, so that a later run goes on from wherever this one stops.
"""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count, islice

import numpy as np

from specchat.decoding.events import Request
from specchat.loading import vocabularies
from specchat.loading.pair import Pair
from specchat.models.registry import Source
from specchat.models.store import write_gguf
from specchat.models.weights.folder import SINGLE
from specchat.reporting import Quiet, Reporter
from specchat.runtime.scheduler import Scheduler
from specchat.storage.atomic import build_once, replacing
from specchat.storage.tuned import GRAFT
from specchat.text.messages import Message
from specchat.text.tokenizer import Tokenizer
from specchat.tuning.examples import Example, read_examples, save_examples
from specchat.tuning.grafting import graft_for, log_shares
from specchat.tuning.lessons import lessons_from
from specchat.tuning.prompts import Lane, lanes_for, request_for
from specchat.tuning.setup import Setup
from specchat.tuning.student import Student
from specchat.tuning.trial import WORTH_USING, Trial, hold_trial
from specchat.tuning.writing import write_examples

_FIRST_CYCLE, _LONGEST_CYCLE = 300, 900  # Seconds. The first is short, for an early word.
_WRITING_SHARE = 0.65  # Of a cycle. The draft learns several times as fast as the target writes.
_REPLY, _TRIAL_REPLY = 384, 160  # Tokens.
_TRIAL_SEEDS = 1 << 30  # They start here, beyond any other's.
_IN_A_FILE = 32  # Replies. A run that is killed loses no more.


class Tuner:
    def __init__(
        self,
        setup: Setup,
        pair: Pair,
        own: Sequence[Sequence[Message]],
        reporter: Reporter,
        go_on: Callable[[], bool],
    ) -> None:
        """`own` has the user's prompts. `go_on` is asked after each pass or step."""
        self._setup, self._scheduler, self._own = setup, Scheduler(pair), own
        self._reporter, self._go_on = reporter, go_on
        self._pair, self._tuned = pair, setup.tuned
        self._replies = self._tuned.folder / "replies"
        self._weights = self._tuned.folder / "weights"
        self._student: Student | None = None
        self._trial_s = 0.0

    def run(self, seconds: float) -> None:
        tuned, ends = self._tuned, time.monotonic() + seconds
        tuned.save()
        if vocabularies.compare(self._pair.tokenizer, self._base_tokenizer()).match:
            self._reporter.notice(
                f"{tuned.base} is of {tuned.target}'s own family, so expect little gain."
            )
        started, held_back = time.monotonic(), self._held_back()
        while True:
            left = ends - time.monotonic()
            usual = _LONGEST_CYCLE if tuned.learned_files else _FIRST_CYCLE
            is_last = left < 1.5 * usual
            length = max((left if is_last else usual) - self._trial_s, left / 2 * is_last)
            self._write(_WRITING_SHARE * length, held_back)
            has_learned = self._go_on() and self._learn((1 - _WRITING_SHARE) * length)
            trial = self._try(held_back) if has_learned and self._go_on() else None
            tuned.minutes += (time.monotonic() - started) / 60
            started = time.monotonic()
            tuned.save()
            if trial:
                self._report(trial, is_last)
            if is_last or not self._go_on():
                return

    def _base_tokenizer(self) -> Tokenizer:
        base = self._pair.drafting(replace(self._pair.settings, draft=self._setup.base)).draft
        assert base is not None
        return self._pair.drafts[base].model.tokenizer

    def _held_back(self) -> list[Example]:
        """The trial's replies. They are never the user's, and are written once."""
        if (path := self._tuned.folder / "trial.npz").exists():
            return read_examples(path)
        lanes, seeds = lanes_for(self._pair, for_trial=True), count(_TRIAL_SEEDS)
        unasked = [*lanes]

        def request(lane: Lane) -> Request | None:
            if lane not in unasked:
                return None
            unasked.remove(lane)
            return request_for(self._pair, lane, next(seeds), _TRIAL_REPLY)

        with self._reporter.progress(f"{self._tuned.target} writes replies for the trials"):
            examples = [*write_examples(self._scheduler, lanes, request, self._go_on)]
        if self._go_on():
            save_examples(path, examples)
        return examples

    def _write(self, seconds: float, held_back: Sequence[Example]) -> None:
        lanes = lanes_for(self._pair, has_own=bool(self._own))
        lanes = lanes[:: max(len(lanes) // self._pair.settings.slots, 1)]
        reserved = {tuple(example.tokens[: example.origin].tolist()) for example in held_back}
        seeds = count(self._tuned.tokens)  # No earlier run has used these.

        def request(lane: Lane) -> Request | None:
            tries = (request_for(self._pair, lane, s, _REPLY, self._own) for s in seeds)
            usable = (r for r in islice(tries, 20) if r and tuple(r.prompt) not in reserved)
            return next(usable, None)

        with self._reporter.progress(f"{self._tuned.target} writes{self._so_far}") as report:
            clock = _Clock(seconds, report)
            written = write_examples(
                self._scheduler, lanes, request, lambda: self._go_on() and clock.share() < 1
            )
            while examples := [*islice(written, _IN_A_FILE)]:
                save_examples(self._replies / f"{time.time_ns():020}.npz", examples)
                self._tuned.tokens += sum(len(example.likeliest) for example in examples)
                self._tuned.save()

    def _learn(self, seconds: float) -> bool:
        """False if there is nothing to learn from."""
        files = [read_examples(path) for path in sorted(self._replies.glob("*.npz"))]
        every = [example for file in files for example in file]
        new = [example for file in files[self._tuned.learned_files :] for example in file]
        if not every:
            return False
        with self._reporter.progress(f"The draft learns{self._so_far}") as report:
            clock = _Clock(seconds, report)
            self._student = self._student or self._take_up(every)
            lessons = lessons_from(new, every, random.Random(self._tuned.tokens))
            for number, lesson in enumerate(lessons):
                done = max(clock.share() if number else 0, number / len(lessons))
                if done >= 1 or not self._go_on():
                    break
                self._student.learn(lesson, pace=1 - done)
            self._student.save(self._weights, self._setup.base_folder)
        if self._go_on():
            self._tuned.learned_files = len(files)
        return True

    def _take_up(self, examples: Sequence[Example]) -> Student:
        """The draft as the last run left it, or else the base with a new graft."""
        placement, target = self._pair.weights.placement, self._pair.tokenizer
        path, seen = self._tuned.folder / GRAFT, np.concatenate([each.tokens for each in examples])
        if not path.exists():
            with replacing(path) as scratch, scratch.open("wb") as file:
                np.savez(file, **vars(graft_for(target, self._base_tokenizer(), seen)))
        graft = vocabularies.read_graft(path, target)
        if (self._weights / SINGLE).exists():
            return Student(self._weights, graft, placement)
        student = Student(self._setup.base_folder, graft, placement)
        sample = np.concatenate([each.tokens[each.origin :][:32] for each in examples[:16]])
        student.start_head(log_shares(graft, seen), sample)
        return student

    def _try(self, held_back: Sequence[Example]) -> Trial | None:
        """The new draft takes the last one's place if it beats the untuned one."""
        tuned, started = self._tuned, time.monotonic()
        candidate = tuned.folder / "candidate.gguf"
        try:
            with self._reporter.progress("Trying it on replies that it has not learned from"):
                weights = Source(tuned.base, self._weights)
                build_once(
                    candidate, lambda to: write_gguf(weights, to, True, Quiet()), lambda _: False
                )
                drafts = self._setup.untuned, str(candidate)
                trial = hold_trial(self._pair, drafts, held_back, self._go_on)
            if trial and trial.is_won:
                candidate.replace(tuned.draft)
                tuned.gain = trial.gain
        finally:
            self._pair.release_drafts()
            candidate.unlink(missing_ok=True)
        self._trial_s = time.monotonic() - started
        return trial

    def _report(self, trial: Trial, is_last: bool) -> None:
        tuned, kinds = self._tuned, (f"{kind} {gain:.2f}" for kind, gain in trial.gains.items())
        if trial.is_won:
            outcome = "--draft auto now uses it."
        elif trial.gain >= WORTH_USING:
            outcome = f"It is slower on {' and '.join(trial.slower)}, so it is passed over."
        else:
            outcome = "That is too little to use it."
            outcome += " There may be little to gain, and Ctrl-C stops." * (not is_last)
        self._reporter.notice(
            f"After {tuned.minutes:.0f} min and {tuned.tokens:,} tokens, it replays at "
            f"{trial.gain:.2f}× the speed of {self._setup.untuned} ({', '.join(kinds)}). {outcome}"
        )

    @property
    def _so_far(self) -> str:
        return f" ({self._tuned.gain:.2f}× so far)" if self._tuned.gain else ""


class _Clock:
    def __init__(self, seconds: float, report: Callable[[float], None]) -> None:
        self._started, self._seconds, self._report = time.monotonic(), seconds, report

    def share(self) -> float:
        """Of its time that has passed."""
        share = (time.monotonic() - self._started) / max(self._seconds, 1e-9)
        self._report(min(share, 1))
        return share
