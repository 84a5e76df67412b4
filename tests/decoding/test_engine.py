import random
from dataclasses import replace

import numpy as np
import pytest

from specchat.decoding.engine import Engine
from specchat.decoding.events import Reading, Request, Round, Sampling, Span, Status
from specchat.decoding.stopping import StopStrings
from specchat.decoding.tally import Tally
from specchat.drafters.lookup import LookupDrafter
from specchat.errors import PromptTooLongError
from tests.support.models.vocabulary import byte_tokenizer
from tests.support.simulation import Formula, Guesser, Timed, reciting, run

TOKENIZER = byte_tokenizer()
TABLE = 3 * np.random.default_rng(0).standard_normal((12, 12))


def recite(reply, length=8, **request):
    """Every guess is right, so whatever ends the reply falls inside an accepted run."""
    sequence = [1, *reply, 256, *b"never shown, and long enough to fill a draft"]
    engine = Engine(reciting(sequence), TOKENIZER, [Guesser(sequence, 1)], draft_length=length)
    return run(engine, Request([1], **request))


def chain(**options):
    return Formula(lambda past: TABLE[past[-2:].sum() % 12], **options)


@pytest.mark.parametrize("end", sorted(TOKENIZER.ends))
def test_any_end_token_ends_an_accepted_run(end):
    tally = recite([*b"done", end, *b"more"])
    assert (tally.text, tally.tokens, tally.finish_reason) == ("done", [*b"done"], "stop")
    assert tally.accepted == 3


@pytest.mark.parametrize("length", range(1, 10))
def test_a_stop_string_is_never_shown_wherever_the_rounds_fall(length):
    tally = recite(b"a ST b STOP more", length, stop=["STOP", "unused"])
    assert (tally.text, tally.finish_reason) == ("a ST b ", "stop")
    assert bytes(tally.tokens) == b"a ST b STOP"


def test_the_start_of_a_stop_string_is_shown_if_the_reply_ends_first():
    assert recite(b"almost STO", stop=["STOP"]).text == "almost STO"
    assert recite(b"almost STOP", stop=["STOP"], max_tokens=9).text == "almost ST"


def test_stop_strings_hold_for_any_cutting_of_the_text():
    luck = random.Random(0)
    for _ in range(300):
        text, stop = ("".join(luck.choices("ab", k=size)) for size in (20, 4))
        rule, shown, rest, over = StopStrings([stop]), "", text, False
        while rest and not over:
            cut = luck.randint(1, 5)
            (more, over), rest = rule.feed(rest[:cut]), rest[cut:]
            shown += more
        assert shown + rule.flush() == text.partition(stop)[0]


def test_max_tokens_cuts_a_longer_draft():
    tally = recite(b"one two three", max_tokens=5)
    assert (tally.text, len(tally.tokens), tally.finish_reason) == ("one t", 5, "length")


@pytest.mark.parametrize("length", [1, 2, 5])
def test_characters_that_span_tokens_and_rounds_come_out_whole(length):
    text = "你好 👩‍🔬 é"
    assert recite(text.encode(), length).text == text
    assert recite(text.encode(), length, max_tokens=4).text == "你"


def test_a_reply_ends_where_the_context_does():
    engine = Timed(chain(capacity=40)).engine(TOKENIZER, [LookupDrafter()])
    tally = run(engine, Request([1, 2, 3]))
    assert (len(tally.tokens), tally.finish_reason) == (37, "length")
    with pytest.raises(PromptTooLongError, match=r"41 tokens.*hold 40"):
        run(engine, Request([1] * 41))


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(0.8), Sampling(0, repeat_penalty=1.7)])
@pytest.mark.parametrize("length", [None, 1, 4, 20])
def test_no_drafting_changes_the_tokens(sampling, length):
    request = Request([1, 2], sampling, seed=7, max_tokens=150)
    plain = run(Engine(chain(), TOKENIZER), request).tokens
    target = Timed(chain(), lambda width: 1 + 0.02 * width + 0.3 * (width % 4 > 0))
    drafters = [Guesser([1, 2, *plain], 0.7, target.clock), LookupDrafter()]
    drafted = run(target.engine(TOKENIZER, drafters, length=length), request)
    assert drafted.tokens == plain
    assert 0 < drafted.accepted < drafted.drafted


def test_a_long_prompt_reports_progress_and_no_drafter_delays_the_first_token():
    guesser, seen = Guesser([1] * 400, 1), []
    for event in Engine(chain(), TOKENIZER, [guesser], draft_length=4).generate(Request([1] * 200)):
        if not isinstance(event, Reading):
            break
        seen.append(event.done)
    assert (seen, guesser.steps) == ([64, 128, 192], 0)


def test_requests_that_share_passes_get_the_tokens_that_they_get_alone():
    base = Request([1], Sampling(0.9), max_tokens=200)
    requests = [replace(base, prompt=[n % 12] * (1 + 50 * n), seed=n) for n in range(5)]
    target = Timed(chain(slots=5))
    engine = target.engine(TOKENIZER, [LookupDrafter()])
    tallies = {engine.begin(request, slot): Tally(request) for slot, request in enumerate(requests)}
    while live := [reply for reply in tallies if not reply.finish_reason]:
        for reply, event in engine.step(live):
            tallies[reply].add(event)
    for tally in tallies.values():
        assert tally.tokens == run(Engine(chain(), TOKENIZER), tally.request).tokens
    assert max(map(len, target.passes)) == 5
    assert any(sum(bool(feed.draft) for feed in feeds) > 1 for feeds in target.passes)


def test_the_rate_is_by_the_clock_after_the_first_token():
    sequence = [1, *b"abcdefghi"]
    target = Timed(reciting(sequence), lambda width: 0.5)
    engine = target.engine(TOKENIZER, [Guesser(sequence, 1, target.clock, 0.1)], length=3)
    tally = run(engine, Request([1], max_tokens=9))
    assert (tally.ttft_s, tally.tokens_per_pass, tally.acceptance) == (0.5, 4, 1)
    assert tally.tokens_per_s == pytest.approx(8 / (2 * 0.8))
    assert tally.gaps() == pytest.approx([0.8, 0, 0, 0] * 2)


@pytest.mark.parametrize(
    ("outcomes", "drawn", "expected"),
    [
        ("0+ 1+ 2- 3- 4- 0- 2-", 3, "++-"),
        ("0+ 1- 2- 1+", 3, "++"),
        ("0+ 1+", 3, "++"),
        ("0+ 1- 2-", 1, "+"),
    ],
)
def test_acceptance_counts_each_place_whose_turn_came(outcomes, drawn, expected):
    """The chain comes first, and then the second choices."""
    guesses = tuple(("draft", int(place), mark == "+") for place, mark in outcomes.split())
    round_ = Round((), (Span("", None),) * drawn, guesses, Status.DRAFTING, 0, 0, 0, 0)
    assert "".join("-+"[accepted] for _, _, accepted in round_.tried) == expected
