"""Completions above other code, through the command and the API."""

from pathlib import Path

import pytest

import specchat as package
from tests.support.command import output, specchat
from tests.support.pairs import pair_of, request_of

LOOP = "def total(items):\n    n = 0\n    for item in \n        n += item\n    return n\n"
LONG = "import os\n\n\nclass A:\n" + "".join(
    f"    def f{n}(self):\n        return {n}\n" for n in range(1000)
)


def test_a_write_that_would_not_parse_needs_force(parrot):
    (path := Path("a.py")).write_text(LOOP)
    command = "complete", "a.py:3", "--write", "-m", parrot(" = = oops\n"), "--max-tokens", 12
    refused = specchat(*command)
    assert refused.returncode == 1 and b"not valid Python" in refused.stderr
    assert b"--force" in refused.stderr and path.read_text() == LOOP
    forced = specchat(*command, "--force")
    assert forced.returncode == 0 and b"not valid Python" in forced.stderr
    assert "oops" in path.read_text()


def test_an_error_elsewhere_is_named_and_stops_no_write(parrot):
    (path := Path("a.py")).write_text("1 +\n\n\ny = 1\nx = \nz = 3\n")
    result = specchat("complete", "a.py:5", "--write", "-m", parrot(" 42\nmore = 1\n"))
    assert result.returncode == 0 and b"line 1" in result.stderr and "x = 42\nz" in path.read_text()


def test_with_nothing_to_write_it_says_so_and_leaves_no_record(parrot):
    Path("a.py").write_text("x = 1\ny = 2\n")
    result = specchat("complete", "a.py:1", "--write", "--force", "-m", parrot("\ny = 2\n"))
    assert result.returncode == 1 and b"nothing to add" in result.stderr
    assert specchat("undo").returncode == 1
    with package.load(parrot("\ny = 2\n")) as llm, pytest.raises(package.UserError, match="noth"):
        llm.complete(Path("a.py"), line=1).write()


def test_a_flag_asks_for_the_rest_of_the_definition(parrot):
    Path("a.py").write_text("def f():\n    a = \n    return a\n")
    command = "complete", "a.py:2", "-m", parrot(" 1\n    b = 22\n\ndef g():\n")
    assert output(*command).strip() == "1"
    assert output(*command, "--extent", "definition").strip() == "1\n    b = 22"


def test_a_large_file_is_seen_through_a_window_and_lookup_has_the_rest(tiny, own_process):
    with package.load(tiny(context=8192), draft="lookup") as llm:
        request = request_of(llm.complete(LONG, line=1900, name="big.py"))
        seen, rest = map(pair_of(llm).tokenizer.decode, (request.prompt, request.sources))
        assert len(seen) < 4500 and "f10(" not in seen and "f10(" in rest and "f999(" in rest
        assert all(part in seen for part in ("big.py", "import os", "class A:", "f950("))
        assert len(llm.complete(LONG, line=1900, window=1500).request.prompt) > len(seen)


def test_after_a_keystroke_at_most_the_current_line_is_read_again(tiny):
    cut = LONG.index("        return 900")
    before, after, typed = LONG[:cut], "\n" + LONG[cut:], "        x = f(1)\n        y = 2"
    with package.load(tiny(context=8192), draft="none", max_tokens=4) as llm:
        for end in range(len(typed) + 1):
            stream = llm.complete(before + typed[:end], suffix=after, name="big.txt")
            next(stream.events())
            read = len(stream.request.prompt) - stream.tally.cached
            stream.result()
            assert not end or read <= len(typed[: end - 1].rpartition("\n")[2]) + 2


@pytest.mark.usefixtures("real_models")
def test_a_real_model_fills_a_head_and_a_value():
    with package.load("smollm2-small") as llm:
        assert llm.complete(LOOP, line=3, name="a.py").text == "items:"
        json = '{\n  "name": "app",\n  "version": \n  "main": "a.js"\n}\n'
        value = llm.complete(json, line=3, name="package.json")
        assert value.text.endswith('",') and "\n" not in value.text and not value.syntax_broken


@pytest.mark.usefixtures("real_models")
def test_a_first_try_that_does_not_fit_gives_way_and_drafting_changes_nothing():
    code = 'def f(path):\n    print(path)\n    \n        print("It is missing.")\n    return 0\n'
    with package.load("smollm2-small") as llm:
        stream = llm.complete(code, line=3, name="a.py")
        assert stream.text.endswith(":") and not stream.syntax_broken
        assert stream.tally.reading.first_try != stream.text
        assert stream.tally.cached == 0
        assert stream.again(draft="none").text == stream.text


def test_the_prompt_names_the_file_and_its_language_and_puts_no_fence_round_prose(
    tiny, own_process
):
    with package.load(tiny(), draft="none") as llm:
        go, prose = (
            pair_of(llm).tokenizer.decode(
                llm.complete("import ", suffix="\nb", name=name).request.prompt
            )
            for name in ("x.go", "x.md")
        )
    assert "`x.go`" in go and go.index("\nb\n") < go.index("```go\nimport")
    assert "`x.md`" in prose and "```" not in prose
