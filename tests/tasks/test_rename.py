"""The parser renames what scopes prove, and leaves all else to the model."""

import re

import pytest

import specchat
from specchat.tasks.editing.edit import Edit
from specchat.tasks.editing.rename import Renaming

# In each text, «old|new» marks what must change. A lone «» stands for «total|amount».
CASES = [
    ("", 'def «»(u):\n    return u.total, u["total"], subtotal\n\n\nprint(«»(me))\n'),
    ("", '# The total, or `«»`.\n«» = 1\nprint(f"é total {«»:>3}", total=«»)\n'),
    ("", "def f(«»=1):\n    return subprocess.run(total=«»)\nf(«»=2)\n"),
    ("In f, rename", "def f(«»):\n    return «»\ndef g(total):\n    f(«»=total)\n"),
    ("Rename the parameter", "def f(a, «»):\n    a.total = «»\ntotal = 1\n"),
    ("", "from total import «total|total as amount»\nfrom b import total as c\n«»()\n"),
    ("", '__all__ = ["«»"]\nclass «»:\n    def f(self) -> "«»":\n        return "total"\n'),
    ("", '«» = 1\ndef f(a: Literal["total"]):\n    return «»\n'),
    ("", "def f():\n    global «»\n    «» = 1\nprint(«»)\n"),
    ("", "def f():\n    «» = 0\n    def g():\n        nonlocal «»\n        «» += 1\n"),
    ("", "def f(a):\n    return [«» := x for x in a], «»\ndef g():\n    return total\n"),
    ("", "def f():\n    return [«» for «» in total]\n"),
    ("", "try:\n    f()\nexcept E as «»:\n    g(«»)\nmatch a:\n    case [*«»]:\n        pass\n"),
]


def sides(marked):
    marked = marked.replace("«»", "«total|amount»")
    return [re.sub(r"«(.*?)\|(.*?)»", side, marked) for side in (r"\1", r"\2")]


def renamed(files, instruction="Rename total to amount."):
    return Edit.of(files if isinstance(files, dict) else {"a.py": files}, instruction).renamed


@pytest.mark.parametrize(("opening", "marked"), CASES)
def test_a_renaming_is_exact(opening, marked):
    old, new = sides(marked)
    done = renamed(old, f"{opening or 'Rename'} total to amount.")
    assert (done.rewrites[0].new, done.held_back) == (new, [])


@pytest.mark.parametrize("instruction", ["Rename the function to mean.", "Rename it to mean."])
def test_a_word_that_is_no_name_makes_no_short_form(instruction):
    assert not Renaming.of(instruction, ["function average(list) {}"])


def test_a_class_with_private_members_is_left_to_the_model():
    assert not renamed("class total:\n    __a = 1\nprint(total._total__a)\n")


@pytest.mark.parametrize("word", ["f", "b", "n", "r", "_compile_pattern"])
def test_a_name_may_be_a_prefix_an_escape_or_begin_with_the_new_one(word):
    code = '{0} = 1\nprint(f"{{{0}!r}}\\n", b"", r"", {0})\n'
    done = renamed(code.format(word), f"Rename {word} to _compile.")
    assert done.rewrites[0].new == code.format("_compile")


@pytest.mark.parametrize("opening", ["Rename", "Rename the function"])
@pytest.mark.parametrize(
    "caller",
    [
        "from pkg.lib import «»\n«»()\n",
        "from .lib import «» as other\nother()\n",
        "import pkg.lib\npkg.lib.«»(), os.total\n",
        "from . import lib\nlib.«»()\ndef f(lib):\n    return lib.total\n",
        "import lib as own, other\nown.«»(), other.total()\n",
    ],
)
def test_callers_in_the_other_files_are_renamed_too(opening, caller):
    marked = {"pkg/lib.py": "def «»():\n    pass\n", "pkg/b.py": caller}
    done = renamed({n: sides(text)[0] for n, text in marked.items()}, f"{opening} total to amount.")
    assert [each.new for each in done.rewrites] == [sides(text)[1] for text in marked.values()]
    assert not done.held_back


