"""No verdict or figure goes beyond what its timings support."""

from specchat.bench import check
from specchat.decoding.events import Request, Round, Span, Status
from specchat.decoding.tally import Tally


def reply(*rounds, plain_s=1.0):
    """Each round is its accepted guesses, or None for no draft, and its seconds."""
    tally, now = Tally(Request([1])), 0
    for accepted, seconds in [(None, 1), *rounds]:
        count, now = 1 + (accepted or 0), now + seconds
        guesses = () if accepted is None else [("d", n, n < accepted) for n in range(count)]
        spans = (Span("a", None),) * count
        tally.add(Round((1,) * count, spans, guesses, Status.PLAIN, 0, seconds, 0, now, plain_s))
    return tally


def verdict(replies):
    speedup, spread = check.supported_speedup(replies)
    return speedup, check.verdict({"chat": speedup}, {"chat": 0.04}, 0.1, {"chat": spread})


def test_a_draft_that_is_never_accepted_does_not_help_however_the_load_fell():
    assert verdict([(reply((None, 1.3)), reply((0, 1)))] * 3) == (
        1,
        "No gain: it too rarely guesses what the target writes.",
    )


def test_repeats_that_disagree_give_no_verdict():
    replies = [(reply((None, 1)), reply((1, seconds))) for seconds in (1.2, 1.4, 2.2)]
    assert verdict(replies)[1].startswith("No verdict on chat")
    assert verdict(replies[:2])[1].startswith("Use it")


def test_the_estimate_rests_on_the_replys_own_plain_passes():
    drafted = [(4, 2.5)] * 10  # The pacer's idea of a plain pass dates from a busy spell.
    assert reply(*drafted, plain_s=2.4).estimated_speedup is None
    assert reply(*[(None, 1)] * 3, *drafted, plain_s=2.4).estimated_speedup == 53 / 28


def test_a_median_lies_in_its_range():
    replies = [(reply((None, seconds)), reply((0, 1))) for seconds in (1.01, 1.1, 1.27)]
    speedup, (low, high) = check.supported_speedup(replies)
    assert low <= speedup <= high == 1


def test_the_advice_names_a_draft_only_if_it_clearly_beats_auto():
    def advice(other):
        speeds = {"other": other, "auto": 1.5}
        return check.advice([check.Finding(n, "", 0, 0, {}, {}, s, "") for n, s in speeds.items()])

    assert advice(1.55).startswith("Keep --draft auto") and "--draft other" in advice(1.7)
