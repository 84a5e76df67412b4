import pytest

from specchat.decoding.tokens import as_tokens
from specchat.errors import PromptTooLongError, UserError
from specchat.runtime.pair import Pair
from specchat.settings.options import Choice, Settings
from specchat.tasks.chat import Chat
from specchat.tasks.conversation import Conversation, find_conversation, folder, saved_conversations
from specchat.tasks.thinking import ThinkingSplitter
from specchat.text.template import Message
from tests.support.models.vocabulary import CHATML
from tests.support.simulation import run

# A stored format. It must open in every release.
VERSION_1 = """{"version": 1, "name": "trip", "model": "smollm2", "system": "Be brief.",
"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "你好"}]}"""


def test_a_long_chat_drops_old_turns_in_batches_and_keeps_the_system_prompt(parrot):
    with Pair(Choice(str(parrot("Fine.")), ctx_size=1024)) as pair:
        notices, messages, read = [], [], []
        pair.reporter.notice = notices.append
        chat = Chat(pair, Settings(), Conversation("", system="Be brief."))
        for turn in range(200):
            messages.append(Message("user", f"Message {turn}"))
            request = chat.request(messages)
            read.append(len(request.prompt) - pair.context.cached(as_tokens(request.prompt)))
            messages.append(Message("assistant", run(pair.engine(), request).text))
        seen = pair.tokenizer.decode(request.prompt)
        assert seen.startswith("system\nBe brief.\nuser\n") and "Message 199" in seen
        assert sum(count > 100 for count in read) == len(notices) < 40
        assert "no longer sees the oldest" in notices[0]
        with pytest.raises(PromptTooLongError):
            chat.request([*messages, Message("user", "long " * 300)])


def test_a_turn_reads_only_what_is_new(real_models):
    with Pair(Choice("smollm2-135m", ctx_size=512)) as pair:
        chat, messages = Chat(pair, Settings(temp=0), Conversation("")), [Message("user", "Hi")]
        first = run(pair.engine(), chat.request(messages))
        second = chat.request([*messages, Message("assistant", first.text), Message("user", "Ok")])
        cached = pair.context.cached(as_tokens(second.prompt))
    assert cached >= len(first.request.prompt) + len(first.tokens)


def test_each_reply_has_its_own_stream_and_a_seed_repeats_them(parrot):
    with Pair(Choice(str(parrot("Fine.")))) as pair:
        chats = [Chat(pair, Settings(seed=4), Conversation("")) for _ in range(2)]
        seeds = [[chat.request([Message("user", "Hi")]).seed for _ in range(3)] for chat in chats]
    assert seeds[0] == seeds[1] and len(set(seeds[0])) == 3 and seeds[0][0] == 4


@pytest.mark.parametrize("reasons", [True, False])
def test_thinking_stays_out_of_later_turns_if_the_template_knows_of_it(parrot, reasons):
    messages = [
        Message("user", "a"),
        Message("assistant", "<think>Hm</think>b"),
        Message("user", "c"),
    ]
    with Pair(Choice(str(parrot("Fine.", template=CHATML + "{# </think> #}" * reasons)))) as pair:
        prompt = Chat(pair, Settings(), Conversation("")).request(messages).prompt
        assert ("Hm" in pair.tokenizer.decode(prompt)) != reasons


@pytest.mark.parametrize(
    ("reply", "parts"),
    [
        ("<think>\na < b</think>\n\nYes", ("a < b", "Yes")),
        ("<table> and <think>", ("", "<table> and <think>")),
        ("<thi", ("", "<thi")),
    ],
)
def test_thinking_is_told_from_the_answer_a_character_at_a_time(reply, parts):
    splitter = ThinkingSplitter()
    found = [*map(splitter.feed, reply), splitter.flush()]
    assert tuple(map("".join, zip(*found, strict=True))) == parts


def test_the_first_format_opens_whole_beside_files_that_cannot():
    folder().mkdir()
    for name, content in (("a", VERSION_1), ("cut", VERSION_1[:40]), ("new", '{"version": 2}')):
        (folder() / f"{name}.json").write_text(content)
    found = find_conversation("trip")
    assert (found.model, found.system, found.messages[1].content) == (
        "smollm2",
        "Be brief.",
        "你好",
    )
    assert len(saved_conversations()[1]) == 2
    with pytest.raises(UserError, match="newer specchat"):
        find_conversation("new")


def test_two_chats_on_one_conversation_both_keep_their_turns():
    Conversation("m", messages=[Message("user", "start")]).save()
    for conversation, text in [(find_conversation("1"), text) for text in ("left", "right")]:
        conversation.messages.append(Message("assistant", text))
        conversation.save()
    assert {c.messages[1].content for c in saved_conversations()[0]} == {"left", "right"}
