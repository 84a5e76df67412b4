"""The one decoding loop. Plain decoding is a round with an empty draft."""

import time
from collections.abc import Callable, Iterator, Sequence

from specchat.decoding.contracts import Context, Drafter, Feed
from specchat.decoding.draft import Draft, Node
from specchat.decoding.events import Event, Reading, Request, Round, Span
from specchat.decoding.pacing import Pacer
from specchat.decoding.planning import Planner
from specchat.decoding.reply import Reply
from specchat.decoding.tokens import Logits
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
        """Decode one reply. The caller may stop between any two events."""
        reply = self.begin(request)
        while not reply.finish_reason:
            for _, event in self.step([reply]):
                yield event

    def begin(self, request: Request, slot: int = 0) -> Reply:
        capacity, experience = self._context.capacity, self._pacer.experience
        return Reply(request, self._tokenizer, capacity, experience, slot, self._clock())

    def step(self, replies: Sequence[Reply]) -> list[tuple[Reply, Event]]:
        """One round: draft, score, verify and emit, with one pass of the target for all replies.

        The pass also reads a piece of the first prompt that is waiting.
        """
        started = self._clock()
        drafts = [Draft(r, self._tokenizer.ends, self._draft_length) for r in replies if r.emitted]
        if drafts:
            self._planner.plan(drafts)
        feeds = [draft.feed() for draft in drafts]
        newcomer = next((reply for reply in replies if not reply.emitted), None)
        if newcomer:
            drafts.append(Draft(newcomer, self._tokenizer.ends))
            feeds.append(self._next_piece(newcomer))

        drafted = self._clock()
        scores = self._context.score(feeds)
        scored = self._clock()
        if not newcomer:
            width = sum(1 + len(feed.draft) + len(feed.rivals) for feed in feeds)
            rewind_s = self._context.rewind_s
            self._pacer.observe_pass(width, scored - drafted - rewind_s, rewind_s)

        events: list[tuple[Reply, Event]] = []
        for draft, feed, logits in zip(drafts, feeds, scores, strict=True):
            if feed.rows == 0:
                events.append((draft.reply, Reading(len(feed.tokens), len(draft.reply.tokens))))
            else:
                events.append(
                    (draft.reply, self._settle(draft, logits, drafted - started, scored - drafted))
                )
        return events

    def _next_piece(self, reply: Reply) -> Feed:
        end = self._context.cached(reply.tokens, reply.slot) + self._context.piece
        return Feed(reply.tokens[:end], slot=reply.slot, rows=int(end >= len(reply.tokens)))

    def _settle(self, draft: Draft, logits: Logits, draft_s: float, score_s: float) -> Round:
        started, reply = self._clock(), draft.reply
        before = len(reply.tokens)
        drawn, spans, accepted = verify(draft, logits)
        draft.learn(drawn)
        reply.pace.advance(len(drawn))
        if reply.finish_reason == "stop":
            self._pacer.observe_reply(reply.emitted)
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
        )


def verify(draft: Draft, logits: Logits) -> tuple[list[int], list[Span], list[Node]]:
    """The target draws its own token at each position, and goes on while a guess equals it."""
    reply = draft.reply
    drawn: list[int] = []
    spans: list[Span] = []
    accepted: list[Node] = []
    row = 0
    while not reply.finish_reason:
        drawn.append(token := reply.draw(logits[row]))
        confirmed = draft.follow(row, token)
        emitted = reply.emitted
        spans.append(reply.emit(token, confirmed[0].guess.drafter if confirmed else None))
        if confirmed is None or reply.emitted == emitted:
            break
        node, row = confirmed
        accepted.append(node)
    return drawn, spans, accepted
