"""Decides how much to draft. Pure: times and outcomes go in, decisions come out.

Time is counted in plain passes of the target, so plain decoding makes one token per unit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from specchat.decoding.pacer.acceptance import Chances, DraftModelHealth, ReplyCalibration
from specchat.decoding.pacer.constants import PACER
from specchat.decoding.pacer.costs import Costs, DraftCosts
from specchat.decoding.pacer.holding import Holder
from specchat.decoding.pacer.prices import Prices, Stepping


@dataclass
class PacerProfile:
    """All that the pacer has learned of one pair on one machine. It carries over between runs."""

    costs: dict[int, Costs] = field(default_factory=dict)
    """By band of context length, since attention changes the curve's shape.

    So do fewer threads: on a crowded machine, band n is kept under -1 - n.
    """
    drafts: dict[str, DraftCosts] = field(default_factory=dict)
    chances: Chances = field(default_factory=Chances)
    rewind: float = 0.0
    """What a rejected draft adds, on a model that cannot simply forget it."""
    reply_tokens: float = PACER.assumed_reply
    """The usual length of a reply that goes past its first sentence."""


class ReplyPacing:
    """The pacer's view of one reply."""

    def __init__(self, profile: PacerProfile, max_tokens: int) -> None:
        self.calibration = ReplyCalibration(profile.chances)
        self.health = DraftModelHealth()
        self.past_first_sentence = False
        self._chances, self._model = profile.chances, ""
        self.emitted, self._max_tokens = 0, max_tokens
        self._usual_length = profile.reply_tokens

    def advance(self, tokens: int) -> None:
        self.emitted += tokens
        self.health.pause_left -= tokens

    def expect(self, tokens: int) -> None:
        """The reply's shape makes it about this long."""
        if tokens > PACER.sentence:
            self.past_first_sentence, self._usual_length = True, tokens

    def use(self, model: str) -> None:
        """Name the draft model. One that was useless in recent replies starts paused."""
        if model != self._model and self._chances.was_useless(model):
            self.health.pause_left = self.health.next_pause = PACER.longest_pause // 2
        self._model = model

    def observe(self, chance: float, right: bool) -> None:
        """The outcome of the draft model's first choice."""
        self.health.observe(chance, right)
        self._chances.note(self._model, right)

    def time_to_risk(self, saving: float) -> float:
        """What can be spent now and hardly slow a reply that soon ends, at `saving` a token."""
        length = max(self.emitted, PACER.guarded_reply)
        return PACER.risked_share * length + saving * (length - self.emitted)

    @property
    def paused(self) -> bool:
        return self.health.pause_left > 0

    @property
    def may_be_brief(self) -> bool:
        return not self.past_first_sentence and self.emitted < PACER.longest_sentence

    @property
    def tokens_to_come(self) -> float:
        expected = max(self._usual_length - self.emitted / 2, self.emitted / 2)
        return min(expected, self._max_tokens - self.emitted)


