import difflib
import random
import textwrap
from pathlib import Path

import pytest

import specchat
from specchat.errors import UserError
from specchat.loading.pair import Pair
from specchat.settings.options import LoadSettings, Settings
from specchat.tasks.syntax.blocks import BlockEnd, LoopEnd, StatementEnd
from specchat.tasks.syntax.excerpts import above
from specchat.tasks.syntax.indents import cursor_offset, indent_unit, next_margin
from specchat.tasks.syntax.parsing import syntax_error
from tests.support.pairs import completing, engine_of
from tests.support.simulation import run


@pytest.fixture(scope="module")
def pair():
    with Pair(LoadSettings("smollm2-small", ctx_size=512)) as pair:
        yield pair


def completed(pair, prefix, suffix=""):
    return run(engine_of(pair), completing(pair, Settings(max_tokens=60), prefix, suffix)).text


@pytest.mark.real_models
def test_a_word_that_was_cut_is_continued(pair):
    assert completed(pair, "import pandas as pd\nimport nump").startswith("y as np")


@pytest.mark.parametrize("typed", ["", "  ", "    "])
@pytest.mark.real_models
def test_a_chat_model_writes_code_to_the_end_of_the_block_with_its_indent_once(pair, typed):
    text = typed + completed(pair, f'def add(a, b):\n    """Return the sum."""\n{typed}')
    assert text == "    return a + b\n"


@pytest.mark.real_models
def test_a_long_file_is_windowed_and_typing_on_keeps_the_window(pair):
    text = "".join(f"value_{n} = {n}\n" for n in range(900))
    first, second = (completing(pair, Settings(), text + more) for more in ("x = ", "x = 1 + "))
    assert "too long" in first.notices[0] and len(first.prompt) < 512
    assert first.prompt[:200] == second.prompt[:200]
    assert "value_899" in pair.tokenizer.decode(first.prompt)


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("prefix", "suffix", "written", "shown"),
    [
        (
            "def f():\n",
            "",
            "    a = 1\n\n    return a\n\ndef g():\n",
            "    a = 1\n\n    return a\n",
        ),
        ("class A:\n  def f(s):\n", "", "    pass\n  def g(s):\n", "    pass\n"),
        ("fn f() {\n", "", "    1\n}\nfn g() {\n", "    1\n}\n"),
        ("import os\n", "", "import re\n\nprint(1)\n", "import re\n"),
        ("def f():\n", "", "    pass\n```\nThis code", "    pass\n"),
        ("def f():\n", "\n    return a\n", "    a = 1\n    return a\n", "    a = 1"),
        ("print(", ")\n", "len(x))\nmore", "len(x)"),
        ("print(", ")\n", "len(x)\n", "len(x)"),
        ("print(", ", x)\n", "max(a, x)\n", "max(a, x)"),
        ("os.path.join(", ', "out.txt")\n', "*paths)\n", "*paths"),
        ('print("', '", end="")\n', 'a (b")\n', "a (b"),
        ("f(g(", "),\n  2)\n", "[1]))\n", "[1]"),
        ("if ", ":\n", "ready:  # Go.\n", "ready"),
        ("x = {\n  ", "}\n", "1: {}\n  }\n", "1: {}\n  "),
        ("def f():\n", "", '    """A\nb\n"""\n    c()\nd = 1\n', '    """A\nb\n"""\n    c()\n'),
    ],
)
def test_a_completion_ends_with_its_block_and_never_repeats_the_suffix(
    prefix, suffix, written, shown, size
):
    assert fed(BlockEnd(prefix, suffix), written, size) == (shown, True)


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("code", "written", "shown"),
    [
        ("for item in ▮\n    n += item\nprint(n)\n", "items:\n    n += 1\nprint(2)\n", "items:"),
        ('{\n  "version": ▮\n  "main": 1\n}\n', '"1.0",\n  "license": 2,\n', '"1.0",'),
        ("def f():\n    ▮\n    return a\n", "a = 1\n    b = 2\n", "a = 1"),
        (
            "def f():\n▮\n    return a\n",
            "    # Why.\n    a = 1\n    b = 2\n",
            "    # Why.\n    a = 1",
        ),
        ("def f():\n    ▮return a\n", "a = 1\n    b = 22\n", "a = 1\n    "),
        ("a = 1▮\nprint(a)\n", "\nb = 2\nc = 33\n", "\nb = 2"),
        ("# A no▮\na = 1\n", "te.\nb = 2\n", "te."),
        ("▮\nb()\n", "if a:\n    c()\n    d()\ne = 11\n", "if a:\n    c()\n    d()"),
        ("{\n  ▮\n  b();\n}\n", "if (a) {\n    c();\n  }\n  d = 1;\n", "if (a) {\n    c();\n  }"),
        ("{\n  ▮\n  {\n    b();\n", "if (a)\n    c();\n", "if (a)"),
        ("x = f(▮\ny = 2\n", "\n    1,\n    2,\n)\nz = 333\n", "\n    1,\n    2,\n)"),
        ("def f():\n    '''A.'''\n    ▮\n\ng = 1\n", "a = 1\n    b()\nhh = 2\n", "a = 1\n    b()"),
        ("def f():▮\n\ng = 1\n", "\n    a = 1\n    b()\nhh = 2\n", "\n    a = 1\n    b()"),
        ("def f():\n  if a:\n    ▮\n  return 1\n", "b()\n    return 1\n", "b()"),
        ("fn f() {\n    ▮\n}\n", "a();\n    b();\n}\n", "a();\n    b();"),
        ("fn f() {▮\nfn g() {}\n", "\n    a();\n}\n", "\n    a();\n}"),
    ],
)
def test_above_code_it_is_a_statement_or_an_empty_blocks_body(code, written, shown, size):
    assert fed(StatementEnd(*code.split("▮")), written, size) == (shown, True)


