"""Decides how much to draft. Pure: times and outcomes go in, decisions come out.

Time is counted in plain passes of the target, so plain decoding makes one token per unit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from specchat.decoding.chances import Chances, Mood
from specchat.decoding.costs import Costs, DraftCosts

_HOPEFUL_ACCEPTANCE = 0.72  # Assumed of a draft model at the start of a reply.
_OUTCOME_SHARE = 0.3  # Against the calibrated chance, in judging a draft model.
_CHOOSING_BONUS = 0.03  # Stopping when unsure is worth about this much acceptance.
_WORTH_WAKING = 0.1  # The share of time that a draft model must promise to save, to be tried,
_WORTH_STAYING = 0.02  # and to stay awake.
_HOPELESS_MISSES = 12  # In a row.
_HOPE_GROWTH = 0.02  # Added with each rest, so that a model that is priced out gets tried.
_FIRST_REST = 16  # Tokens. Each rest in a row is four times the last.
_LONGEST_REST = 512
_SHORTEST_WINDOW = 48  # A draft model needs this many tokens of context to be of use.
_CATCH_UP_SHARE = 0.1  # Of what a draft model is expected to save, this much may go on reading,
_WINDOW_SHARE = 0.2  # or this much on the shortest window, once a reply is past its first sentence.
_SENTENCE = 24  # Tokens. Many replies end with their first sentence.
_RETRY = 8  # Tokens, before a catch-up that was too costly is priced again.
_LOOK_AHEAD = (1, 2, 3, 5, 7)
_RECHECK = 96  # Rounds between plain passes, which keep the baseline measured.


@dataclass
class Form:
    """How well a draft model is doing, and whether it rests."""

    acceptance: float = _HOPEFUL_ACCEPTANCE
    guesses: int = 0
    misses: int = 0
    rest_left: int = 0
    next_rest: int = _FIRST_REST

    def observe(self, chance: float, right: bool) -> None:
        """The calibrated chance is the steadier sign, and the outcome the quicker."""
        self.guesses += 1
        chance += _OUTCOME_SHARE * (right - chance)
        self.acceptance += max(1 / (self.guesses + 3), 0.03) * (chance - self.acceptance)
        self.misses = 0 if right else self.misses + 1
        if self.misses >= _HOPELESS_MISSES:
            self.acceptance = 0
        if self.guesses > 30:
            self.next_rest = _FIRST_REST

    def rest(self) -> None:
        self.rest_left = self.next_rest
        self.next_rest = min(4 * self.next_rest, _LONGEST_REST)
        # Hope returns during a rest, and grows while it stays untried.
        hoped = max((self.acceptance + _HOPEFUL_ACCEPTANCE) / 2, self.acceptance + _HOPE_GROWTH)
        self.acceptance, self.guesses = min(hoped, 0.9), 0
        self.misses //= 2


@dataclass
class Experience:
    """All that the pacer has learned of one pair on one machine. It carries over between runs."""

    costs: dict[int, Costs] = field(default_factory=dict)
    """By band of context length, since attention changes the curve's shape."""
    drafts: dict[str, DraftCosts] = field(default_factory=dict)
    chances: Chances = field(default_factory=Chances)
    rewind: float = 0.0
    """What a rejected draft adds, on a model that cannot simply forget it."""
    reply_tokens: float = 150.0
    """The usual length of a reply that goes past its first sentence."""


class Pace:
    """The pacer's view of one reply."""

    def __init__(self, experience: Experience, max_tokens: int) -> None:
        self.mood = Mood(experience.chances)
        self.form = Form()
        self.past_first_sentence = False
        self.retry_in = 0
        self._emitted, self._max_tokens = 0, max_tokens
        self._usual_length = experience.reply_tokens

    def advance(self, tokens: int) -> None:
        self._emitted += tokens
        self.form.rest_left -= tokens
        self.retry_in -= tokens

    @property
    def asleep(self) -> bool:
        return self.form.rest_left > 0 or self.retry_in > 0

    @property
    def may_be_brief(self) -> bool:
        return not self.past_first_sentence and self._emitted < 3 * _SENTENCE

    @property
    def tokens_to_come(self) -> float:
        expected = max(self._usual_length - self._emitted / 2, self._emitted / 2)
        return min(expected, self._max_tokens - self._emitted)


