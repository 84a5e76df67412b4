import pytest

import specchat
from specchat.errors import PromptTooLongError, UserError
from specchat.storage.conversation import (
    Conversation,
    find_conversation,
    folder,
    saved_conversations,
)
from specchat.terminal.chat.chat import Chat
from specchat.text.messages import Message
from tests.support.pairs import pair_of

# A stored format. It must open in every release.
VERSION_1 = """{"version": 1, "name": "trip", "model": "smollm2", "system": "Be brief.",
"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "你好"}]}"""


def reply(chat, messages):
    chat.reply_to(messages)
    return chat.last


def test_a_long_chat_drops_old_turns_in_batches_and_keeps_the_system_prompt(parrot):
    with specchat.load(parrot("Fine."), ctx_size=1024) as llm:
        notices, messages, read = [], [], []
        llm.reporter.notice = notices.append
        chat = Chat(llm, Conversation("", system="Be brief."), False, False)
        for turn in range(200):
            messages.append(Message("user", f"Message {turn}"))
            messages.append(Message("assistant", (stream := reply(chat, messages)).text))
            read.append(len(stream.request.prompt) - stream.tally.cached)
        seen = pair_of(llm).tokenizer.decode(stream.request.prompt)
        assert seen.startswith("system\nBe brief.\nuser\n") and "Message 199" in seen
        assert sum(count > 100 for count in read) == len(notices) < 40
        assert "no longer sees the oldest" in notices[0]
        with pytest.raises(PromptTooLongError):
            reply(chat, [*messages, Message("user", "long " * 300)])


def test_a_turn_reads_only_what_is_new(real_models):
    with specchat.load("smollm2-135m", ctx_size=512, temp=0) as llm:
        first = llm.chat(messages := [Message("user", "Hi")]).result()
        (second := llm.chat([*messages, first.message, Message("user", "Ok")])).result()
    assert second.tally.cached >= first.prompt_tokens + len(first.tokens)


def test_each_reply_has_its_own_stream_and_a_seed_repeats_them(parrot):
    with specchat.load(parrot("Fine."), seed=4) as llm:
        chats = [Chat(llm, Conversation(""), False, False) for _ in range(2)]
        hi = [Message("user", "Hi")]
        seeds = [[reply(chat, hi).request.seed for _ in range(3)] for chat in chats]
    assert seeds[0] == seeds[1] and len(set(seeds[0])) == 3 and seeds[0][0] == 4


def test_the_first_format_opens_whole_beside_files_that_cannot():
    folder().mkdir()
    for name, content in (("a", VERSION_1), ("cut", VERSION_1[:40]), ("new", '{"version": 3}')):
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
