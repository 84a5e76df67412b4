"""No rewrite harms a file unasked, and every write can be taken back."""

import json
import os
import signal
import subprocess
import sys

import pytest

from specchat import load
from specchat.storage import undo
from specchat.storage.files import new_file, read_file
from tests.support.command import as_json, error, output, specchat
from tests.support.pairs import pair_of

CART = """\
TAX = 0.2


def subtotal(items):
    return sum(item.price for item in items)


def with_tax(items):
    return round(subtotal(items) * (1 + TAX), 2)
"""
DOCSTRING = '"""Return the price of all the items with the tax added, rounded to cents."""\n```'
GOOD = CART.replace("0.2", "0.25")


@pytest.fixture
def cart(tmp_path):
    (path := tmp_path / "cart.py").write_text(CART)
    return path


def refusal(*arguments):
    result = specchat(*arguments)
    assert (result.returncode, result.stdout) == (1, b"")
    return result.stderr.decode()


@pytest.mark.parametrize("instruction", ["Add a docstring to with_tax.", "Explain it."])
def test_a_lone_docstring_replaces_code_only_by_force_and_can_be_undone(parrot, cart, instruction):
    command = ("edit", cart, instruction, "--write", "-m", parrot(DOCSTRING))
    assert "drops" in refusal(*command) and cart.read_text() == CART
    output(*command, "--force")
    assert "def with_tax" not in cart.read_text()
    output("undo")
    assert cart.read_text() == CART


def test_a_remark_does_not_replace_prose_and_a_translation_may(parrot, tmp_path):
    (path := tmp_path / "a.txt").write_text("The cat sleeps on the warm stove all day long.\n")
    assert "drops text" in refusal("edit", path, "Fix.", "--write", "-m", parrot("Done!\n```"))
    french = "Le chat dort toute la journée sur le poêle chaud."
    output("edit", path, "Translate.", "--write", "-m", parrot(french + "\n```"))
    assert path.read_text() == french + "\n"


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("a.py", "x = (1)", "x = (2"), ("a.json", "[1]", "[2,]"), ("a.toml", "x = 1", "x = two")],
)
def test_a_rewrite_that_stops_a_file_parsing_needs_force(parrot, tmp_path, name, old, new):
    (path := tmp_path / name).write_text(old)
    command = ("edit", path, "Two.", "--write", "-m", parrot(new + "\n```"))
    assert "is not valid" in refusal(*command) and path.read_text() == old
    path.write_text(old + " ?")  # What did not parse before has nothing to lose.
    output(*command)
    assert path.read_text() == new


@pytest.mark.parametrize(("answer", "left"), [("y\r", GOOD), ("\r", CART), ("\x04", CART)])
def test_a_terminal_shows_the_diff_and_asks(terminal, parrot, cart, answer, left):
    edit = terminal("edit", "cart.py", "Raise the tax.", "-m", parrot(GOOD + "```"))
    edit.press("y\r")  # Typed ahead, it answers nothing.
    assert "+TAX = 0.25" in edit.wait("Apply this to cart.py? [y/N]")
    edit.press(answer)
    assert edit.finish() == 0 and cart.read_text() == left


@pytest.mark.parametrize("answer", ["y", "n"])
def test_at_a_terminal_the_user_decides_what_a_guard_holds_back(terminal, parrot, cart, answer):
    broken = CART.replace("0.2", "(0.25")
    edit = terminal("edit", "cart.py", "Raise it.", "-m", parrot(broken + "```"))
    assert "not valid Python (line 1" in edit.wait("Apply this to cart.py? [y/N]")
    edit.press(answer + "\r")
    assert edit.finish() == 0 and cart.read_text() == (broken if answer == "y" else CART)


def test_only_the_named_definition_is_rewritten_and_json_has_the_whole_text(parrot, cart):
    model = parrot("def with_tax(items):\n    return 0\n```")
    reply = as_json("edit", cart, "Make with_tax return 0.", "--write", "-m", model)
    expected = CART.replace("round(subtotal(items) * (1 + TAX), 2)", "0")
    assert cart.read_text() == reply["text"] + "\n" == expected


def test_edit_shows_the_model_its_context_files(parrot, cart, tmp_path):
    for name in ("b.py", "c.py"):
        (tmp_path / name).write_text("x" * 100)
    command = ("edit", cart, "Raise the tax.", "-m", parrot(GOOD + "```"))
    alone, beside = as_json(*command), as_json(*command, "--context", "b.py", "c.py")
    assert 200 < beside["prompt_tokens"] - alone["prompt_tokens"] < 300


