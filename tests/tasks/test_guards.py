"""A rewrite is written whole or not at all, and the guards go by its structure alone."""

import random

import pytest

import specchat
from specchat.tasks.editing.edit import Edit

LOAD = """\
import json


def load(path):
    file = open(path)
    data = json.load(file)
    file.close()
    return data


def total(items):
    amounts = []
    for item in items:
        amounts.append(item.amount)
    return sum(amounts)


print(total(load("a")))
"""
COMPREHENSION = (
    "amounts = []\n    for item in items:\n        amounts.append(item.amount)",
    "amounts = [item.amount for item in items]",
)
WITH = (
    "file = open(path)\n    data = json.load(file)\n    file.close()",
    "with open(path) as file:\n        data = json.load(file)",
)


def proposal(old, instruction, *replacements, name="a.py", lines=None):
    """Of a model that makes these replacements in each part that it is given."""
    edit = Edit.of(old if isinstance(old, dict) else {name: old}, instruction, lines)
    while part := edit.next_part:
        body = "\n".join(part.indented(part.body))
        for before, after in replacements:
            body = body.replace(before, after) if body or not before else body
        rows = (row.removeprefix(part.margin) for row in body.strip("\n").split("\n"))
        edit = edit.with_reply("\n".join(rows))
    return edit.proposal


@pytest.mark.parametrize(
    ("instruction", "change"),
    [
        ("Use a with statement in load.", WITH),
        ("Use a list comprehension in total.", COMPREHENSION),
        ("Use a list comprehension.", COMPREHENSION),
        ("Nimm in total eine List Comprehension.", COMPREHENSION),
        ("删除load里关闭文件的那一行。", ("    file.close()\n", "")),
        ("Dokumentiere alles.", ("):\n", '):\n    """Tut etwas."""\n')),
        (
            "Catch errors.",
            ('print(total(load("a")))', 'try:\n  print(total(load("a")))\nexcept OSError:\n  pass'),
        ),
        (
            "Use logging.",
            ('print(total(load("a")))', 'import logging\nlogging.info(total(load("a")))'),
        ),
        ("Wrap it.", ('print(total(load("a")))', 'print(\n    total(load("a"))\n)')),
    ],
)
def test_a_right_rewrite_is_taken_whole_in_any_language(instruction, change):
    done = proposal(LOAD, instruction, change)
    assert (done.rewrites[0].new, done.held_back) == (LOAD.replace(*change), [])


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.js", "run(a);", "try {\n  run(a);\n} catch (error) {\n  show(error);\n}"),
        ("a.js", "let a = 1;\nshow(a);", "const { a } = b;\nshow(a);"),
        ("a.md", "It occurrs often.", "It occurs often."),
        ("a.md", "The cat sleeps on the stove.", "猫在炉子上睡觉。"),
        ("a.md", "One two three\nfour five.", "One and two\nthree four five."),
        ("a.py", "x = 10", "x = 1"),
        ("a.py", "def f():\n  a()\ndef g():\n  b()", "def g():\n  b()\ndef f():\n  a()"),
        ("a.py", "from m import *\nf()", "from m import *\nf()\ng()"),
        (
            "A.java",
            "class A { int out; void f() { System.out.print(out); } }",
            "class A { int text; void f() { System.out.print(text); } }",
        ),
        (
            "a.py",
            "class A:\n def f(self, p):\n  self.name = p.name",
            "class A:\n def f(self, p):\n  self.title = p.name",
        ),
    ],
)
def test_other_right_rewrites_pass(name, old, new):
    assert proposal(old, "Make it 1.", (old, new), name=name).held_back == []