class Pacer:
    def __init__(self, profile: PacerProfile | None = None) -> None:
        self.profile = profile or PacerProfile()
        self._costs = Costs()
        self._base = 1
        self._since_plain = 0
        self._holder, self._reshaping = Holder(), 0.0

    def begin_round(
        self, sequences: int, context: int, crowded: bool = False, reshape_s: float = 0
    ) -> None:
        self._costs, self._base = self._band(context, crowded), sequences
        reshaping = reshape_s and reshape_s / (self.plain_s or reshape_s)
        self._reshaping = reshaping if reshaping >= PACER.least_reshaping else 0

    def prices(self, widest: int, free_rewind: int = 0) -> Prices | None:
        """This round's costs, or None if it should be plain so that the baseline gets measured."""
        if not self._costs.settled(self._base) or self._since_plain >= PACER.baseline_rounds:
            return None
        return Prices(self._costs.curve(self._base, widest), self.profile.rewind, free_rewind)

    def width(self, prices: Prices, reaches: Sequence[float], rate: float) -> int:
        """Of this round's pass, when a unit of time is worth `rate` tokens."""
        if not self._reshaping:
            return prices.best(reaches, rate)[0]
        values = {width: tokens - rate * cost for width, tokens, cost in prices.offers(reaches)}
        return self._holder.choose(values, rate * self._reshaping)

    def draft_step(self, name: str, weight: float, sequences: int = 1) -> float:
        costs = self._draft_costs(name, weight)
        return (costs.step + costs.read * (sequences - 1)) / self._batch_cost

    def stepping(self, name: str, weight: float, block: int = 1) -> Stepping:
        """What a draft model's guesses cost in this round."""
        token = self._draft_costs(name, weight).read * self._base / self._batch_cost
        return Stepping(self.draft_step(name, weight, self._base), token, block)

    def allowance(
        self,
        pacing: ReplyPacing,
        name: str,
        weight: float,
        backlog: int,
        prices: Prices,
        block: int = 1,
        window: int = PACER.shortest_window,
    ) -> int:
        """How many tokens the draft model may read in order to guess now. Zero if it should not."""
        costs = self._draft_costs(name, weight)
        stepping = self.stepping(name, weight, block)
        rate, _ = prices.best_length(pacing.health.acceptance, stepping)
        saving = 1 / self._base - 1 / rate
        if saving * self._base < PACER.least_saving:
            if not pacing.health.guesses:  # Priced out untried: the price may be out of date.
                costs.step = max(PACER.price_decay * costs.step, min(weight, costs.step))
            pacing.health.pause()
            return 0
        read = costs.read / self._batch_cost
        if read * backlog < PACER.free_catch_up:
            return max(backlog, 1)
        for_each_token = PACER.catch_up_share * saving / read
        to_come = pacing.tokens_to_come
        soon_repaid = read * backlog < PACER.quick_repayment * saving
        if pacing.may_be_brief and not (soon_repaid and pacing.emitted >= PACER.shortest_reply):
            affordable = for_each_token * min(to_come, PACER.sentence)
        else:
            affordable = PACER.window_share * saving / read * to_come
        poor_rate, _ = prices.best_length(PACER.poor_acceptance, stepping)
        safe = pacing.time_to_risk(1 / self._base - 1 / poor_rate) / read
        if min(affordable, safe) < (needed := min(backlog, window)):
            return 0
        if not self.profile.chances.has_been_right(name):  # A trial should cost little.
            return needed
        return max(int(min(for_each_token * to_come, safe)), needed)

    def observe_pass(self, width: int, seconds: float, rewind_s: float = 0) -> None:
        """`seconds` includes `rewind_s`."""
        if not self._holder.is_steady(width) and self._reshaping:
            return
        self._costs.observe(width, seconds - rewind_s)
        self._since_plain = 0 if width == self._base else self._since_plain + 1
        if rewind_s and (plain := self.plain_s):
            known = self.profile.rewind
            sample = min(rewind_s / plain, 2 * known + 2)  # A stall counts for little.
            self.profile.rewind += (PACER.rewind_gain if known else 1) * (sample - known)

    def observe_draft(self, name: str, weight: float, tokens: int, seconds: float) -> None:
        if plain := self.plain_s:
            self._draft_costs(name, weight).observe(tokens, self._batch_cost * seconds / plain)

    @property
    def plain_s(self) -> float | None:
        """What a pass with no draft takes now."""
        return self._costs.seconds(self._base)

    @property
    def _batch_cost(self) -> float:
        """A plain pass for all of this round's sequences, in plain passes for one."""
        alone, now = self._costs.seconds(1), self.plain_s
        return now / alone if alone and now else 1.0

    def _draft_costs(self, name: str, weight: float) -> DraftCosts:
        return self.profile.drafts.setdefault(name, DraftCosts.assumed(weight))

    def _band(self, context: int, crowded: bool) -> Costs:
        bands = self.profile.costs
        band = (context // PACER.first_band).bit_length()
        band = -1 - band if crowded else band
        if band not in bands:
            # Threads change the shape too much for one curve to be the start of the other.
            alike = (other for other in bands if (other < 0) == crowded)
            nearest = min(alike, key=lambda other: abs(other - band), default=None)
            known = Costs() if nearest is None else bands[nearest]
            bands[band] = Costs.from_record(
                known.as_record(), 0 if nearest is None else PACER.change_between_bands
            )
        return bands[band]