def test_keywords_in_the_other_files_are_renamed_too():
    marked = {
        "lib.py": "def f(«»):\n    return «»\n",
        "b.py": "from lib import f as g\ng(«»=1), h(total=1)\n",
        "c.py": "import b\nb.g(«»=1)\n",
    }
    done = renamed({name: sides(text)[0] for name, text in marked.items()})
    assert [each.new for each in done.rewrites] == [sides(text)[1] for text in marked.values()]


@pytest.mark.parametrize(
    "files",
    [
        "class A:\n    def __init__(self, p):\n        self.total = p.total\n",
        "class A:\n    def __init__(self, total):\n        self.total = total\n",
        "class A(Thread):\n    def total(self):\n        pass\n",
        "class A(B):\n    def run(self, total):\n        pass\n",
        "total = 1\nclass A:\n    total = total\n",
        "@route\ndef f(total):\n    pass\n",
        "def f(total):\n    pass\npartial(f, total=1)\n",
        "def f(total):\n    pass\nf(**options)\n",
        "def f(total, **more):\n    pass\nf(1, amount=2)\n",
        'def f():\n    total = 1\n    return "{total}".format(**locals())\n',
        'total = 1\nprint(globals()["to" + "tal"])\n',
        'total = 1\nprint(f"{total=}")\n',
        "import total.part\ntotal.part.f()\n",
        "total = 1\nfrom fast import *\n",
        "print(total)\n",
        "total = (\n",
        {"a.py": "total = 1\n", "b.py": 'import a\ngetattr(a, "total")\n'},
        {"a.py": "total = 1\n", "b.py": "from a import *\nprint(total)\n"},
        {"a.py": "total = 1\n", "README.md": "Set `total`.\n"},
        {"a.jsx": "const total = 1;\nconst a = <total />;\n"},
        {"A.java": "class A { int total; }\n"},
    ],
)
def test_what_scopes_cannot_prove_goes_to_the_model(files):
    assert renamed(files) is None


@pytest.mark.parametrize(
    ("code", "instruction", "reason"),
    [
        ("def f(a, b):\n    return a - b\n", "Rename a to b.", "what b refers to at line 1"),
        ("def add(a):\n    pass\ndef g():\n    sum([])\n", "Rename add to sum.", "line 4"),
        ("a = 1\ndef f(b):\n    return a\n", "Rename a to b.", "what a refers to at line 3"),
        ("n0 = 0\ndef bump():\n    global n0\n    n0 += 1\n", "In bump, rename n0 to n.", "n0"),
        ("a = 1\n", "Rename a to class.", "is not valid Python"),
    ],
)
def test_a_renaming_that_changes_the_meaning_is_held_back(code, instruction, reason):
    assert reason in renamed(code, instruction).held_back[0]


@pytest.mark.parametrize(
    "instruction",
    [
        "Rename total to amount in comments.",
        "Rename total to amount and add a docstring.",
        "Rename the function to average.",
        "Rename the field total to amount.",
        "Rename price to cost.",
    ],
)
def test_any_other_instruction_is_the_models(instruction):
    assert renamed('# total\ntotal = a["price"]\n', instruction) is None


def test_a_model_that_renames_can_change_nothing_but_that_word(tiny):
    code = "class A {\n  int out;\n  void f() { System.out.print(out + outer); }\n}"
    with specchat.load(tiny(), draft="lookup") as llm:
        texts = {
            llm.edit(code, "Rename out to text.", name="A.java", temp=2, seed=seed).new_text
            for seed in range(4)
        }
    assert len(texts) > 1
    assert {re.sub(r"\b(out|text)(( as|:) (out|text))?\b", "out", t) for t in texts} == {code}
