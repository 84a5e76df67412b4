import pytest

from specchat.decoding.contracts import Ask
from specchat.decoding.events import Sampling
from specchat.decoding.sampling import Sampler
from specchat.decoding.tokens import as_tokens
from specchat.drafters.recall import RecallDrafter
from specchat.storage import recall
from specchat.storage.conversation import Conversation
from specchat.text.messages import Message
from tests.support.command import as_json, output
from tests.support.models.vocabulary import byte_tokenizer

LETTER = "Dear Ann, thank you for the lovely café you showed us. We will come back in May."


def guessed(drafter, text):
    recalled = "\0".join(
        ["They will come back soon. Did you see it?", LETTER, "Next text"]
    ).encode()
    ask = Ask(as_tokens([*text.encode()]), (), Sampler(Sampling(), 0), recalled=recalled)
    (proposal,) = drafter.propose([ask])
    return bytes(guess.token for guess in proposal.chain).decode()


def test_it_continues_the_longest_match_and_stops_at_the_end_of_that_text():
    drafter = RecallDrafter(byte_tokenizer())
    assert guessed(drafter, "Ok. We will come back") == " in May."
    assert guessed(drafter, "Nothing like it") == ""


def test_it_resumes_soon_after_a_changed_word():
    drafter = RecallDrafter(byte_tokenizer())
    assert guessed(drafter, "Dear Bo, thank you for the lovely").startswith(" café")
    assert guessed(drafter, "Dear Bo, thank you for the lovely park you").startswith(" showed")


def drafters(*arguments, **options):
    reply = as_json(*arguments, "--draft-length", 4, **options)
    return {round_["drafter"] for round_ in reply["rounds"]} - {None}


def test_a_saved_reply_drafts_in_later_runs_until_its_conversation_is_deleted(parrot):
    model = ("-m", parrot(LETTER))
    assert drafters("chat", *model, stdin="Write.") == set()
    assert drafters("Again.", *model) == {"recall"}
    assert drafters("Again.", *model, "--no-recall") == set()
    assert drafters("chat", *model, "--no-save", stdin="Again.") == set()
    output("conversations", "rm", "1")
    assert drafters("Again.", *model) == set()


@pytest.mark.parametrize("options", [(), ("--no-recall",)])
def test_only_a_written_completion_is_kept_and_that_privately(parrot, tmp_path, home, options):
    (tmp_path / "a.py").write_text("total = ")
    command = ("complete", "a.py", "-m", parrot("sum(price for price in prices)"), *options)
    output(*command)
    assert recall.recalled_texts() == []
    output(*command, "--write")
    assert recall.recalled_texts() == [(tmp_path / "a.py").read_text()] * (not options)
    assert options or (home / "cache/recall").stat().st_mode & 0o777 == 0o700


def test_the_memory_is_bounded_keeps_the_latest_and_passes_over_damage(home):
    replies = [Message("assistant", f"{n} " * 10_000) for n in range(10)]
    Conversation("m", messages=[Message("user", "A secret."), *replies]).save()
    (home / "conversations/damaged.json").write_text('{"messages": 5}')
    for n in range(5):
        recall.keep_for_recall("", f"{n}-" * 5_000)
    texts = recall.recalled_texts()
    assert sum(map(len, texts)) == recall.MOST_OF_REPLIES + recall.MOST_OF_COMPLETIONS
    assert "".join(text[0] for text in texts) == "987654321"


def test_a_benchmark_does_not_use_it(parrot, tmp_path):
    output("chat", "-m", parrot(LETTER), stdin="Write.")
    (tmp_path / "prompts.txt").write_text("Again.")
    options = ("--prompts", "prompts.txt", "--draft-length", 4)
    assert as_json("bench", "-m", parrot(LETTER), *options)["results"][1]["acceptance"] is None