@pytest.mark.parametrize(
    ("instruction", "change", "reason"),
    [
        (
            "Add a docstring to total.",
            (LOAD[LOAD.index("def total") : LOAD.index("\n\n\nprint")], '"""Sums."""'),
            "drops the definition of total",
        ),
        (
            "Add a docstring to total.",
            (COMPREHENSION[0] + "\n    return sum(amounts)", '"""Sums."""'),
            "remark in the place of lines 12 to 15",
        ),
        (
            "Check the path in load.",
            (WITH[0], "check(path)\n    # ... rest unchanged"),
            "remark in the place of",
        ),
        (
            "Check the path in load.",
            (WITH[0] + "\n    return data", "..."),
            "remark in the place of",
        ),
        ("Tidy it.", ('\n\n\nprint(total(load("a")))', ""), "drops text from line 18"),
        ("Tidy it.", ("    file.close()\n", ""), "drops text from line 7"),
        ("Tidy load.", ("    file = open(path)\n", ""), "leaves file with no definition"),
        ("Round in total.", ("sum(amounts)", "math.fsum(amounts)"), "leaves math with no"),
        ("Tidy it.", ("def load", "def read"), "leaves load with no definition"),
        (
            "Tidy total.",
            ("def total", "def load(path):\n    pass\ndef total"),
            "defines load again",
        ),
        ("Tidy total.", ("(items):", "(items)"), "is not valid Python"),
    ],
)
def test_a_guard_says_why(instruction, change, reason):
    assert reason in " ".join(proposal(LOAD, instruction, change).held_back)


@pytest.mark.parametrize(
    ("name", "old", "change"),
    [
        ("a.js", "let total = 0;\ntotal = 2;\nshow(total);", ("let total", "let sum")),
        ("a.js", "class A {\n  total() {}\n  b() { this.total(); }\n}", ("  total()", "  sum()")),
        (
            "a.go",
            "package p\nfunc f() int {\n\ttotal := 1\n\treturn total\n}",
            ("total :=", "sum :="),
        ),
        ("a.c", "#define total 1\nint f() { return total; }", ("define total", "define sum")),
        ("a.rs", "fn f() {\n    let total = 1;\n    g(total);\n}", ("let total", "let sum")),
        (
            "A.java",
            "class A {\n  int total;\n  int f() { return total; }\n}",
            ("int total", "int sum"),
        ),
        (
            "a.py",
            "class A:\n def f(self):\n  self.total = 1\n  return self.total",
            ("total =", "sum ="),
        ),
    ],
)
def test_half_of_a_renaming_is_held_back(name, old, change):
    done = proposal(old, "Rename total to sum.", change, name=name)
    assert "leaves total with no definition" in done.held_back[0]


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "def old():\n    pass", "b.py": "from a import old\nold()"},
        {"a.py": "def old():\n    pass", "b.py": "import a\na.old()"},
        {"a.js": "export function old() {}", "b.js": 'import { old } from "./a";\nold();'},
        {"a.js": "function old() {}", "b.js": 'const { old } = require("./a");\nold();'},
    ],
)
def test_a_use_in_another_file_needs_its_definition_too(files):
    half = proposal(
        files, "Call old fresh.", ("def old", "def fresh"), ("function old", "function fresh")
    )
    assert "leaves old with no definition" in half.held_back[0] and "b." in half.held_back[0]
    assert proposal(files, "Call old fresh.", ("old", "fresh")).held_back == []


def test_code_that_moves_to_a_new_file_is_not_lost():
    helper = "def clean(text):\n    return text.strip()"
    files = {"a.py": f"{helper}\n\n\nprint(clean(' a'))\n", "b.py": ""}
    done = proposal(files, "Move clean to b.py.", (helper, "from b import clean"))
    assert "drops the definition of clean" in done.held_back[0]
    edit = (
        Edit.of(files, "Move clean to b.py.").with_reply(helper).with_reply("from b import clean")
    )
    while edit.next_part:
        edit = edit.with_reply(edit.next_part.body)
    assert edit.proposal.held_back == [] and edit.proposal.rewrites[1].new == helper + "\n"


def test_a_keyword_is_no_name():
    code = "class A { int fallback = 1; int f() { return fallback; } }"
    done = proposal(code, "Rename fallback to default.", ("fallback", "default"), name="A.java")
    assert "uses default as a name in A.java, where it is a keyword" in done.held_back[0]


def test_a_deletion_passes_inside_lines_and_asks_where_they_are_the_whole_file():
    change = "    file.close()\n", ""
    assert not proposal(LOAD, "Leave it open.", change, lines="5:8").held_back
    assert proposal(LOAD, "Leave it open.", change, lines=":").held_back