@pytest.mark.parametrize("odd", ["\u2028", "\f", "\x1c", "\x85"])
def test_lines_that_the_model_copies_keep_every_byte(parrot, tmp_path, odd):
    (path := tmp_path / "a.py").write_text(old := f'if x:\n    s = "a{odd}b"\n    n = 1\n')
    model = parrot(f's = "a{odd}b"\nn = 2\n```')
    output("edit", path, "Two.", "--lines", "2:3", "--write", "-m", model)
    assert path.read_text() == old.replace("1", "2")


@pytest.mark.parametrize(("number", "indent"), [("2", "\t"), ("1", "  ")])
def test_a_file_keeps_its_tabs_unless_they_are_all_that_changes(parrot, tmp_path, number, indent):
    (path := tmp_path / "a.go").write_text(old := "if a {\n\tif b {\n\t\tn = 1\n\t}\n}\n")
    new = old.replace("1", number)
    output("edit", path, "Change it.", "--write", "-m", parrot(new.replace("\t", "  ") + "```"))
    assert path.read_text() == new.replace("\t", indent)


@pytest.mark.parametrize("ending", ["", "\nThat is all.\n"])
def test_a_real_model_edits_markdown_that_holds_a_fenced_block(real_models, tmp_path, ending):
    old = f"# Tool\n\nThe port is 80.\n\n```sh\ntool --help\n```\n{ending}"
    (path := tmp_path / "a.md").write_text(old)
    reply = specchat("edit", path, "Change the port to 90.", "--json", "-m", "smollm2-small")
    reply = json.loads(reply.stdout)
    assert "```sh\ntool --help\n```" in reply["text"] and "cut short" not in str(reply["held_back"])


def test_a_code_block_that_the_model_adds_does_not_end_the_rewrite(parrot, tmp_path):
    (path := tmp_path / "a.md").write_text("Run it.\n\nThen stop.\n")
    new = "Run it.\n```sh\nmake\n```\n\nThen stop.\n"
    output("edit", path, "Add an example.", "--write", "-m", parrot(new + "```\nThere."))
    assert path.read_text() == new


@pytest.mark.parametrize(
    ("reply", "options", "reason"),
    [
        (GOOD, [], "no closing fence"),
        (GOOD + "```", ["--max-tokens", 5], "raise --max-tokens"),
        (GOOD + "```", ["--stop", "return"], "--stop"),
    ],
)
def test_a_rewrite_that_was_cut_short_says_why(parrot, cart, reply, options, reason):
    message = refusal("edit", cart, "Raise the tax.", "--write", "-m", parrot(reply), *options)
    assert reason in message and ("--max-tokens" in message) == ("--max-tokens" in options)
    assert cart.read_text() == CART


def test_both_names_of_a_hard_link_see_a_write_and_its_undoing(parrot, cart, tmp_path):
    os.link(cart, other := tmp_path / "other.py")
    output("edit", cart, "Raise the tax.", "--write", "-m", parrot(GOOD + "```"))
    assert other.read_text() == GOOD
    output("undo", cart)
    assert other.read_text() == CART and other.samefile(cart)


def test_undo_steps_back_through_the_writes_to_one_file(parrot, cart, tmp_path):
    (other := tmp_path / "b.py").write_bytes(b"x = \r\n")
    read_file(cart).rewrite("one").rewrite("two")
    output("complete", other, "--line", 1, "--write", "-m", parrot("42"))
    for expected in ("one", CART):
        output("undo", "cart.py")
        assert cart.read_text() == expected
    assert "no write to cart.py" in error("undo", "cart.py")
    assert other.read_bytes() == b"x = 42\r\n"
    output("undo")
    assert other.read_bytes() == b"x = \r\n"


def test_undo_leaves_a_changed_file_alone_and_says_where_the_copy_is(cart):
    read_file(cart).rewrite("ours")
    cart.write_text("theirs")
    message = error("undo")
    assert "has changed" in message and cart.read_text() == "theirs"
    with open(message.rpartition(" ")[2].removesuffix(".")) as copy:
        assert copy.read() == CART


def test_undo_removes_a_file_that_the_write_made(tmp_path):
    new_file(path := tmp_path / "new.py").rewrite("x = 1\n")
    output("undo")
    assert not path.exists()


def test_the_copies_are_private_and_bounded(cart, monkeypatch):
    monkeypatch.setattr(undo, "MOST_BYTES", 250)
    for letter in "abcde":
        read_file(cart).rewrite(letter * 100)
    assert undo.folder().stat().st_mode & 0o777 == 0o700
    assert sorted(copy.read_text()[0] for copy in undo.folder().glob("*.copy")) == ["c", "d"]


def test_nothing_is_written_if_no_copy_can_be_kept(parrot, cart, home):
    (home / "undo").write_text("in the way")
    result = specchat("edit", cart, "Raise.", "--write", "-m", parrot(GOOD + "```"))
    assert result.returncode == 1 and b"no copy" in result.stderr
    assert cart.read_text() == CART


