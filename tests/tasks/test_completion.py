import difflib
import random
import textwrap
from pathlib import Path

import pytest

import specchat
from specchat.errors import UserError
from specchat.runtime.pair import Pair
from specchat.settings.options import LoadSettings, Settings
from specchat.tasks.completion import complete, cursor_offset
from specchat.tasks.syntax.blocks import BlockEnd
from tests.support.pairs import engine_of
from tests.support.simulation import run


@pytest.fixture(scope="module")
def pair():
    with Pair(LoadSettings("smollm2-small", ctx_size=512)) as pair:
        yield pair


def completed(pair, prefix, suffix=""):
    return run(
        engine_of(pair), complete(pair, Settings(max_tokens=60), prefix, suffix).request
    ).text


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
    first, second = (complete(pair, Settings(), text + more) for more in ("x = ", "x = 1 + "))
    assert "too long" in first.notices[0] and len(first.request.prompt) < 512
    assert first.request.prompt[:200] == second.request.prompt[:200]
    assert "value_899" in pair.tokenizer.decode(first.request.prompt)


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
