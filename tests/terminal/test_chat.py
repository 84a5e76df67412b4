"""The chat, through a pseudo-terminal."""

import re
import resource
import shlex

import psutil
import pytest

from specchat.storage.conversation import find_conversation, saved_conversations
from tests.support.command import FAULTY, SPECCHAT, error, output
from tests.support.models.projectors import picture, seeing_parrot

REAL = ("chat", "-m", "smollm2-small", "--temp", 0)
STORY = "Write a very long story about a lighthouse."


def said():
    return [message.content for message in find_conversation("1").messages]


@pytest.fixture
def chat(terminal, parrot):
    chat = terminal("chat", "-m", parrot("Fine, thanks."))
    chat.prompt()
    return chat


def test_two_turns_with_the_panel_live(terminal, real_models):
    chat = terminal(*REAL, "--draft-length", 3, "--max-tokens", 60, "--stats")
    chat.prompt()
    chat.press("My name is Ada. Tell me about owls.\r")
    panel = chat.wait(lambda text: "% accepted (" in text and "╯" in text)
    for figure in (
        r"[●×]+◆",
        r"[ML]+ \d/3",
        r"\d+% accepted \(\d+ of \d+\) · [\d.]+ tokens/pass",
        r"[\d.]+ tok/s · now",
        r"first token [\d.]+ s · \d+ ms between tokens",
        r"context \d+/8192 · memory \d",
        "drafting a fixed length",
    ):
        assert re.search(figure, panel), figure
    chat.enter("/set stats off")
    assert "Ada" in chat.enter("What is my name?")
    assert chat.text.count("% accepted") == 1 and "│" not in chat.text
    chat.press("\x04")
    assert chat.finish() == 0


def test_ctrl_c_keeps_what_was_written_and_the_next_turn_is_right(terminal, real_models):
    chat = terminal("chat", "-m", "smollm2-135m:f32", "--temp", 0)
    before = chat.prompt().count(">>>")
    chat.press(STORY + "\r")
    chat.wait(lambda text: text.count("◆") > 16)
    chat.press("\x03")
    assert "interrupted" in chat.prompt(before)
    partial = said()[1]
    chat.enter("/set max-tokens 10")
    chat.enter("/continue")
    whole = output("-m", "smollm2-135m:f32", "--temp", 0, "--max-tokens", 120, STORY)
    assert len(said()[1]) > len(partial) > 10 and whole.startswith(said()[1])


def test_reading_a_long_prompt_shows_progress_and_can_be_stopped(terminal, real_models, tmp_path):
    (tmp_path / "long.txt").write_text("One more line of filler.\n" * 900)
    chat = terminal(*REAL)
    assert "goes with your next message" in chat.enter("/read long.txt")
    before = chat.text.count(">>>")
    chat.press("Summarise it.\r")
    chat.wait(lambda text: re.search(r"━.* \d+/\d{4} tokens", text))
    chat.press("\x03")
    assert "interrupted · 0 tokens" in chat.prompt(before)
    chat.enter("/undo")
    assert "Paris" in chat.enter("What is the capital of France?")


def test_regen_compare_draft_and_stats(terminal, real_models):
    options = ("--seed", 1, "--max-tokens", 24, "--draft-length", 2, "--draft", "smollm2-135m")
    chat = terminal("chat", "-m", "smollm2-135m:f32", *options)
    chat.enter(STORY)
    first = said()
    chat.enter("/regen")
    assert len(said()) == 2 and said() != first
    stats = chat.enter("/stats")
    assert all(word in stats for word in ("position 2", "  smollm2-135m", "verify"))
    compared = chat.enter("/compare")
    assert "×, measured" in compared and "The texts are the same." in compared
    assert chat.enter("/draft none").endswith("no draft")
    assert "nothing drafted" in chat.enter("Go on.")
    assert chat.enter("/draft auto").endswith("by smollm2-135m and lookup")


def test_commands_that_change_the_conversation(chat, parrot, tmp_path):
    (tmp_path / "note.txt").write_bytes("café\r\n".encode("utf-16"))
    for line in (
        "/system Be brief.",
        "one",
        "/read note.txt",
        "two",
        "/etc/hosts is what?",
        "/undo",
    ):
        assert "Error" not in chat.enter(line)
    assert said() == ["one", "Fine, thanks.", "note.txt:\n```\ncafé\n```\n\ntwo", "Fine, thanks."]
    assert chat.enter("/save notes") == "Saved as notes."
    chat.enter("/save notes.md")
    assert "## System\n\nBe brief." in (tmp_path / "notes.md").read_text()
    chat.enter("/clear")
    chat.enter(f"/model {parrot('Other.')}")
    assert "Other." in chat.enter("three") and len(said()) == 2
    assert "notes" in chat.enter("/load")
    chat.enter("/load notes")
    chat.enter("four")
    assert len(said()) == 6


