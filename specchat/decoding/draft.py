"""One sequence's guesses for one round: a chain, and second choices beside it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from specchat.decoding.contracts import Ask, Feed, Guess, Node, Proposal
from specchat.decoding.events import FORCED, Status
from specchat.decoding.limits import MAX_DRAFT
from specchat.decoding.pacer.constants import PACER
from specchat.decoding.reply import Reply


class Draft:
    def __init__(self, reply: Reply, ends: frozenset[int], length: int | None = None) -> None:
        self.reply = reply
        self.room = min(reply.room, length or MAX_DRAFT)
        self.status = Status.PLAIN
        self.chain: list[Node] = []
        self.rivals: list[Node] = []
        """Second choices. Nothing is drafted after one, since that gained nothing in replay."""
        self.tail: list[Node] = []
        """Free guesses that would follow the chain, if no draft model does better."""
        self.allowance = 0
        self.kept = 0
        """How much of the chain the target scores."""
        self.kept_rivals: list[Node] = []
        self.padding = 0
        """Filler that widens the pass to a cheaper width. It is never accepted."""
        self._ends = ends
        self._modelled: list[Node] = []

    @property
    def reach(self) -> float:
        return self.chain[-1].reach if self.chain else 1.0

    @property
    def open(self) -> bool:
        return len(self.chain) < self.room and self.reach > 0

    def ask(self) -> Ask:
        reply = self.reply
        ask = Ask(
            tokens=reply.tokens,
            path=[node.token for node in self.chain],
            sampler=reply.sampler,
            slot=reply.slot,
            reference=reply.request.reference,
            limit=self.room - len(self.chain),
            allowance=self.allowance,
            sources=reply.request.sources,
            recalled=reply.request.recalled,
        )
        if not reply.request.pictures:
            return ask
        text = ask.tokens[ask.tokens >= 0]
        sampler = replace(ask.sampler, origin=len(text) - reply.emitted)
        return replace(ask, tokens=text, sampler=sampler, with_images=ask.tokens)

    def take_forced(self) -> None:
        """Extend the chain by what the reply's constraint forces. That needs no drafter."""
        if self.reply.sampler.constraint and self.open and (forced := self._forced([])):
            self.offer(forced, floor=0)
            self.take_tail()

    def allowed(self, guesses: Sequence[Guess]) -> Sequence[Guess]:
        """The start of `guesses` that may follow the chain."""
        if not (guesses and (constraint := self.reply.sampler.constraint)):
            return guesses
        admitted = constraint.admitted(self._path_with(guesses)) - len(self.chain)
        return guesses[: max(admitted, 0)]

    def offer_all(self, chains: Sequence[Sequence[Guess]], floor: float) -> None:
        """The most promising chain becomes the tail."""
        if self.reply.sampler.constraint:
            chains = [[*kept, *self._forced(kept)] for kept in map(self.allowed, chains) if kept]
        tails = (list(self._line(chain, floor)) for chain in chains if chain)
        self.tail = max(tails, key=lambda tail: sum(node.reach for node in tail), default=[])

    def offer(self, guesses: Iterable[Guess], floor: float = PACER.least_reach) -> None:
        """Set the tail, down to a reach of `floor`."""
        self.tail = list(self._line(guesses, floor))

    def take_tail(self, least_chance: float = 0) -> None:
        """Move the tail on to the chain, up to its first guess below `least_chance`."""
        weak = (n for n, node in enumerate(self.tail) if node.chance < least_chance)
        count = next(weak, len(self.tail))
        self.chain += self.tail[:count]
        del self.tail[:count]

    def merge(self, proposal: Proposal) -> None:
        """Add a draft model's step. If the tail has a guess too, each is evidence on the other."""
        chain = self.allowed(proposal.chain)
        candidates = [*chain[:1], *proposal.rivals]
        if not candidates:
            self.allowance = 0
            return
        if self.tail:
            candidates = _weigh_together(candidates, self.tail[0].guess)
        nodes = [self._node(guess, len(self.chain), self.reach) for guess in candidates]
        self._modelled.append(nodes[0])
        best = max(nodes, key=lambda node: node.chance)
        self.rivals += [node for node in nodes if node is not best]
        self.chain.append(best)
        self.offer(chain[1:] if best is nodes[0] else ())
        self.take_tail()

    def feed(self) -> Feed:
        reply = self.reply
        draft = [node.token for node in self.chain[: self.kept]]
        draft += [int(reply.tokens[-1])] * self.padding
        return Feed(reply.tokens, draft, self.kept_rivals, reply.slot, None, reply.remote_sampler)

    def follow(self, row: int, token: int) -> tuple[Node, int] | None:
        """The guess that `token` confirms after the logits in `row`, and that guess's own row."""
        if row < self.kept and self.chain[row].token == token:
            return self.chain[row], row + 1
        for index, node in enumerate(self.kept_rivals):
            if (node.depth, node.token) == (row, token):
                return node, self.kept + self.padding + 1 + index
        return None

    def scored(self) -> Iterator[Node]:
        yield from self.chain[: self.kept]
        yield from self.kept_rivals

    def learn(self, drawn: Sequence[int]) -> None:
        """Check guesses against the target's draws. That is free, even for those not scored."""
        pacing = self.reply.pacing
        on_path = 0
        for node, token in zip(self.chain, drawn, strict=False):
            on_path += 1
            if node.token != token:
                break
        for node in self._modelled:
            if node.depth < on_path:
                pacing.observe(node.chance, node.token == drawn[node.depth])
        for node in (*self.chain, *self.rivals):
            if node.depth < on_path:
                pacing.calibration.observe(node.guess, node.token == drawn[node.depth])

    def _forced(self, after: Sequence[Guess]) -> list[Guess]:
        constraint = self.reply.sampler.constraint
        certain, likely = constraint.forced(self._path_with(after)) if constraint else ([], [])
        return [
            *(Guess(token, FORCED, "forced", PACER.forced_prior) for token in certain),
            *(Guess(token, FORCED, "forced text", PACER.forced_text_prior) for token in likely),
        ]

    def _path_with(self, guesses: Sequence[Guess]) -> list[int]:
        return [*(node.token for node in self.chain), *(guess.token for guess in guesses)]

    def _line(self, guesses: Iterable[Guess], floor: float) -> Iterator[Node]:
        reach = self.reach
        for depth, guess in zip(range(len(self.chain), self.room), guesses, strict=False):
            yield (node := self._node(guess, depth, reach))
            if (reach := node.reach) <= floor:
                break

    def _node(self, guess: Guess, depth: int, reach: float) -> Node:
        chance = self.reply.pacing.calibration.chance(guess)
        # Nothing follows an end token, so scoring one gains nothing.
        return Node(guess, depth, chance, 0 if guess.token in self._ends else reach * chance)


def _weigh_together(modelled: Sequence[Guess], free: Guess) -> list[Guess]:
    opposed = free.prior * PACER.opposed_discount
    weighed = [
        replace(g, evidence=f"{g.evidence} agreed", prior=1 - (1 - g.prior) * (1 - free.prior))
        if g.token == free.token
        else replace(g, evidence=f"{g.evidence} opposed", prior=g.prior * (1 - opposed))
        for g in modelled
    ]
    if all(guess.token != free.token for guess in modelled):
        weighed.append(replace(free, evidence=f"{free.evidence} opposed", prior=opposed))
    return weighed
