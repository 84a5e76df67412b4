"""A reply on the screen."""

import random
import re
import shlex

import pytest

from specchat.terminal.writers import MarkdownWriter
from tests.support.command import SPECCHAT

MARKDOWN = "# Title\nSome **bold** and `code`.\n- item\n```python\ndef f(): pass\n```\nEnd"
# Far more than a pseudo-terminal buffers, so specchat cannot finish until the test has read on.
TALL = "".join(f"Line {n} of a reply that is taller than the screen.\n" for n in range(1000))
COLOUR = re.compile(rb"\x1b\[(\d+;)*[349]\d(;\d+)*m")


@pytest.fixture
def shown(terminal, parrot):
    def show(text, *arguments, **options):
        screen = terminal("generate", "-m", parrot(text), "hi", *arguments, **options)
        assert screen.finish() == 0
        return screen

    return show


def test_markdown_is_formatted_and_code_is_highlighted(shown):
    screen = shown(MARKDOWN)
    assert screen.lines[:3] == ["Title", "Some bold and code.", "• item"]
    assert screen.cell("bold").bold and not screen.cell("Some").bold
    assert screen.cell("def").fg == "magenta"
    assert shown(MARKDOWN, "--no-markdown").text.startswith(MARKDOWN)


@pytest.mark.parametrize("option", ["--markdown", "--no-markdown"])
def test_brackets_and_escape_codes_are_shown_as_text(shown, option):
    text = "[/bold] a[i] Vec<Item> :smile: __init__ 2 * 3 * 4 f(*a, **b) 你好"
    screen = shown(text + "\n\x1b[2J\x1b]0;title\x07\x9b", option)
    assert screen.lines[:2] == [text, "␛[2J␛]0;title␇\\x9b"]


@pytest.mark.parametrize("resized", [None, 60, 120])
def test_each_line_of_a_tall_reply_is_in_the_scrollback_once(terminal, parrot, resized):
    screen = terminal("generate", "-m", parrot(TALL), "hi")
    if resized:
        screen.wait("Line 3 ")
        assert screen.process.isalive()
        screen.resize(resized)
    assert screen.finish() == 0
    assert screen.text.splitlines()[:-1] == TALL.splitlines()


def test_the_panel_fits_60_columns_and_follows_a_resize(terminal, real_models):
    options = ("-m", "smollm2-135m:f32", "--temp", 0, "Write a very long story about a lighthouse.")
    screen = terminal("generate", "--stats", *options, columns=60)
    for width in (60, 90):
        screen.resize(width)
        frame = screen.wait(lambda text, w=width: re.search(rf"memory.*\n╰.{{{w - 2}}}╯", text))
        assert frame.count("╭") == 1 and "…" not in frame


def test_thinking_is_set_apart_and_can_be_hidden(shown):
    reply = "<think>\nLet me see.\n</think>\n\nFour."
    screen = shown(reply)
    assert screen.cell("Let me").italics and not screen.cell("Four").italics
    assert "think>" not in screen.text
    assert shown(reply, "--no-thinking").lines[0] == "Four."


def test_sources_are_told_apart(terminal, parrot):
    options = ("--sources", "--draft-length", 3, "--max-tokens", 40, "hi")
    screen = terminal("generate", "-m", parrot("abcdefgh", endless=True), *options)
    screen.finish()
    row = screen.screen.buffer[1]
    assert not row[0].underscore and any(row[x].underscore for x in range(10, 40))


def test_a_draft_that_stays_paused_is_explained_once(terminal, parrot):
    models = "-m", parrot("la di da ", endless=True), "--draft", parrot("fee fi ", endless=True)
    for told in (True, False):
        screen = terminal("generate", *models, "--no-lookup", "--max-tokens", 400, "hi")
        assert screen.finish() == 0 and ("was paused" in screen.text) == told


def test_no_color_a_dumb_terminal_and_no_panel(shown):
    assert COLOUR.search(shown(MARKDOWN).raw)
    assert not COLOUR.search(shown(MARKDOWN, NO_COLOR="1").raw)
    assert b"\x1b" not in shown(MARKDOWN, TERM="dumb").raw
    assert "╭".encode() not in shown(MARKDOWN, "--no-panel").raw


def test_the_panel_stays_out_of_redirected_output(terminal, parrot, tmp_path):
    command = shlex.join([*SPECCHAT, "-m", str(parrot(MARKDOWN)), "hi"])
    screen = terminal(f"{command} > reply.md", command=["sh", "-c"])
    assert screen.finish() == 0 and "tok/s" in screen.text
    assert (tmp_path / "reply.md").read_text() == MARKDOWN


def test_an_edit_is_shown_as_a_coloured_diff(terminal, parrot, tmp_path):
    (tmp_path / "a.py").write_text("x = 1\n")
    screen = terminal("edit", "a.py", "Two.", "-m", parrot("x = 2\n```"))
    screen.wait("[y/N]")
    assert (screen.cell("-x = 1").fg, screen.cell("+x = 2").fg) == ("red", "green")


def test_markdown_does_not_depend_on_how_the_text_is_cut_and_keeps_little_live():
    def laid_out(parts):
        writer, lines = MarkdownWriter(), []
        for part in parts:
            lines += writer.write(part, 40)
            assert len(writer.unfinished(40)) < 14
        return [line.plain for line in (*lines, *writer.close(40))]

    luck = random.Random(0)
    words = [
        "word ",
        "**bold** ",
        "`a*b` ",
        "2 * 3 ",
        "*it* ",
        "\n",
        "\n- ",
        "\n1. ",
        "x" * 50 + " ",
    ]
    for _ in range(40):
        text = "".join(luck.choices(words, [30, 3, 3, 3, 3, 1, 1, 1, 0.3], k=120))
        assert laid_out(text) == laid_out([text])
