"""The habits of people who script."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from specchat.tasks.chat_formats.parser import split_thinking
from specchat.text.code_block import first_block
from tests.support.command import SPECCHAT, as_json, error, output, specchat


@pytest.fixture(autouse=True)
def model(monkeypatch, parrot):
    monkeypatch.setenv("SPECCHAT_MODEL", str(parrot("Here:\n```py\nx = 1\n```\nDone.")))


def saved():
    return output("conversations", "export")


def test_files_go_before_the_question_and_a_saved_reply_can_be_continued():
    Path("a.py").write_text("one ```\n")
    Path("b.txt").write_bytes("två\r\n".encode("utf-16"))
    output("Not kept.")
    assert "No conversation" in error("conversations", "export")
    output("-f", "a.py", "--file", "b.txt", "-s", "Be brief.", "--save", "Compare.", stdin="Piped")
    assert "a.py:\n````\none ```\n````\n\nb.txt:\n```\ntvå\n```\n\nPiped\n\nCompare." in saved()
    first = as_json("-c", "--no-save", "--temperature", 0, "Aside.")
    assert as_json("-c", "And so?")["prompt_tokens"] == first["prompt_tokens"] + 1 > 150
    assert saved().count("Done.") == 2 and "Be brief." in saved() and "Aside" not in saved()
    assert "no file c.py" in error("-f", "c.py", "Hi")


def test_extract_prints_only_the_code():
    assert output("-x", "Hi") == "x = 1\n"


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("No block, `x`.", "No block, `x`."),
        ("<think>```\nno\n```</think>~~~\nyes\n~~~", "yes\n"),
        ("1. Do\n   ````md\n   ```\n    a\n   ```\n   ````\n```\nb\n```", "```\n a\n```\n"),
        ("```a``` is inline\n```c\ncut sh", "cut sh"),
    ],
)
def test_the_first_block(reply, code):
    assert first_block(split_thinking(reply)[1]) == code


def test_a_place_follows_the_file_s_name(parrot):
    Path("a.py").write_text("one = \ntwo = ()\n")
    Path("b:1").write_text("whole = ")
    lengths = [
        as_json("complete", *place, "--max-tokens", 1, "--extent", "any")["prompt_tokens"]
        for place in (["a.py:2:8"], ["a.py", "--line", 2, "--column", 8], ["a.py:1:"], ["b:1"])
    ]
    assert lengths == [101, 101, 100, 43]  # Each has the words that frame its code.
    assert "--line must be" in error("complete", "a.py:9")


def test_a_piped_reply_says_that_it_was_cut_short():
    result = specchat("--max-tokens", 2, stdin="Hi")
    assert result.returncode == 0 and b"raise --max-tokens" in result.stderr
    assert specchat(stdin="Hi").stderr == b""


def test_that_note_has_a_line_of_its_own_where_both_streams_are_one():
    command = [*SPECCHAT, "--max-tokens", "2"]
    both = subprocess.check_output(command, input="Hi", text=True, stderr=subprocess.STDOUT)
    reply, note = both.splitlines()
    assert reply == output("--max-tokens", 2, stdin="Hi") and note.startswith("The reply was cut")


def test_a_shape_comes_from_a_file_or_a_flag_and_fails_if_it_is_cut_short():
    schema = json.dumps({"properties": {"ok": {"type": "boolean"}}, "type": "object"} | STRICT)
    Path("s.json").write_bytes(schema.encode("utf-8-sig"))
    for given in (schema, "s.json"):
        assert [*json.loads(output("--schema", given, "Hi"))] == ["ok"]
    assert re.fullmatch("[0-9]{4}", output("chat", "--regex", "[0-9]{4}", stdin="Hi"))
    result = specchat("--format", "json", "--max-tokens", 1, stdin="Hi")
    assert (result.returncode, result.stdout) == (1, b"{") and b"cut short" in result.stderr
    assert "uniqueItems" in error("--schema", '{"uniqueItems": true}', "-m", "no/such", "Hi")
    assert "one shape" in error("--schema", "s.json", "--regex", "a", "Hi")


STRICT = {"required": ["ok"], "additionalProperties": False}


def test_a_shell_is_offered_commands_options_and_models():
    def offered(line):
        asking = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return output(env=os.environ | asking | {"_SPECCHAT_COMPLETE": "complete_bash"}).split()

    assert offered("specchat ch") == ["chat"]
    assert "--schema" in offered("specchat generate --sch")
    assert "smollm2-small" in offered("specchat chat -m smol")


def test_help_has_groups_and_examples():
    text = output("generate", "--help")
    assert all(f"{title}:\n" in text for title in ("Sampling", "Model and draft", "Examples"))


@pytest.mark.parametrize("group", [(), ("models",), ("conversations",), ("cache",)])
def test_help_wraps_each_summary_whole_at_sixty_columns(terminal, group):
    def listed(columns):
        screen = terminal(*group, "--help", columns=columns)
        assert screen.finish() == 0
        return screen.text.partition("Commands:")[2].partition("Examples:")[0].split()

    assert listed(60) == listed(200) != [] and not any(w.endswith("...") for w in listed(60))


def test_a_chat_starts_with_its_message_and_takes_globs_an_editor_and_copy(terminal):
    for name in ("a.py", "b.py"):
        Path(name).write_text(f"in {name}")
    editor = "sh -c 'echo more >>$0'"
    chat = terminal("chat", "First words", EDITOR=editor, VISUAL="", DISPLAY="", columns=60)
    chat.wait("Done.")
    assert chat.enter("/read *.py").count("goes with") == 2
    assert "No file matches" in chat.enter("/read *.c")
    chat.enter("/edit some ")
    assert all(text in saved() for text in ("First words", "in a.py", "in b.py", "somemore"))
    assert "clipboard" in (said := chat.enter("/copy code")) or "Copied" in said
    assert b"\x1b]52;c;eCA9IDEK\a" in chat.raw or "Copied" in said

    explained = chat.enter("/help panel") + "\n" + chat.enter("/help")
    assert "called a draft" in " ".join(explained.split())
    assert all(word in explained.split() for word in ("guesses", "conversation", "tokens/pass"))


def test_a_table_is_aligned(terminal, parrot):
    text = "So:\n| Name | n |\n|:--|--:|\n| **a** | 1000 |\n| longer 東京 | 2 |\nEnd."
    screen = terminal("-m", parrot(text), "--no-panel", "Hi")
    assert screen.finish() == 0
    assert screen.text.splitlines() == [
        "So:",
        "Name        │    n",
        "────────────┼─────",
        "a           │ 1000",
        "longer 東京 │    2",
        "End.",
    ]


def test_the_editor_s_panel_takes_a_quarter_of_the_screen_at_most(terminal):
    Path("a.py").write_text("x = ")
    screen = terminal("complete", "-i", "a.py", "--stats", rows=24)
    screen.wait("tok/s")
    edges = [n for n, line in enumerate(screen.screen.display) if line[0] in "╭╰"]
    assert edges[1] - edges[0] + 1 == 6
