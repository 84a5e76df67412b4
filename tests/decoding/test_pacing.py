"""The pacer on simulated machines. Time is in plain passes, so a rate is also a speed-up."""

import random
from dataclasses import replace
from statistics import mean

import pytest

from specchat.decoding.contracts import Proposal
from specchat.decoding.events import Request, Status
from specchat.decoding.pacer.costs import DraftCosts
from specchat.decoding.pacer.pacer import Pacer
from specchat.drafters.lookup import LookupDrafter
from specchat.runtime.profiles import load_profile, save_profile
from tests.support.models.vocabulary import byte_tokenizer
from tests.support.simulation import Guesser, Timed, reciting, run

TOKENIZER = byte_tokenizer()
TEXT = random.Random(0).choices(range(256), k=2100)


def flat(width):
    return 1 + 0.01 * (width - 1)


def linear(width):
    return 1 + 0.3 * (width - 1)


def proportional(width):
    return width


def saw_tooth(width):
    fours, rest = divmod(width, 4)
    return 0.4 + 1.1 * fours + 0.6 * rest


def noisy(cost, luck):
    """A jittery clock, with a stall now and then."""
    return lambda width: (
        cost(width) * luck.lognormvariate(0, 0.1) * (1 + 3 * (luck.random() < 0.02))
    )


def decode(cost, acceptance, step=0.05, tokens=1000, pacer=None, length=None, rivals=False):
    target = Timed(reciting(TEXT), cost)
    guesser = Guesser(TEXT, acceptance, target.clock, step, rivals)
    return run(target.engine(TOKENIZER, [guesser], pacer, length), Request([1], max_tokens=tokens))


def best_fixed(cost, acceptance, **options):
    return max(
        1,
        *(decode(cost, acceptance, length=n, **options).tokens_per_s for n in (1, 2, 3, 5, 7, 11)),
    )


@pytest.mark.parametrize("cost", [flat, linear, saw_tooth])
@pytest.mark.parametrize("acceptance", [0.4, 0.7, 0.9])
def test_it_comes_near_the_best_fixed_length(cost, acceptance):
    assert decode(cost, acceptance).tokens_per_s > 0.9 * best_fixed(cost, acceptance)


@pytest.mark.parametrize("cost", [flat, linear, saw_tooth])
def test_a_noisy_clock_does_not_mislead_it(cost):
    tally = decode(noisy(cost, random.Random(1)), 0.75)
    true_time = sum(r.draft_s + cost(1 + r.drafted) for r in tally.rounds)
    assert len(tally.tokens) / true_time > 0.88 * best_fixed(cost, 0.75)


@pytest.mark.parametrize(
    ("cost", "acceptance", "step"),
    [(saw_tooth, 0, 0.15), (flat, 0, 0.05), (linear, 1, 1), (proportional, 0.9, 0.1)],
    ids=["wrong", "wrong but cheap", "as slow as the target", "no pass is cheap"],
)
def test_a_useless_draft_costs_next_to_nothing_even_on_a_first_run(cost, acceptance, step):
    tally = decode(cost, acceptance, step, tokens=256)
    assert tally.tokens_per_s > 0.97
    assert Status.RESTING in {round_.status for round_ in tally.rounds}


class Moody(Guesser):
    """It knows when it is unsure, so the best width differs from round to round."""

    def _propose(self, position):
        (guess,), chance = super()._propose(position).chain, self._acceptance(position)
        return Proposal([replace(guess, evidence=str(chance), prior=max(chance, 0.1))])


def on_cuda(cost, chances, step, reshape_s=0.9, slower=0.45):
    """The first two passes of a width are slower, as measured on an H100."""
    widths = [0, 0]

    def reshaping(width):
        widths.append(width)
        return cost(width) + slower * (len({*widths[-3:]}) > 1)

    target = Timed(reciting(TEXT), reshaping)
    target.reshape_s = reshape_s
    guesser = Moody(TEXT, lambda at: random.Random(-at - 9999).choice(chances), target.clock, step)
    return run(target.engine(TOKENIZER, [guesser]), Request([1], max_tokens=1000)).tokens_per_s


