"""An edit of several files is one patch, one write and one `undo`."""

import hashlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import specchat as package
from specchat.storage import undo
from specchat.storage.files import new_file, read_file, rewrite_all
from tests.support.command import as_json, error, output, specchat

OLD = {"a.py": "def f():\n    pass\n", "b.py": "from a import f\n\nf()\n"}
NEW = {"a.py": "def g():\n    pass\n", "b.py": "from a import g\n\ng()\n"}
RENAME = ("edit", *OLD, "Rename f to g.")


def on_disk():
    return {path.name: path.read_text() for path in Path().glob("*.py")}


@pytest.fixture(autouse=True)
def files(home):
    for name, text in OLD.items():
        Path(name).write_text(text)


def test_they_make_one_patch():
    subprocess.run(["git", "apply"], input=output(*RENAME).encode(), check=True)
    assert on_disk() == NEW


@pytest.mark.parametrize("named", [[], ["b.py"]])
def test_one_undo_takes_them_all_back(named):
    reply = as_json(*RENAME, "--write")
    assert on_disk() == NEW == {file["path"]: file["text"] for file in reply["files"]}
    output("undo", *named)
    assert on_disk() == OLD and "no write" in error("undo")


def test_undo_takes_back_none_if_one_has_changed():
    output(*RENAME, "--write")
    Path("b.py").write_text("theirs")
    assert "b.py has changed" in error("undo") and on_disk() == NEW | {"b.py": "theirs"}


def test_the_model_rewrites_each_and_writes_a_new_one(parrot):
    Path("c.py").write_text("x = 1\n")
    command = ("edit", "c.py", "new/d.py", "Two.", "-m", parrot("x = 2\n```"))
    subprocess.run(["git", "apply"], input=output(*command).encode(), check=True)
    assert Path("c.py").read_text() == Path("new/d.py").read_text() == "x = 2\n"
    assert b"no e.py yet" in specchat("edit", "e.py", *command[3:], "--write").stderr
    assert Path("e.py").read_text() == "x = 2\n"
    output("undo")
    assert not Path("e.py").exists()


def test_a_program_edits_a_list_of_files(parrot):
    Path("c.py").write_text("x = 1\n")
    with package.load(parrot("x = 2\n```")) as llm:
        edit = llm.edit([Path("c.py"), Path("d.py"), Path("./c.py")], "Two.")
        assert edit.text == edit.again(draft="none").text == "x = 2\n\nx = 2"
    edit.write()
    assert on_disk() == OLD | edit.new_texts == OLD | {"c.py": "x = 2\n", "d.py": "x = 2\n"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["a.py"], "Name a file and an instruction"),
        (["a.py", "add", "a", "docstring"], "in quotes"),
        (["a.py", "b.py", "Fix.", "--lines", "1"], "--lines is for one file"),
        (["a.py", "Fix.", "--context", "b.py", "absent.py"], "no file absent.py"),
    ],
)
def test_wrong_words_are_named(words, cause):
    assert cause in error("edit", *words)


@pytest.mark.parametrize("fault", ["changed", "cannot be made"])
def test_if_one_cannot_be_written_none_is(fault):
    last = read_file(Path("b.py")) if fault == "changed" else new_file(Path("b.py/c.py"))
    Path("b.py").write_text("theirs")
    with pytest.raises(package.UserError):
        rewrite_all(
            [(read_file(Path("a.py")), "one"), (new_file(Path("n.py")), "two"), (last, "3")]
        )
    assert on_disk() == OLD | {"b.py": "theirs"} and not [*undo.folder().glob("[0-9]*")]


def test_a_kill_between_two_writes_leaves_what_one_undo_restores():
    code = (
        "import os; from specchat.storage import undo; from specchat.cli.app import main\n"
        "write = undo.overwrite\n"
        "undo.overwrite = lambda *a, **k: (write(*a, **k), os.kill(os.getpid(), 9))\n"
        "main()"
    )
    killed = subprocess.run([sys.executable, "-c", code, *RENAME, "--write"], capture_output=True)
    assert killed.returncode == -signal.SIGKILL and on_disk() == OLD | {"a.py": NEW["a.py"]}
    output("undo")
    assert on_disk() == OLD


def test_a_record_of_version_1_still_undoes():
    digests = (hashlib.sha256(text).hexdigest() for text in (b"earlier", OLD["a.py"].encode()))
    record = {"version": 1, "path": os.path.realpath("a.py"), "created": False}
    record |= zip(("before", "after"), digests, strict=True)
    undo.folder().mkdir()
    (undo.folder() / "01798300000000000000.json").write_text(json.dumps(record))
    (undo.folder() / "01798300000000000000.copy").write_text("earlier")
    output(*RENAME, "--write")
    output("undo")
    output("undo")
    assert on_disk() == OLD | {"a.py": "earlier"} and not [*undo.folder().glob("[0-9]*")]