def test_settings_help_and_mistakes(chat):
    assert chat.enter("/set top-k 5") == "top-k is now 5."
    assert "is no reasoning model" in " ".join(chat.enter("/set think on").split())
    assert chat.enter("/set think off") == chat.enter("/think off") == "think is now off."
    for other_way in ("/think", "/set thinking off", "/set nothink", "/nothink"):
        assert "use /think off" in " ".join(chat.enter(other_way).split())
    assert "<|im_start|>user\nWhy?<|im_end|>" in chat.enter("/prompt Why?")
    assert re.search(r"top-k +5", chat.enter("/show"))
    assert "/compare" in chat.enter("/help")
    for line, message in {
        "/set temp hot": "temp must be",
        "/regn": "Did you mean /regen",
        "/regen": "no reply",
        "/compare": "no reply",
        "/read absent": "no file absent",
        "/model absent": "No pair or model",
        "/draft shallow:9": "has 2 layers",
        "/load absent": "No conversation",
    }.items():
        assert message in chat.enter(line).replace("\n", "")
    assert "Fine, thanks." in chat.enter("Still there?")


@pytest.mark.parametrize("keys", ["/exit\r", "/bye\r", "half typed\x03\x04"])
def test_ways_to_leave(chat, keys):
    chat.press(keys)
    assert chat.finish() == 0


@pytest.mark.parametrize("keys", ['"""a\rb"""', "a\x1b\rb", "\x1b[200~a\nb\x1b[201~"])
def test_ways_to_enter_several_lines(chat, keys):
    chat.enter(keys)
    assert said() == ["a\nb", "Fine, thanks."]


def test_history_and_its_search_outlive_the_chat(chat, terminal, parrot):
    chat.enter("apples")
    chat.enter("pears")
    later = terminal("chat", "-m", parrot("Fine, thanks."))
    later.prompt()
    later.press("\x1b[A")
    later.wait(">>> pears")
    later.press("\x15\x12app")
    later.wait("apples")
    later.press("\r\r")
    later.prompt(1)
    assert said()[0] == "apples"


@pytest.mark.parametrize(
    ("typed", "whole"),
    [("/reg", "/regen"), ("/model smollm2-s", "/model smollm2-small"), ("/read ho", "/read home/")],
)
def test_tab_completes(chat, typed, whole):
    chat.press(typed + "\t")
    assert chat.wait(whole).endswith(whole)


def test_a_killed_chat_can_be_continued_listed_exported_and_deleted(chat, terminal):
    chat.enter("Remember me")
    chat.process.kill(9)
    later = terminal("chat", "--continue")
    later.wait("Resuming “Remember me”")
    later.enter("Again")
    assert "Remember me" in output("conversations", "list")
    assert output("conversations", "export").count("Fine, thanks.") == 2
    output("conversations", "rm", "1")
    assert "No conversation" in error("conversations", "export")


