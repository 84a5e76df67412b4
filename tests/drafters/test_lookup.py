import random

from specchat.decoding.contracts import Ask
from specchat.decoding.events import Sampling
from specchat.decoding.sampling import Sampler
from specchat.decoding.tokens import as_tokens
from specchat.drafters.lookup import LookupDrafter


def guessed(tokens, reference=b"", drafter=None, path=b""):
    ask = Ask(as_tokens([*tokens]), [*path], Sampler(Sampling(), 0, 1), reference=[*reference])
    return bytes(guess.token for guess in (drafter or LookupDrafter()).propose([ask])[0].chain)


def test_it_continues_as_the_text_did_before():
    assert guessed(b"red green blue; red gr").startswith(b"een blue")
    assert guessed(b"red green blue; re", path=b"d gr").startswith(b"een blue")
    assert guessed(b"abcdef") == b""


def test_it_prefers_the_longer_match_and_then_the_later():
    assert guessed(b"the big cat1 a cat2 the big cat")[:1] == b"1"
    assert guessed(b"Xcat1 Ycat2 Zcat")[:1] == b"2"


def test_it_starts_from_the_top_of_a_reference_and_never_runs_past_its_end():
    assert guessed(b"?", b"import os").startswith(b"import")
    assert guessed(b"?import o", b"import os") == b"s"


def test_it_finds_its_place_again_after_a_change():
    original, drafter = b"first = OLD(1)\nsecond = x(2)\nthird = x(3)\n", LookupDrafter()
    written = b"?first = NEW("
    for end in range(1, len(written)):
        guessed(written[:end], original, drafter)
    assert guessed(written, original, drafter).startswith(b"1)\nsecond")


def test_it_expects_a_change_to_be_made_again():
    original, drafter = b"let it be x; and then print x; done", LookupDrafter()
    written = b"?let it be y; and then"
    for end in range(1, len(written)):
        guessed(written[:end], original, drafter)
    assert guessed(written, original, drafter) == b" print y"


def test_an_index_that_was_cut_back_equals_a_new_one():
    luck, drafter = random.Random(0), LookupDrafter()
    tokens = b""
    for _ in range(200):
        tokens = tokens[: luck.randrange(len(tokens) or 1)] + b"!"
        guessed(tokens, drafter=drafter)
        tokens = tokens[:-1] + bytes(luck.choices(b"abc", k=30))
        assert guessed(tokens, drafter=drafter) == guessed(tokens)