@dataclass(frozen=True)
class Prices:
    """One round's costs. A `reach` is a guess's chance of being accepted, with all before it."""

    curve: Sequence[tuple[int, float]]
    rewind: float = 0.0

    def best(self, reaches: Sequence[float], rate: float) -> tuple[int, float, float]:
        """The best width when a unit of time is worth `rate` tokens, its tokens and its cost."""
        base = self.curve[0][0]
        ranked = sorted(reaches, reverse=True)
        gains = [0.0, *accumulate(ranked)]
        best, best_value = (base, float(base), 1.0), base - rate
        for width, cost in self.curve[1:]:
            kept = min(width - base, len(ranked))
            cost += self.rewind * (1 - ranked[kept - 1] if kept == width - base else 1)
            if (value := base + gains[kept] - rate * cost) > best_value:
                best, best_value = (width, base + gains[kept], cost), value
            if width - base >= len(ranked) + 4:
                break
        return best

    def value(self, reaches: Sequence[float], rate: float) -> float:
        _, tokens, cost = self.best(reaches, rate)
        return tokens - rate * cost

    def rate(self, reaches: Sequence[float]) -> float:
        """The most tokens per unit of time that these guesses can give."""
        rate = float(self.curve[0][0])
        for _ in range(3):  # Dinkelbach's iteration for the best ratio.
            _, tokens, cost = self.best(reaches, rate)
            rate = tokens / cost
        return rate

    def model_rate(self, acceptance: float, step: float) -> float:
        """The rate that a draft model would keep up, at its best fixed length."""
        base = self.curve[0][0]
        acceptance = min(acceptance, 0.99)
        best = float(base)
        for width, cost in self.curve[1:]:
            length = (width - base) / base
            tokens = base * (1 - acceptance ** (length + 1)) / (1 - acceptance)
            rewind = self.rewind * (1 - acceptance**length)
            best = max(best, tokens / (cost + rewind + step * max(length, 1)))
        return best

    def worth_a_step(
        self,
        kept: Sequence[float],
        instead: Sequence[float],
        tips: Sequence[tuple[float, float]],
        step: float,
        rate: float,
    ) -> bool:
        """Whether more draft-model steps beat stopping with the free guesses in `instead`.

        `tips` has the reach and the expected acceptance of each sequence that would step.
        """
        stop = self.value([*kept, *instead], rate)
        for steps in _LOOK_AHEAD:
            hoped = [reach * a**n for reach, a in tips for n in range(1, steps + 1)]
            if self.value([*kept, *hoped], rate) - rate * step * steps > stop:
                return True
        return False


class Pacer:
    def __init__(self, experience: Experience | None = None) -> None:
        self.experience = experience or Experience()
        self._costs = Costs()
        self._base = 1
        self._since_plain = 0

    def begin_round(self, sequences: int, context: int) -> None:
        self._costs, self._base = self._band(context), sequences

    def prices(self, widest: int) -> Prices | None:
        """This round's costs, or None if it should be plain so that the baseline gets measured."""
        if not self._costs.settled(self._base) or self._since_plain >= _RECHECK:
            return None
        return Prices(self._costs.curve(self._base, widest), self.experience.rewind)

    def draft_step(self, name: str, weight: float, sequences: int = 1) -> float:
        costs = self._draft_costs(name, weight)
        return (costs.step + costs.read * (sequences - 1)) / self._crowding

    def allowance(self, pace: Pace, name: str, weight: float, backlog: int, prices: Prices) -> int:
        """How many tokens the draft model may read in order to guess now. Zero if it should not."""
        costs = self._draft_costs(name, weight)
        rate = prices.model_rate(
            pace.form.acceptance + _CHOOSING_BONUS, self.draft_step(name, weight, self._base)
        )
        saving = 1 / self._base - 1 / rate
        if saving * self._base < (_WORTH_STAYING if pace.form.guesses else _WORTH_WAKING):
            if not pace.form.guesses:  # Priced out untried: the price may be out of date.
                costs.step = max(0.95 * costs.step, min(weight, costs.step))
            pace.form.rest()
            return 0
        read = costs.read / self._crowding
        if read * backlog < 0.25:
            return max(backlog, 1)
        for_each_token = _CATCH_UP_SHARE * saving / read
        to_come = pace.tokens_to_come
        if pace.may_be_brief:
            affordable = for_each_token * min(to_come, _SENTENCE)
        else:
            affordable = _WINDOW_SHARE * saving / read * to_come
        if affordable < (needed := min(backlog, _SHORTEST_WINDOW)):
            pace.retry_in = 0 if pace.may_be_brief else _RETRY
            return 0
        return max(int(for_each_token * to_come), needed)

    def observe_pass(self, width: int, seconds: float, rewind_s: float = 0) -> None:
        """`seconds` includes `rewind_s`."""
        self._costs.observe(width, seconds - rewind_s)
        self._since_plain = 0 if width == self._base else self._since_plain + 1
        if rewind_s and (plain := self.plain_s):
            known = self.experience.rewind
            sample = min(rewind_s / plain, 2 * known + 2)
            self.experience.rewind += (0.1 if known else 1) * (sample - known)

    def observe_draft(self, name: str, weight: float, tokens: int, seconds: float) -> None:
        if plain := self.plain_s:
            self._draft_costs(name, weight).observe(tokens, self._crowding * seconds / plain)

    def observe_reply(self, tokens: int, cut_short: bool) -> None:
        usual = self.experience.reply_tokens
        self.experience.reply_tokens += 0.15 * (max(tokens, usual if cut_short else 40) - usual)

    @property
    def plain_s(self) -> float | None:
        """What a pass with no draft takes now."""
        return self._costs.seconds(self._base)

    @property
    def _crowding(self) -> float:
        """A plain pass for all of this round's sequences, in plain passes for one."""
        alone, now = self._costs.seconds(1), self.plain_s
        return now / alone if alone and now else 1.0

    def _draft_costs(self, name: str, weight: float) -> DraftCosts:
        return self.experience.drafts.setdefault(name, DraftCosts.assumed(weight))

    def _band(self, context: int) -> Costs:
        bands = self.experience.costs
        band = (context // 512).bit_length()
        if band not in bands:
            nearest = min(bands, key=lambda other: abs(other - band), default=None)
            known = Costs() if nearest is None else bands[nearest]
            bands[band] = Costs.from_record(known.as_record(), doubt=0.05 if bands else 0)
        return bands[band]