@pytest.mark.parametrize("step", [0.1, 0.3])
def test_where_a_change_of_width_costs_it_holds_one_and_loses_little(step):
    held = on_cuda(flat, (0.3, 0.95, 0.99), step)
    assert held > 0.9 * on_cuda(flat, (0.3, 0.95, 0.99), step, reshape_s=0, slower=0)
    assert held > 1.04 * on_cuda(flat, (0.3, 0.95, 0.99), step, reshape_s=0)


@pytest.mark.parametrize(("cost", "chance"), [(flat, 0), (linear, 0.2), (proportional, 0.9)])
def test_and_there_too_a_useless_draft_costs_little(cost, chance):
    assert on_cuda(cost, [chance], 0.2) > (0.95 if cost is proportional else 0.97)


def catch_up(opening, backlog, read, tokens=300, cost=linear):
    """The round in which a draft model first guesses, and how much it may read for that."""
    allowances = []

    class Behind(Guesser):
        def backlog(self, ask):
            return backlog

        def propose(self, asks):
            allowances.append(asks[0].allowance)
            return super().propose(asks)

    pacer, text = Pacer(), [1, *opening, *TEXT]
    decode(cost, 0.9, tokens=200, pacer=pacer)
    (costs,) = pacer.profile.drafts.values()
    costs.read = read
    target = Timed(reciting(text), cost)
    engine = target.engine(TOKENIZER, [Behind(text, 0.9, target.clock, 0.05, False)], pacer)
    rounds = run(engine, Request([1], max_tokens=tokens)).rounds
    return next(((n, allowances[0]) for n, r in enumerate(rounds) if r.drafted), (None, 0))


@pytest.mark.parametrize(
    ("opening", "backlog", "read", "tokens", "woken_at"),
    [
        (b"One sentence, 3.5 times. And", 200, 0.025, 300, 25),
        (b"A line\n", 200, 0.025, 300, 7),
        (b"A line\n", 200, 0.025, 28, 7),
        (b"A line\n", 200, 0.025, 14, None),
        (b"words " * 20, 200, 0.025, 300, 72),
        (b"One sentence. And", 200, 0.005, 300, 1),
        (b"One sentence. And", 48, 0.025, 300, 3),
    ],
    ids=["sentence", "line", "short", "too short", "no end in sight", "cheap", "soon repaid"],
)
def test_a_costly_catch_up_waits_until_the_reply_goes_on(opening, backlog, read, tokens, woken_at):
    assert catch_up(opening, backlog, read, tokens)[0] == woken_at


@pytest.mark.parametrize("words", [7, 11])
def test_a_catch_up_hardly_slows_a_reply_that_ends_right_after_it(words):
    woken_at, allowance = catch_up(b"word " * words + b"\n", backlog=2000, read=0.02)
    assert 0.95 < woken_at / (woken_at + 0.02 * allowance) < 1


@pytest.mark.parametrize("read", [0.005, 0.04])
def test_one_catch_up_teaches_the_price_of_reading_and_short_ones_hardly_move_it(read):
    costs = DraftCosts.assumed(weight=0.08)
    costs.observe(80, costs.step + 79 * read)
    assert costs.read == pytest.approx(read, rel=0.5)
    learned = costs.read
    costs.observe(5, 100)
    assert costs.read < 1.2 * learned


def test_it_lands_on_the_cheap_widths_of_a_saw_tooth():
    widths = [1 + round_.drafted for round_ in decode(saw_tooth, 0.8).rounds[50:] if round_.drafted]
    assert mean(width % 4 == 0 for width in widths) > 0.85


def test_it_pads_a_pass_to_a_cheaper_width_even_with_no_guess():
    target = Timed(reciting(TEXT, slots=3), saw_tooth)
    engine = target.engine(TOKENIZER, [LookupDrafter()])
    replies = [engine.begin(Request([1]), slot) for slot in range(3)]
    for _ in range(20):
        list(engine.step(replies))
    widths = [sum(1 + len(feed.draft) for feed in feeds) for feeds in target.passes[5:]]
    assert min(widths) == 4