def test_the_next_write_clears_what_a_killed_one_left_and_spares_a_live_one(parrot, cart, tmp_path):
    code = (
        "from pathlib import Path; from specchat.storage.atomic import replacing\n"
        "with replacing(Path('other.txt')): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    write = ("complete", cart, "--write", "--force", "-m", parrot("x = 1"))
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as writer:
        writer.stdout.readline()
        output(*write)
        assert len(list(tmp_path.glob(".*.partial"))) == 1
        writer.send_signal(signal.SIGKILL)
    output(*write)
    assert not list(tmp_path.glob(".*.partial"))


def test_undo_names_the_way_past_a_changed_file_and_says_what_it_did(cart, tmp_path):
    (other := tmp_path / "y.py").write_text("y = 1\n")
    read_file(cart).rewrite("ours")
    read_file(other).rewrite("ours")
    other.write_text("theirs")
    assert f"`specchat undo {cart}`" in error("undo")
    cart.write_text(CART)  # As after a kill that came before the write.
    assert b"already as it was" in specchat("undo", cart).stderr


def test_a_renaming_needs_no_model_and_keeps_the_code_that_follows(tmp_path):
    old = "def get_user_name(u):\r\n    return u.name\r\n\r\n\r\nprint(get_user_name(me))\r\n"
    (path := tmp_path / "t.py").write_bytes(old.encode())
    command = ("edit", path, "Rename get_user_name to name_of.", "-m", "missing.gguf")
    assert as_json(*command)["text"].endswith("print(name_of(me))")
    assert b"no model" in specchat(*command, "--write").stderr
    assert path.read_bytes().decode() == old.replace("get_user_name", "name_of")


@pytest.mark.usefixtures("own_process")
def test_the_model_gets_the_users_own_words(parrot, own_process):
    instruction = "Rename total to amount in comments."
    with load(parrot("Unused.")) as llm:
        prompt = llm.edit("# total\ntotal = 1\n", instruction, name="a.py").request.prompt
        assert instruction in pair_of(llm).tokenizer.decode(prompt)


def test_an_edit_that_changes_nothing_fails(parrot, cart):
    assert "changed nothing" in refusal("edit", cart, "Fix.", "--write", "-m", parrot(CART + "```"))


@pytest.mark.parametrize("mode", [["--write"], []])
def test_a_rewrite_that_drops_lines_reaches_neither_file_nor_pipe_unless_forced(parrot, cart, mode):
    short = GOOD.partition("\n\n\ndef with_tax")[0] + "\n"
    command = ("edit", cart, "Raise the tax.", *mode, "-m", parrot(short + "```"))
    said = refusal(*command)
    assert "drops the definition of with_tax" in said and "\n-def with_tax(items):\n" in said
    assert cart.read_text() == CART and "-def with_tax" in output(*command, "--force")
    assert cart.read_text() == (short if mode else CART)


@pytest.mark.parametrize(
    ("answers", "left"),
    [
        ("nyn", "1 5 3 4"),
        ("?yq", "9 2 3 4"),
        ("ay", "9 5 3"),
        ("an", "1 2 3 4"),
        ("nnyy", "1 2 3"),
    ],
)
def test_at_a_terminal_each_hunk_is_taken_or_left(terminal, parrot, tmp_path, answers, left):
    def code(values):
        first, second, *rest = values.split()
        return f"a = {first}\nf()\nb = {second}\n" + "".join(f"g({n})\n" for n in rest)

    (path := tmp_path / "a.py").write_text(code("1 2 3 4"))
    edit = terminal("edit", path, "Raise them.", "-m", parrot(code("9 5 3") + "```"), columns=200)
    for count, answer in enumerate(answers, 1):
        edit.wait(lambda text, count=count: text.count("[y/N") == count)
        edit.press(answer + "\r")
    assert edit.finish() == 0 and path.read_text() == code(left)
    assert "drops text from line 5" in edit.text


def test_a_file_keeps_its_width_of_indent(parrot, tmp_path):
    (path := tmp_path / "a.js").write_text(
        old := "if (a) {\n    if (b) {\n        n = 1;\n    }\n}\n"
    )
    new = old.replace("1", "2")
    output("edit", path, "Change it.", "--write", "-m", parrot(new.replace("    ", "  ") + "```"))
    assert path.read_text() == new


def test_a_model_that_would_copy_must_still_rename_the_declaration(parrot, tmp_path):
    (path := tmp_path / "a.js").write_text(old := "// é\nfunction total() {}\n")
    output("edit", path, "Rename total to total2.", "--write", "-m", parrot(old + "```"))
    assert path.read_text() == old.replace("total", "total2")