def test_callers_are_asked_for_once_the_parameters_have_changed():
    far = LOAD.replace("\nprint(", "\n" * 9 + "print(")
    changes = ("(items)", "(items, start)"), ('("a"))', '("a"), 0)')
    assert '("a"), 0)' in proposal(far, "Give total a start.", *changes).rewrites[0].new
    hinted = proposal(far, "Give total hints.", ("(items)", "(items: list)"), changes[1])
    assert hinted.rewrites[0].new == far.replace("(items)", "(items: list)")


def test_a_string_that_the_model_joins_is_never_repaired():
    old = 'def rows(db):\n    return db.run(\n        """\n        SELECT 1\n        """\n    )'
    new = 'def rows(db):\n    """All rows."""\n    return db.run("""SELECT 1""")'
    done = proposal(old, "Add a docstring to rows.", (old, new))
    assert done.rewrites[0].new == new


FILES = {
    "a.py": '''\
import os

LIMIT = 3


@cache
def rows(db, name):
    """Rows by name."""
    # The query.
    found = db.run(
        """
        SELECT *
        """,
        name + os.sep,
    )
    if not found:
        return []
    return found[:LIMIT]


print(rows(db, "a"))
print(rows(db, "b"))''',
    "a.js": """\
const LIMIT = 3;
let seen = 0
// Counts them.
function count(items) {
  for (const item of items) {
    seen += item.size * 2
    log(item)
  }
  return Math.min(seen, LIMIT);
}

count([])
show(seen)""",
    "a.md": "# Limits\n\nThe LIMIT is 3\nand no more than that.\n\n- One item\n- Another item",
    "a.sh": "LIMIT=3\n# Copies.\ncp -r one two\nrm -f one/a one/b\n\necho done\nexit 0",
}
REQUESTS = {
    "Raise LIMIT to 5.": lambda row, name: row.replace("3", "5"),
    "Improve the code.": lambda row, name: row.replace("3", "5"),
    "Add a comment above LIMIT.": lambda row, name: (
        f"{'//' if '.js' in name else '#'} Most.\n{row}"
    ),
    "把LIMIT改成5。": lambda row, name: row.replace("3", "5"),
}


def careless(name, instruction, rng):
    """A reply that does as it is asked and spoils other lines, and the right reply."""
    rows = FILES[name].split("\n")
    asked = next(n for n, row in enumerate(rows) if row.rstrip(";").endswith("3"))
    rows[asked] = REQUESTS[instruction](rows[asked], name)
    right = "\n".join(row for row in rows if row is not None)
    for _ in range(rng.randint(1, 4)):
        at, fault = rng.randrange(len(rows)), rng.choice(["drop", "join", "cut", "end"])
        if fault == "end":
            del rows[max(at, asked) + 1 :]
        elif at == asked or not rows[at]:
            continue
        elif fault == "drop":
            rows[at] = None
        elif fault == "cut":
            rows[at] = rows[at][: rng.randrange(len(rows[at]))]
        elif at + 1 != asked and rows[at + 1 :] and rows[at + 1]:
            rows[at], rows[at + 1] = f"{rows[at]} {rows[at + 1].strip()}", None
    return "\n".join(row for row in rows if row is not None), right


def filled(text):
    return [row for row in text.split("\n") if row.strip()]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("instruction", REQUESTS)
def test_a_model_that_drops_joins_and_cuts_lines_at_random_loses_none(name, instruction):
    rng, written = random.Random(0), 0
    for _ in range(300):
        reply, right = careless(name, instruction, rng)
        done = Edit.of({name: FILES[name]}, instruction).with_reply(reply).proposal
        is_right = filled(reply) == filled(right)
        assert done.rewrites[0].new == reply and bool(done.held_back) != is_right, reply
        written += is_right
    assert 0 < written < 100


@pytest.mark.parametrize("seed", range(4))
def test_the_same_holds_for_a_file_that_a_real_engine_writes(parrot, tmp_path, seed):
    reply, right = careless("a.js", "Raise LIMIT to 5.", random.Random(seed))
    (path := tmp_path / "a.js").write_text(FILES["a.js"])
    with specchat.load(parrot(reply + "\n```")) as llm:
        edit = llm.edit(path, "Raise LIMIT to 5.")
        with pytest.raises(specchat.UserError, match="force=True"):
            edit.write()
    assert edit.text == reply != right and path.read_text() == FILES["a.js"]
