"""The one decoding loop. Plain decoding is a round with an empty draft."""

import time
from collections.abc import Callable, Iterator, Sequence

from specchat.decoding.contracts import Context, Drafter, Feed, Node
from specchat.decoding.draft import Draft
from specchat.decoding.events import Event, Reading, Request, Round, Span
from specchat.decoding.images import whole_parts
from specchat.decoding.pacer.pacer import Pacer
from specchat.decoding.pacer.planning import Planner
from specchat.decoding.reply import Reply
from specchat.decoding.tokens import Scores
from specchat.text.tokenizer import Tokenizer


class Engine:
    def __init__(
        self,
        context: Context,
        tokenizer: Tokenizer,
        drafters: Sequence[Drafter] = (),
        pacer: Pacer | None = None,
        draft_length: int | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._context, self._tokenizer, self._clock = context, tokenizer, clock
        self._pacer = pacer or Pacer()
        self._draft_length = draft_length
        self._planner = Planner(context, drafters, self._pacer, draft_length, clock)

    def generate(self, request: Request) -> Iterator[Event]:
        """Decode one reply alone. The caller may stop between any two events."""
        reply = self.begin(request)
        while not reply.finish_reason:
            for _, event in self.step([reply]):
                yield event

    def begin(self, request: Request, slot: int = 0) -> Reply:
        capacity, profile = self._context.capacity, self._pacer.profile
        return Reply(request, self._tokenizer, capacity, profile, slot, self._clock())

    def step(self, replies: Sequence[Reply]) -> Iterator[tuple[Reply, Event]]:
        """One round: draft, score, verify and emit, with one pass of the target for all replies.

        Prompts that are waiting fill the pass instead of guesses, a chunk at a time.
        """
        started = self._clock()
        drafts = [Draft(r, self._tokenizer.ends, self._draft_length) for r in replies if r.is_read]
        waiting = [reply for reply in replies if not reply.is_read]
        chunks = self._next_chunks(waiting, len(drafts)) if waiting else {}
        if not chunks:
            self._planner.plan(drafts)
        feeds = [*(draft.feed() for draft in drafts), *chunks.values()]
        drafts += [Draft(reply, self._tokenizer.ends) for reply in chunks]

        drafted = self._clock()
        scores = self._context.score(feeds)
        draft_s, score_s = drafted - started, self._clock() - drafted
        if not (chunks or self._context.warming_up):
            width = sum(1 + len(feed.draft) + len(feed.rivals) for feed in feeds)
            self._pacer.observe_pass(width, score_s, self._context.rewind_s)

        for draft, feed, rows in zip(drafts, feeds, scores, strict=True):
            if feed.rows == 0:
                yield draft.reply, Reading(len(feed.tokens), len(draft.reply.tokens))
            else:
                yield draft.reply, self._settle(draft, rows, draft_s, score_s)

    def _next_chunks(self, waiting: Sequence[Reply], taken: int) -> dict[Reply, Feed]:
        """Share one prefill chunk among the prompts. Those nearest their end go first."""
        read = {reply: self._context.cached(reply.tokens[:-1], reply.slot) for reply in waiting}
        chunk = self._context.prefill_chunk
        room = chunk - min(taken, chunk // 2)
        chunks = {}
        # The oldest always moves, so that short prompts cannot starve a long one.
        shortest = sorted(waiting, key=lambda reply: len(reply.tokens) - read[reply])
        reserved = chunk // 4
        for reply in shortest:
            if reply is waiting[0]:
                reserved = 0
            end = min(read[reply] + room - reserved, len(reply.tokens))
            if end > read[reply]:
                end = whole_parts(reply.tokens, end, 1)
                rows = int(end == len(reply.tokens))
                feed = Feed(reply.tokens[:end], (), (), reply.slot, rows, reply.remote_sampler)
                chunks[reply], room = feed, room - (end - read[reply])
        return chunks

    def _settle(self, draft: Draft, scores: Scores, draft_s: float, score_s: float) -> Round:
        started, reply = self._clock(), draft.reply
        before, reply.is_read = len(reply.tokens), True
        drawn, spans, accepted = verify(draft, scores)
        draft.learn(drawn)
        reply.pacing.advance(len(drawn))
        ended, kept = self._clock(), set(map(id, accepted))
        return Round(
            tokens=tuple(reply.tokens[before:].tolist()),
            spans=tuple(spans),
            guesses=tuple((n.guess.drafter, n.depth, id(n) in kept) for n in draft.scored()),
            status=draft.status,
            draft_s=draft_s,
            score_s=score_s,
            verify_s=ended - started,
            elapsed_s=ended - reply.started,
            plain_s=self._pacer.plain_s,
            finish_reason=reply.finish_reason,
            logprobs=tuple(reply.logprobs[before - reply.sampler.origin : reply.emitted]),
            stop_string=reply.stop_string,
        )


def verify(draft: Draft, scores: Scores) -> tuple[list[int], list[Span], list[Node]]:
    """The target draws its own token at each position, and goes on while a guess equals it."""
    reply = draft.reply
    drawn: list[int] = []
    spans: list[Span] = []
    accepted: list[Node] = []
    row = 0
    while not reply.finish_reason:
        drawn.append(token := reply.draw(scores[row]))
        confirmed = draft.follow(row, token)
        emitted = reply.emitted
        spans.append(reply.emit(token, confirmed[0].guess.drafter if confirmed else None))
        if confirmed is None or reply.emitted == emitted:
            break
        node, row = confirmed
        accepted.append(node)
    return drawn, spans, accepted
