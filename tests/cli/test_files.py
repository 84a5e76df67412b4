"""`complete` and `edit`."""

import subprocess

import pytest

from tests.support.command import as_json, output, specchat

ORIGINAL = "# café\ndef f():\n    return 1\n"
REWRITE = "# café\ndef f():\n    return 2\n```\nI changed it."


def test_complete_prints_only_the_completion(real_models, tmp_path):
    code = 'def add(a, b):\n    """Return the sum."""\n    ret'
    (tmp_path / "a.py").write_text(code)
    assert output("complete", "a.py", "-m", "smollm2-small") == "urn a + b\n"
    assert output("complete", "-m", "smollm2-small", stdin=code) == "urn a + b\n"


@pytest.mark.parametrize("written", ["len(x)", "len(x)\n", "len(x))\nend\n"])
def test_complete_fills_in_and_writes_the_file_as_it_was_saved(parrot, tmp_path, written):
    (path := tmp_path / "a.py").write_bytes("# é\r\nprint()\r\nend\r\n".encode("utf-16"))
    model = parrot(written, infill=True)
    assert output("complete", path, "-m", model, "--line", 2, "--column", 7, "--write") == "len(x)"
    assert path.read_bytes() == "# é\r\nprint(len(x))\r\nend\r\n".encode("utf-16")


def test_context_files_join_the_prompt(parrot, tmp_path):
    for name in ("a.py", "b.py", "c.py"):
        (tmp_path / name).write_text("x" * 100)
    reply = as_json("complete", "a.py", "--context", "b.py", "c.py", "-m", parrot("hello"))
    assert 300 < reply["prompt_tokens"] < 420


@pytest.mark.parametrize("name", ["a.py", "sub dir/é.py"])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("cp1252", "\r\n")])
def test_git_applies_a_piped_patch(parrot, tmp_path, name, encoding, newline):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    before = ORIGINAL.replace("\n", newline).encode(encoding).rstrip()
    path.write_bytes(before)
    patch = specchat("edit", name, "Return 2.", "-m", parrot(REWRITE)).stdout
    assert path.read_bytes() == before
    subprocess.run(["git", "apply"], input=patch, check=True, capture_output=True)
    assert path.read_bytes() == before.replace(b"1", b"2")


def test_edit_rewrites_only_the_named_lines_at_their_indent(parrot, tmp_path):
    (path := tmp_path / "a.py").write_text(ORIGINAL + "# end\n")
    output("edit", path, "Two.", "--lines", "3:3", "--write", "-m", parrot("a = 2\nreturn a\n```"))
    assert path.read_text() == "# café\ndef f():\n    a = 2\n    return a\n# end\n"


def test_a_real_edit_is_drafted_from_the_original(real_models, tmp_path):
    code = "def mean(values):\n    total = sum(values)\n    count = len(values)\n"
    (tmp_path / "a.py").write_text(code + "    return total / count\n")
    options = ("-m", "smollm2-small", "--draft", "lookup", "--draft-length", 4)
    reply = as_json("edit", "a.py", "Rename the function to average.", *options)
    assert "def average(values):" in reply["text"]
    assert sum(round_["accepted"] for round_ in reply["rounds"]) > len(reply["tokens"]) / 3
