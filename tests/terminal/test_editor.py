"""The completion REPL, through a pseudo-terminal."""

import queue
from pathlib import Path

import pytest

import specchat
from specchat.terminal.editor.suggestions import Suggester
from tests.support.command import FAULTY

SUGGESTION = "first second\nthird line"
SAVE, QUIT = "\x13", "\x11"


@pytest.fixture
def editor(terminal, parrot, tmp_path):
    (tmp_path / "a.py").write_text("import os\nx = ")
    editor = terminal("complete", "a.py", "--interactive", "-m", parrot(SUGGESTION))
    editor.wait(lambda text: "third line" in text and "tok/s" in text)
    return editor


def test_the_buffer_is_highlighted_and_the_suggestion_is_grey(editor):
    assert editor.cell("import").fg == "magenta"
    assert editor.cell("third").fg == "brightblack"


@pytest.mark.parametrize(
    ("keys", "taken"),
    [
        ("\t", SUGGESTION + "\n"),
        ("\x05", "first second"),
        ("\x06", "first"),
        ("\x06\x06!", "first second!"),
    ],
    ids=["all", "line", "word", "words and typing"],
)
def test_keys_accept_a_part_of_it(editor, tmp_path, keys, taken):
    editor.press(keys + SAVE)
    editor.wait("Saved a.py")
    editor.press(QUIT)
    assert editor.finish() == 0
    assert (tmp_path / "a.py").read_text().rstrip() == ("import os\nx = " + taken).rstrip()


def test_typing_replaces_the_suggestion_and_escape_drops_it(editor):
    editor.press("1 + ")
    editor.wait("x = 1 + first second")
    editor.press("\x1b")
    editor.wait(lambda text: "third" not in text)
    editor.press("\x0e")
    assert "x = 1 + first second" in editor.wait("third line")


def test_typing_its_next_letters_keeps_the_rest(editor):
    editor.press("fi")
    editor.wait(lambda _: editor.cell("fi").fg != "brightblack")
    assert "x = first second" in editor.text and "a.py:2" in editor.text
    editor.press("\t")
    editor.wait("a.py:3")


def test_the_next_suggestion_is_written_while_this_one_is_on_show(parrot):
    asked, suggester = queue.Queue(), Suggester(lambda: None)
    with specchat.load(parrot("first = 1\n")) as llm:
        suggester.start(lambda earlier: asked.put(earlier) or llm.complete(f"x = 1\n{earlier}"))
        assert [asked.get(timeout=60) for _ in range(2)] == ["", "first = 1\n"]
        shown = suggester.current
        shown.taken = len(shown.text)
        assert suggester.current is not shown and asked.get(timeout=60) == "first = 1\n" * 2
        assert suggester.current.ghost == "first = 1\n"
        suggester.close()


@pytest.mark.parametrize(
    ("name", "text", "keys", "typed"),
    [
        ("Makefile", "", "all: a\rcc\r\x1b[Zb:\r\x1b[Z\tc", "all: a\n\tcc\nb:\n\tc"),
        ("a.go", "", "if a {\rb\r\r\x1b[Z}", "if a {\n\tb\n\n}"),
        ("a.py", "if a:\n  b\n", "if c:\rif d:\re\x1b[Z!", "if c:\n  if d:\n  e!"),
    ],
)
def test_it_indents_as_the_file_or_its_language_does(terminal, parrot, name, text, keys, typed):
    (path := Path(name)).write_text(text)
    editor = terminal("complete", name, "-i", "-m", parrot(SUGGESTION))
    editor.wait(f"{name}:")
    editor.press(keys + SAVE)
    editor.wait("Saved")
    assert path.read_text() == text + typed


def test_unsaved_work_is_not_lost_to_one_key_or_to_a_changed_file(editor, tmp_path):
    editor.press("1" + QUIT)
    editor.wait("Not saved")
    (tmp_path / "a.py").write_text("theirs")
    editor.press(SAVE)
    editor.wait("changed meanwhile")
    editor.press("b.py\r")
    editor.wait("Saved b.py")
    assert [(tmp_path / n).read_text() for n in ("a.py", "b.py")] == ["theirs", "import os\nx = 1"]


def test_with_no_file_it_opens_empty_and_asks_for_a_name(terminal, parrot, tmp_path):
    editor = terminal("complete", "-m", parrot(SUGGESTION))
    editor.wait("^S save")
    editor.press("y = 2" + SAVE + "new.py\r")
    editor.wait("Saved new.py")
    assert (tmp_path / "new.py").read_text() == "y = 2"


@pytest.mark.parametrize(("length", "shown"), [(7, 7), (30, 19)])
def test_a_suggestion_at_the_last_row_scrolls_into_sight_and_tab_takes_no_more(
    terminal, parrot, tmp_path, length, shown
):
    (path := tmp_path / "a.py").write_text(before := "pass\n" * 40 + "x = ")
    lines = [f"line_{n}" for n in range(length)]
    editor = terminal("complete", "a.py", "--interactive", "-m", parrot("\n".join(lines)))
    seen = editor.wait(lambda text: lines[shown - 1] in text and "tok/s" in text)
    editor.press("\t" + SAVE)
    editor.wait("Saved a.py")
    assert path.read_text().removeprefix(before).split() == lines[:shown]
    assert f"line_{shown}" not in seen


@pytest.mark.usefixtures("own_process")
def test_a_failure_behind_the_editor_is_shown_and_then_logged(terminal, parrot, tmp_path):
    (tmp_path / "a.py").write_text("x = ")
    editor = terminal("complete", "a.py", "-i", "-m", parrot(SUGGESTION), command=FAULTY)
    editor.wait("ZeroDivisionError")
    editor.press(QUIT)
    assert editor.finish() == 0 and "Traceback" in editor.text