@pytest.mark.parametrize("unit", ["*", "x = 1\n", "# The same long remark, which is said again.\n"])
def test_a_loop_is_stopped_and_real_code_is_not(unit):
    found, over = fed(LoopEnd(), "a = 1\n" + unit * 200, 4)
    assert over and len(found) < 160
    assert not fed(LoopEnd(), Path(textwrap.__file__).read_text()[:3000], 50)[1]


def test_the_window_keeps_the_imports_and_the_heads_over_the_cursor():
    head = "class A:\n    def f(\n        self,\n    ) -> int:\n        if self:\n"
    imports = "import os\nfrom a import (\n    b,\n)\n"
    other = "".join(f"def g{n}():\n    import re\n" for n in range(50))
    body = "".join(f"            x{n} = {n}\n" for n in range(200))
    seen, start = above(text := f"{imports}{other}{head}{body}            y = ", 100)
    assert seen == f"{imports}\n{head}{text[start:]}" and 200 <= len(text) - start < 350


def test_the_window_does_not_begin_inside_a_docstring():
    text = "a = 1\n" * 50 + 'def f():\n    """' + "Words.\n" * 50 + '"""\n    x = '
    assert above(text, 100)[0].startswith('def f():\n    """Words.')


@pytest.mark.parametrize(
    ("name", "code", "text", "is_old"),
    [
        ("a.py", "for a in ▮\n    b()\n", "c:", None),
        ("a.py", "for a in ▮\n    b()\n", "c", False),
        ("a.py", "▮\n\n    b()\n", "c = 1", False),
        ("a.py", "1 +\n\na = 1\n▮\nb()\n", "c = 1", True),
        ("a.py", "▮\nb()\n\n1 +\n", "c = 1\nd = 2", True),
        ("a.js", "function f() {\n  ▮\n    a();\n    b();\n  }\n}\n", "c();", False),
        ("a.json", '{\n"a": ▮\n"b": 1}', "1", False),
    ],
)
def test_an_error_of_the_completions_is_told_from_one_that_was_there(name, code, text, is_old):
    before, after = code.split("▮")
    error = syntax_error(name, before, text, after)
    assert (error and error[1]) is is_old


@pytest.mark.parametrize(
    ("name", "text", "unit"),
    [
        ("Makefile", "A = 1 \\\n  2\n", "\t"),
        ("a.go", "", "\t"),
        ("a.py", "", "    "),
        ("a.py", "if a:\n\tb\n", "\t"),
        ("a.c", "/*\n * A\n */\nint f() {\n  if (a)\n    b(1,\n         2);\n}\n", "  "),
    ],
)
def test_the_indent_is_the_files_own_or_its_languages(name, text, unit):
    assert indent_unit(name, text) == unit


def test_a_line_after_a_head_is_deeper():
    lines = {"  if a:": "  >", "  a()": "  ", "f() {": ">", "# Note:": "", "all: b": ""}
    assert {line: next_margin("a.py", line, ">") for line in lines} == lines
    assert [next_margin("Makefile", line, ">") for line in ("all: b", "A := b")] == [">", ""]


def fed(rule, written, size):
    found = ""
    for start in range(0, len(written), size):
        more, over = rule.feed(written[start : start + size])
        found += more
        if over:
            break
    return found, over


@pytest.mark.parametrize(
    "path",
    [
        Path(textwrap.__file__),
        Path(difflib.__file__),
        *sorted(Path(specchat.__file__).parent.glob("backends/kernels/src/*.cpp"))[:2],
    ],
    ids=lambda path: path.name,
)
def test_a_model_that_fills_a_gap_and_runs_on_gives_back_the_line(path):
    luck, text = random.Random(0), path.read_text()
    for _ in range(300):
        end = luck.choice([at for at in luck.sample(range(len(text)), 50) if text[at].strip()])
        start = luck.randint(text.rfind("\n", 0, end) + 1, end)
        rule = BlockEnd(text[:start], text[end:], name=path.name)
        assert fed(rule, text[start:], luck.choice([1, 3, 50]))[0] == text[start:end]


def test_lines_and_columns_count_from_one():
    places = [(None, None), (1, None), (2, 1), (2, 3), (3, None)]
    assert [cursor_offset("ab\ncd\n", *place) for place in places] == [6, 2, 3, 5, 6]
    for place in [(0, None), (4, None), (1, 4), (None, 1)]:
        with pytest.raises(UserError):
            cursor_offset("ab\ncd\n", *place)
