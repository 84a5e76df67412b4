"""Builds a round's drafts: drafters guess for as long as the pacer says that it pays."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from specchat.decoding.contracts import Context, Drafter, StateDrafter
from specchat.decoding.draft import Draft
from specchat.decoding.events import FORCED, Status
from specchat.decoding.limits import MAX_DRAFT
from specchat.decoding.pacer.constants import PACER
from specchat.decoding.pacer.pacer import Pacer
from specchat.decoding.pacer.prices import Prices, Stepping


class Planner:
    """In each round it asks every free drafter, and the first of those that cost time."""

    def __init__(
        self,
        context: Context,
        drafters: Sequence[Drafter],
        pacer: Pacer,
        length: int | None,
        clock: Callable[[], float],
    ) -> None:
        self._context, self._pacer, self._length, self._clock = context, pacer, length, clock
        self._free = [drafter for drafter in drafters if not drafter.weight]
        self._model = model = next((drafter for drafter in drafters if drafter.weight), None)
        self._block, self._window = 1, PACER.shortest_window
        if isinstance(model, StateDrafter):
            self._block, self._window = model.block, model.window

    def plan(self, drafts: Sequence[Draft]) -> None:
        lengths = [len(draft.reply.tokens) for draft in drafts]
        context = self._context
        self._pacer.begin_round(len(drafts), sum(lengths), context.crowded, context.reshape_s)
        if not (self._free or self._model):
            return
        spare = [min(context.capacity - length, MAX_DRAFT) for length in lengths]
        prices = self._pacer.prices(len(drafts) + sum(spare), context.free_rewind)
        if self._model:
            for draft in drafts:
                draft.reply.pacing.use(self._model.name)
        if self._length:
            self._fill(drafts)
        elif prices is None:
            for draft in drafts:
                draft.status = Status.MEASURING
        else:
            rate = self._grow(drafts, prices)
            self._trim(drafts, prices, rate, spare)

    def _stepping(self, model: Drafter) -> Stepping:
        return self._pacer.stepping(model.name, model.weight, self._block)

    def _fill(self, drafts: Sequence[Draft]) -> None:
        """Draft as much as the user asked for, whatever it costs."""
        for draft in drafts:
            draft.status, draft.allowance = Status.FIXED, self._context.capacity
        self._look_up(drafts, floor=0)
        while stepping := self._ready(drafts):
            self._step(stepping)
            self._look_up(stepping, floor=0)
        for draft in drafts:
            draft.take_tail()
            draft.kept = len(draft.chain)

    def _grow(self, drafts: Sequence[Draft], prices: Prices) -> float:
        """Gather guesses. Returns what a unit of time is worth in this round, in tokens."""
        for draft in drafts:
            draft.status = Status.UNSURE
        self._look_up(drafts)
        free_rate = prices.rate([node.reach for d in drafts for node in (*d.chain, *d.tail)])
        rate, length = self._set_allowances(drafts, prices)
        # Price time at the best rate in sight, since copying can resume next round.
        rate = max(PACER.sustained_share * max(rate, free_rate), PACER.least_rate * len(drafts))
        while stepping := self._ready(drafts):
            kept = [node.reach for draft in drafts for node in (*draft.chain, *draft.rivals)]
            kept += [node.reach for d in drafts if d not in stepping for node in d.tail]
            instead = [node.reach for draft in stepping for node in draft.tail]
            tips = [(draft.reach, draft.reply.pacing.health.acceptance) for draft in stepping]
            assert self._model is not None
            costs = self._stepping(self._model)
            if costs.block > 1:
                hoped = [reach * a**n for reach, a in tips for n in range(1, length + 1)]
                gain = prices.value([*kept, *hoped], rate) - prices.value([*kept, *instead], rate)
                if gain > rate * costs.cost(length):
                    self._step(stepping, length)
                    self._look_up(stepping)
                break
            if not prices.worth_a_step(kept, instead, tips, costs.step, rate):
                break
            self._step(stepping)
            self._look_up(stepping)
        return rate

    def _set_allowances(self, drafts: Sequence[Draft], prices: Prices) -> tuple[float, int]:
        """Set the draft model's allowances. Returns the rate it keeps up, and at what length."""
        if (model := self._model) is None:
            return len(drafts), 1
        for draft in drafts:
            pacing = draft.reply.pacing
            if draft.open and not pacing.paused:
                backlog = model.backlog(draft.ask())
                draft.allowance = self._pacer.allowance(
                    pacing, model.name, model.weight, backlog, prices, self._block, self._window
                )
            if draft.open and not draft.allowance:
                draft.status = Status.RESTING if pacing.paused else Status.BEHIND
        if not any(draft.allowance for draft in drafts):
            return len(drafts), 1
        acceptance = sum(draft.reply.pacing.health.acceptance for draft in drafts) / len(drafts)
        return prices.best_length(acceptance, self._stepping(model))

    def _ready(self, drafts: Sequence[Draft]) -> list[Draft]:
        """The drafts that the model could extend, once they have the free guesses that beat it."""
        allowed = [draft for draft in drafts if self._model and draft.allowance]
        for draft in allowed:
            draft.take_tail(least_chance=draft.reply.pacing.health.acceptance)
        return [draft for draft in allowed if draft.open]

    def _look_up(self, drafts: Sequence[Draft], floor: float = PACER.least_reach) -> None:
        for draft in drafts:
            draft.take_forced()
        asking = [draft for draft in drafts if draft.open]
        asks = [draft.ask() for draft in asking] if self._free else []
        offers = zip(*(drafter.propose(asks) for drafter in self._free), strict=True)
        for draft, proposals in zip(asking, offers, strict=False):
            draft.offer_all([proposal.chain for proposal in proposals], floor)

    def _step(self, drafts: Sequence[Draft], limit: int = MAX_DRAFT) -> None:
        model = self._model
        assert model is not None
        asks = [draft.ask() for draft in drafts]
        asks = [replace(ask, limit=limit) if limit < ask.limit else ask for ask in asks]
        read = sum(min(model.backlog(ask), ask.allowance) for ask in asks)
        started = self._clock()
        proposals = model.propose(asks)
        if guesses := sum(len(p.chain) for p in proposals if not p.warming_up):
            seconds = self._clock() - started
            if self._block > 1:
                read += guesses
            elif read <= PACER.step_tokens:  # A foreign model may take several steps in one.
                seconds /= max(len(proposal.chain) for proposal in proposals)
            self._pacer.observe_draft(model.name, model.weight, read, seconds)
        for draft, proposal in zip(drafts, proposals, strict=True):
            draft.allowance = self._context.capacity  # It has caught up.
            draft.merge(proposal)

    def _trim(
        self, drafts: Sequence[Draft], prices: Prices, rate: float, spare: Sequence[int]
    ) -> None:
        """Share the best width among the likeliest guesses, whichever sequence they are for."""
        pool = []
        most_rivals = self._context.max_rivals if len(drafts) == 1 else 0
        for draft in drafts:
            draft.take_tail()
            rivals = sorted(draft.rivals, key=lambda node: -node.reach)[:most_rivals]
            pool += [(node, draft, False) for node in draft.chain if node.reach]
            pool += [(node, draft, True) for node in rivals if node.reach]
        pool.sort(key=lambda entry: -entry[0].reach)  # Stable, so the chain stays in order.
        places = self._pacer.width(prices, [node.reach for node, _, _ in pool], rate) - len(drafts)
        for node, draft, is_rival in pool[:places]:
            if is_rival:
                draft.kept_rivals.append(node)
            else:
                draft.kept += 1
        places -= len(pool)
        for draft, room in zip(drafts, spare, strict=True):
            draft.padding = max(0, min(places, room - draft.kept - len(draft.kept_rivals)))
            places -= draft.padding
            if draft.kept:
                free = {FORCED: Status.FORCED} | {one.name: Status.COPYING for one in self._free}
                draft.status = free.get(draft.chain[0].guess.drafter, Status.DRAFTING)