@pytest.mark.parametrize("good_half", [0, 1])
def test_it_follows_acceptance_that_changes_midway(good_half):
    tally = decode(linear, lambda at: 0.9 if at // 1000 == good_half else 0.05, tokens=2000)
    halves, emitted = ([], []), 0
    for round_ in tally.rounds:
        if emitted % 1000 >= 600:  # By then, even the longest rest is over.
            halves[emitted // 1000].append(round_)
        emitted += len(round_.tokens)
    rates = [400 / (half[-1].elapsed_s - half[0].elapsed_s) for half in halves]
    assert rates[good_half] > 1.4
    assert rates[1 - good_half] > 0.95


def test_second_choices_fill_a_pass_that_is_nearly_free():
    chain, tree = (decode(flat, 0.6, rivals=rivals).tokens_per_s for rivals in (False, True))
    assert tree > 1.1 * chain


def test_a_costly_rollback_shortens_drafts():
    def drafted(rewind):
        pacer = Pacer()
        pacer.profile.rewind = rewind
        return decode(flat, 0.6, pacer=pacer, tokens=300).drafted

    assert drafted(2.0) < drafted(0) / 4


def test_the_next_run_starts_warm(tmp_path):
    pacer = Pacer()
    assert decode(flat, 0.8, tokens=200, pacer=pacer).rounds[1].status is Status.MEASURING
    save_profile(tmp_path / "pace.json", pacer.profile)
    warm = Pacer(load_profile(tmp_path / "pace.json"))
    assert warm.profile.chances == pacer.profile.chances
    assert decode(flat, 0.8, tokens=20, pacer=warm).rounds[1].drafted


def test_drafts_shorten_as_load_grows():
    def drafted_per_round(sequences):
        target = Timed(reciting(TEXT, slots=sequences), lambda width: max(1, width / 8))
        engine = target.engine(TOKENIZER, [Guesser(TEXT, 0.8, target.clock, rivals=False)])
        replies = [engine.begin(Request([1], max_tokens=2000), slot) for slot in range(sequences)]
        return mean(event.drafted for _ in range(120) for _, event in engine.step(replies))

    alone, some, many = map(drafted_per_round, (1, 3, 8))
    assert alone > 2 * some > 1 > 5 * many


def test_the_estimated_speedup_is_near_the_true_one():
    tally = decode(linear, 0.8)
    assert tally.estimated_speedup == pytest.approx(tally.tokens_per_s, rel=0.02)


def test_it_tries_wide_passes_whichever_widths_it_has_met():
    pacer = Pacer()
    for length in (2, 6):
        decode(flat, 1, tokens=40, pacer=pacer, length=length)
    assert max(round_.drafted for round_ in decode(flat, 1, tokens=200, pacer=pacer).rounds) > 10


@pytest.mark.parametrize(("acceptance", "least_rate"), [(0.85, 2), (0, 0.97)])
def test_a_drafter_of_whole_blocks_is_asked_once_in_a_round(acceptance, least_rate):
    class Blocks(Guesser):
        block, window = 15, 8

        def _propose(self, position):
            steps = (Guesser._propose(self, position + n) for n in range(self.block))
            return Proposal([step.chain[0] for step in steps])

    target = Timed(reciting(TEXT), flat)
    blocks = Blocks(TEXT, acceptance, target.clock, 0.3)
    tally = run(target.engine(TOKENIZER, [blocks]), Request([1], max_tokens=1000))
    assert blocks.steps < len(tally.rounds) and tally.tokens_per_s > least_rate


def test_a_model_that_was_useless_is_not_tried_in_each_short_reply_but_is_not_given_up():
    pacer = Pacer()
    tried = [decode(linear, 0, tokens=80, pacer=pacer).drafted > 0 for _ in range(20)]
    assert tried[0] and 1 <= sum(tried[2:]) <= 6
