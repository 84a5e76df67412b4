"""Builds a round's drafts: drafters guess for as long as the pacer says that it pays."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from specchat.decoding.contracts import Context, Drafter
from specchat.decoding.draft import FORCED, Draft
from specchat.decoding.events import Status
from specchat.decoding.limits import MAX_DRAFT
from specchat.decoding.pacer.constants import PACER
from specchat.decoding.pacer.pacer import Pacer
from specchat.decoding.pacer.prices import Prices, Stepping


class Planner:
    """In each round it asks every free drafter, and the most promising of those that cost time."""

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
        self._models = [drafter for drafter in drafters if drafter.weight]
        self._model = self._models[0] if self._models else None

    def plan(self, drafts: Sequence[Draft]) -> None:
        lengths = [len(draft.reply.tokens) for draft in drafts]
        self._pacer.begin_round(len(drafts), sum(lengths), getattr(self._context, "crowded", False))
        if not (self._free or self._model):
            return
        spare = [min(self._context.capacity - length, MAX_DRAFT) for length in lengths]
        prices = self._pacer.prices(
            len(drafts) + sum(spare), getattr(self._context, "free_rewind", 0)
        )
        self._choose_model(drafts, prices)
        if self._length:
            self._fill(drafts)
        elif prices is None:
            for draft in drafts:
                draft.status = Status.MEASURING
        else:
            rate = self._grow(drafts, prices)
            self._trim(drafts, prices, rate, spare)

    def _choose_model(self, drafts: Sequence[Draft], prices: Prices | None) -> None:
        def use(model: Drafter) -> Drafter:
            for draft in drafts:
                draft.reply.pacing.use(model.name)
            return model

        def promise(model: Drafter) -> float:
            assert prices is not None
            use(model)
            paused = all(draft.reply.pacing.paused for draft in drafts)
            return 0 if paused else self._best_length(model, drafts, prices)[0]

        if self._models:
            several = prices and self._models[1:]
            self._model = use(max(self._models, key=promise) if several else self._models[0])

    def _stepping(self, model: Drafter) -> Stepping:
        return self._pacer.stepping(model.name, model.weight, getattr(model, "block", 1))

    def _best_length(
        self, model: Drafter, drafts: Sequence[Draft], prices: Prices
    ) -> tuple[float, int]:
        acceptance = sum(draft.reply.pacing.health.acceptance for draft in drafts) / len(drafts)
        return prices.best_length(acceptance, self._stepping(model))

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
            if len(drafts) == 1:
                self._pick_branches(drafts[0], kept, prices, rate, costs)
            self._step(stepping)
            self._look_up(stepping)
        return rate

    def _pick_branches(
        self, draft: Draft, kept: Sequence[float], prices: Prices, rate: float, costs: Stepping
    ) -> None:
        """A branch joins the step if its next guess should earn its place in both passes."""
        acceptance = draft.reply.pacing.health.acceptance
        reaches = [*kept, draft.reach * acceptance]
        for leaf in draft.leaves()[: min(PACER.branches_in_a_step, self._context.max_rivals // 2)]:
            hoped = leaf.reach * acceptance
            if hoped < rate * costs.token:  # The test below would fail too, and takes longer.
                break
            if (
                prices.value([*reaches, hoped], rate) - prices.value(reaches, rate)
                < rate * costs.token
            ):
                break
            draft.growing.append(leaf)
            reaches.append(hoped)

    def _set_allowances(self, drafts: Sequence[Draft], prices: Prices) -> tuple[float, int]:
        """Set the draft model's allowances. Returns the rate it keeps up, and at what length."""
        if (model := self._model) is None:
            return len(drafts), 1
        for draft in drafts:
            pacing = draft.reply.pacing
            if draft.open and not pacing.paused:
                backlog, block = model.backlog(draft.ask()), getattr(model, "block", 1)
                window = getattr(model, "window", PACER.shortest_window)
                draft.allowance = self._pacer.allowance(
                    pacing, model.name, model.weight, backlog, prices, block, window
                )
            if draft.open and not draft.allowance:
                draft.status = Status.RESTING if pacing.paused else Status.BEHIND
        if any(draft.allowance for draft in drafts):
            return self._best_length(model, drafts, prices)
        return len(drafts), 1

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
        read = sum(min(model.backlog(ask), ask.allowance) + len(ask.branches) for ask in asks)
        started = self._clock()
        proposals = model.propose(asks)
        if guesses := sum(len(proposal.chain) for proposal in proposals):
            seconds = self._clock() - started
            if getattr(model, "block", 1) > 1:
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
        pool.sort(key=lambda entry: -entry[0].reach)  # Stable, so a guess follows its parent.
        places = prices.best([node.reach for node, _, _ in pool], rate)[0] - len(drafts)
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