def test_a_full_disk_keeps_the_saved_turns_and_the_chat(chat):
    chat.enter("one")
    resource.prlimit(chat.process.pid, resource.RLIMIT_FSIZE, (50, resource.RLIM_INFINITY))
    assert "Cannot write" in chat.enter("two") and len(said()) == 2
    resource.prlimit(chat.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    chat.enter("three")
    assert said()[::2] == ["one", "two", "three"]


def test_no_save_writes_nothing(terminal, parrot, home):
    terminal("chat", "-m", parrot("Fine, thanks."), "--no-save").enter("secret")
    assert saved_conversations() == ([], []) and not (home / "history").exists()


def test_a_full_context_gives_a_notice_and_goes_on(terminal, parrot):
    chat = terminal("chat", "-m", parrot("Fine, thanks."), "--ctx-size", 128)
    assert any("The context is full" in chat.enter(f"message {n}") for n in range(4))
    assert "The prompt has" in chat.enter("x" * 200)
    assert "Fine, thanks." in chat.enter("short")


@pytest.mark.usefixtures("own_process")
def test_no_failure_ends_the_chat(terminal, parrot):
    chat = terminal("chat", "-m", parrot("Fine."), command=FAULTY, columns=400)
    for line, cause in (
        ("/read ~notes.txt", "There is no file ~notes.txt"),
        ("/load ~nouser/a.json", "o conversation"),
        (f"/save {'a' * 300}.md", "too long"),
        ("hi", "ZeroDivisionError"),
    ):
        assert cause in chat.enter(line)


def test_read_names_a_guessed_encoding_until_it_is_set(chat, tmp_path):
    (tmp_path / "a.txt").write_bytes("合計を計算して返す".encode("shift_jis"))
    assert "cp932" in chat.enter("/read a.txt")
    chat.enter("/set encoding shift_jis")
    assert "guess" not in chat.enter("/read a.txt")
    chat.enter("Hi.")
    assert said()[0].count("合計を計算して返す") == 2


@pytest.mark.usefixtures("own_process")
def test_a_model_that_fails_to_load_is_let_go_and_the_old_one_answers(
    terminal, parrot, tiny, own_process
):
    chat = terminal("chat", "-m", tiny(), "--draft", "shallow:2", "--max-tokens", 3)
    shallower = parrot("Fine.")
    for _ in range(3):
        assert "from 1 to 1" in chat.enter(f"/model {shallower}")
    assert "shallow:2" in chat.enter("/model")
    assert "3 tokens" in chat.enter("hi")
    mapped = [region.path for region in psutil.Process(chat.process.pid).memory_maps()]
    assert str(shallower) not in mapped and str(tiny()) in mapped


def test_a_chat_that_is_piped_sends_only_its_replies(terminal, parrot, tmp_path):
    command = shlex.join(map(str, [*SPECCHAT, "chat", "-m", parrot("Fine.\n"), "first"]))
    chat = terminal(command=["sh", "-c", f"{command} | cat > log"])
    for line in ("second", "/load", "/help"):
        chat.wait(lambda text: text.endswith(">>>"))
        chat.enter(line)
    chat.press("\x04")
    assert chat.finish() == 0 and (tmp_path / "log").read_text() == "Fine.\n" * 2


def test_a_chat_that_cannot_be_saved_says_so_once(terminal, parrot, home):
    (home / "conversations").write_text("in the way")
    chat = terminal("chat", "-m", parrot("Fine."))
    chat.enter("one")
    chat.enter("two")
    assert chat.text.count("Fine.") == 2 and chat.text.count("Error") == 1


@pytest.mark.parametrize("columns", [80, 40])
def test_the_panel_has_four_rows_and_its_legend_only_at_first(terminal, parrot, columns):
    model = parrot("One two three four. ", endless=True)
    chat = terminal("chat", "-m", model, "--draft", model, "--draft-length", 2, columns=columns)
    for turn in range(2):
        before, sent = chat.prompt().count(">>>"), len(chat.raw)
        chat.press("Count.\r")
        text = chat.wait(lambda text: "●●◆ ●●◆" in text and text.endswith("╯"))
        top, marks, figures, bottom = text[text.rindex("╭") :].splitlines()
        assert "parrot" in top and "◆" in marks and "…" not in figures + bottom
        assert re.search(r"[\d.]+ tok/s · 100%( accepted)? · 3\.0 tok", figures)
        assert (b" rejected " in chat.raw[sent:]) == (turn == 0)  # It may have gone by now.
        chat.press("\x03")
        chat.prompt(before)
        chat.enter("/clear")


def test_a_resumed_chat_has_its_title_its_markdown_and_its_settings(terminal, parrot, tmp_path):
    (tmp_path / "a b.py").write_text("first\n")
    (tmp_path / "c.py").write_text("one\ntwo\nthree\n")
    chat = terminal("chat", "-m", parrot("这是**重点**的话。"))
    for line in ("/set temp 0.25", "/set top-k 7", "/think off", "/read 'a b.py' c.py:2-3", "Why?"):
        chat.enter(line)
    assert said()[0] == "a b.py:\n```\nfirst\n```\n\nc.py:2-3:\n```\ntwo\nthree\n```\n\nWhy?"
    again = terminal("chat", "-c", "--top-k", 9)
    again.prompt(1)
    assert "Resuming “Why?”" in again.text and "**" not in again.text + chat.text
    assert any(
        c.data == "重" and c.bold for row in again.screen.buffer.values() for c in row.values()
    )
    assert re.search(r"(?s)temp +0\.25.*top-k +9.*think +off", again.enter("/show"))
    assert "Why?" in output("conversations", "search", "THREE", "重点")
    assert "No conversation has" in error("conversations", "search", "three", "four")


def test_an_image_is_read_saved_and_sent_again(terminal, parrot, tmp_path):
    (tmp_path / "shot.png").write_bytes(picture(1))
    model = seeing_parrot(parrot, tmp_path, "Noise.")
    chat = terminal("chat", "-m", model)
    assert re.match(r"shot.png \(\d+ tokens\)", chat.enter("/read shot.png"))
    assert "Noise." in chat.enter("What?")
    (tmp_path / "shot.png").unlink()
    assert output("-c", "--show-prompt", "More?").count("<image>") == 1
    assert output("-c", "--show-prompt", "This?", stdin=picture(2)).count("<image>") == 2
    assert "[An image" in output("-c", "-m", parrot("No."), "--show-prompt", "More?")
    assert "cannot see images" in error("-m", parrot("No."), "This?", stdin=picture(2))
