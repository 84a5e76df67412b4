"""A model's rewrite loses nothing that its instruction left alone."""

import random

import pytest

import specchat
from specchat.tasks.edit import Edit

PRICE = "def price(item):\n    # Net.\n    net = item.cost\n\n    return net * 2"
DOCUMENTED = PRICE.replace(":\n", ':\n    """The price.\n\n    With tax.\n    """\n')
SCRIPT = """\
import sys


@cache
def old(a):
    return a


@cache
def load(path):
    print("debug", path)
    return read(path)


print(load("a"))"""


def judged(old, instruction, new, name="a.py"):
    return Edit.of(old, instruction, name, ":").judged(new)


@pytest.mark.parametrize(
    "new",
    [
        DOCUMENTED.replace("net", "base"),
        DOCUMENTED.replace("(item)", "(item: Item)"),
        DOCUMENTED.replace("    return net * 2", "    net *= 2\n    return net"),
        DOCUMENTED.removesuffix("\n\n    return net * 2"),
        DOCUMENTED.replace("cost\n\n", "cost\n"),
        DOCUMENTED.replace("\n\n    return", "\n\nreturn"),
        f"import math\n{DOCUMENTED}",
    ],
)
def test_asking_for_a_docstring_changes_no_code(new):
    rewrite = judged(PRICE, "Add a docstring to Cart.price.", new)
    assert (rewrite.new_text, rewrite.harm) == (DOCUMENTED, None) and rewrite.held_back
    assert rewrite.with_hunks(rewrite.hunks) == new


def test_a_string_that_the_model_joins_into_one_line_stays():
    old = 'def rows(db):\n    return db.run(\n        """\n        SELECT 1\n        """\n    )'
    new = 'def rows(db):\n    """All rows."""\n    return db.run("""SELECT 1""")'
    expected = old.replace(":\n", ':\n    """All rows."""\n')
    assert judged(old, "Add a docstring to rows.", new).new_text == expected


@pytest.mark.parametrize(
    ("instruction", "old", "new"),
    [
        ("Add a docstring, then call net base.", PRICE, DOCUMENTED.replace("net", "base")),
        ("Add a comment parameter.", PRICE, PRICE.replace("(item)", "(item, comment)")),
        ("Add type hints and a docstring.", PRICE, DOCUMENTED.replace("m):", "m: Item) -> int:")),
        ("Add comments.", "go(2)\nhalt()", "# Runs.\ngo(2)  # Now.\nhalt()"),
        ("Rename total to amount in comments.", "# A total.\nx = 1", "# A amount.\nx = 1"),
        ("Fix the typo.", 'say("Helo there")', 'say("Hello there")'),
        ("Fix the bound.", "ok = a <= b", "ok = a < b"),
        ("Make it 1.", "x = 10", "x = 1"),
        (
            "Return 0 if a is empty.",
            "def f(a):\n  return 1 / a",
            "def f(a):\n  return 1 / a if a else 0",
        ),
        (
            "Return 0 if a is empty.",
            "def f(a):\n  b = g(a)\n\n  return b",
            "def f(a):\n  if not a:\n    return 0\n  else:\n    b = g(a)\n\n    return b",
        ),
        (
            "Use sum.",
            "def f(xs):\n  t = 0\n  for x in xs:\n    t += x.n\n  return t",
            "def f(xs):\n  return sum(x.n for x in xs)",
        ),
        (
            "Use sum.",
            'def f(xs):\n  t = 0\n  for x in xs:\n    t += x["n"]\n  return t',
            'def f(xs):\n  return sum(x["n"] for x in xs)',
        ),
        ("Put g first.", "def f():\n  a()\ndef g():\n  b()", "def g():\n  b()\ndef f():\n  a()"),
        ("Reformat it.", "f(a,\n  b)\n\n\n\ng()", "f(a, b)\ng()"),
        ("Remove the flag parameter.", "def f(a, flag):\n  g(a)", "def f(a):\n  g(a)"),
        ("Remove the print.", "def f():\n  print(1)", "def f():\n  pass"),
        ("Remove the try.", "try:\n  f()\n  g()\nfinally:\n  pass", "f()\ng()"),
        ("Remove the dead code.", "def f():\n  return 1\n  g()\n  h()", "def f():\n  return 1"),
        ("In f remove the print.", "def f():\n  print(1)\n  g()", "def f():\n  g()"),
        ("The print should be removed.", "print(1)\ng()", "g()"),
        ("Don't raise if a is None.", "if not a:\n  raise E(a)", "if not a:\n  a = []"),
        ("Remove the hints.", "a: int = 1\nf()\nb: int = 2", "a = 1\nf()\nb = 2"),
        ("Remove port.", 'x = {\n  "host": 1,\n  "port": 2\n}', 'x = {\n  "host": 1\n}'),
        ("Comment out the print.", "print(a)\nf()", "# print(a)\nf()"),
        ("Remove the comments.", "# One.\nf()  # Two.\ng()", "f()\ng()"),
    ],
)
def test_what_was_asked_for_is_taken_whole(instruction, old, new):
    rewrite = judged(old, instruction, new)
    assert (rewrite.new_text, rewrite.harm, rewrite.held_back) == (new, None, [])


@pytest.mark.parametrize(
    ("instruction", "gone"),
    [
        ("Remove the debug print.", '    print("debug", path)\n'),
        ("Delete the function old.", "@cache\ndef old(a):\n    return a\n\n\n"),
        ("Remove the unused import.", "import sys\n\n\n"),
    ],
)
def test_a_removal_takes_only_what_it_names(instruction, gone):
    expected = SCRIPT.replace(gone, "")
    assert judged(SCRIPT, instruction, expected).new_text == expected
    for also in ('\n\n\nprint(load("a"))', "\n    return read(path)"):
        rewrite = judged(SCRIPT, instruction, expected.replace(also, ""))
        assert rewrite.new_text == expected and "drops lines" in rewrite.held_back[0]


@pytest.mark.parametrize(
    "instruction",
    ["Tidy it, but do not remove a print.", "Add a docstring to delete.", 'Say "remove it" here.'],
)
def test_only_a_request_for_a_removal_is_one(instruction):
    assert judged(SCRIPT, instruction, SCRIPT.replace('\n    print("debug", path)', "")).held_back


def test_a_guard_changes_nothing_else():
    guarded = PRICE.replace("    # Net", "    if item is None:\n        raise TypeError\n    # Net")
    new = guarded.replace("net * 2", "net * 3") + "\n\nprint(price(1))"
    assert judged(PRICE, "Raise TypeError if item is None.", new).new_text == guarded


@pytest.mark.parametrize(
    ("body", "kept"),
    [
        ("if not a:\n  return 0\n return sum(a) / len(a)", True),
        ("if not a:\n  return 0\n t = sum(a)\n return t / len(a)", True),
        ("n = len(a)\n if n == 0:\n  return 0\n return total(a) / n", False),
        ("if not a:\n  return 0\n else:\n  return sum(a) / len(a)", False),
    ],
)
def test_a_guard_is_taken_without_the_change_beside_it_only_if_it_can_stand_alone(body, kept):
    old = "def f(a):\n return total(a) / len(a)"
    guarded = old.replace(":\n", ":\n if not a:\n  return 0\n")
    rewrite = judged(old, "Return 0 if a is empty.", f"def f(a):\n {body}")
    assert rewrite.new_text == (guarded if kept else old)


def test_a_comment_with_nothing_below_it_is_not_what_was_asked_for():
    assert judged("fn f() {}", "Add a comment to f.", "fn f() {}\n// Runs.", "a.rs").held_back


@pytest.mark.parametrize("instruction", ["Throw if a is null.", "Check a."])
def test_a_change_does_not_bring_a_new_indent_with_it(instruction):
    old = "function f(a) {\n    if (a.b) {\n        g();\n    }\n}"
    new = old.replace("{\n", "{\n    if (!a) throw 1;\n", 1)
    assert judged(old, instruction, new, "a.js").new_text == new
    assert judged(old, instruction, new.replace("    ", "  "), "a.js").new_text == old


@pytest.mark.parametrize("instruction", ["In f, throw if a is null.", "In f, check a."])
def test_a_model_that_sees_one_function_does_not_write_another_anew(instruction):
    helper, body = "function g() {\n  return 1;\n}", "function f(a) {\n  return g();\n}"
    guarded = body.replace("{\n", "{\n  if (!a) throw 1;\n")
    edit = Edit.of(f"{helper}\n\n{body}", instruction, "a.js")
    rewrite = edit.judged(f"{guarded}\n\n{helper.replace('1', '2')}")
    assert rewrite.new_text == f"{helper}\n\n{guarded}"


@pytest.mark.parametrize("written", ["log(a)", 'logger.info("It is %s.", a)'])
def test_replacing_one_statement_does_not_excuse_dropping_the_next(written):
    rewrite = judged("print(a)\nprint(b)\nf()", "Replace print with logging.", f"{written}\nf()")
    assert "print(b)" in rewrite.new_text and rewrite.held_back


@pytest.mark.parametrize(
    ("instruction", "new"),
    [
        ("Make it safe.", "try:\n  f(path)\nexcept E:\n  g()"),
        ("Add error handling.", "check(path)\nf(path)"),
        ("Add error handling.", 'check("there", path)\nf(path)'),
    ],
)
def test_an_addition_does_not_take_the_place_of_a_statement(instruction, new):
    old = 'print("loading", path)\nf(path)'
    assert judged(old, instruction, new).new_text == old
    both = f'print("loading", path)\n{new}'
    assert judged(old, instruction, both).new_text == both


def test_a_change_to_one_function_reaches_its_callers_and_no_other():
    old = "def f(a):\n  return a\ndef g():\n  return f(1)\ndef h():\n  return 1"
    right = old.replace("(a)", "(a, b)").replace("(1)", "(1, 0)")
    assert judged(old, "Add a second parameter to f.", right + " * 100").new_text == right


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
    "a.sh": "LIMIT=3\n# Copies.\ncp -r one two\nrm -f one/a one/b\n\necho done\nexit 0",
}
REQUESTS = {
    "Raise LIMIT to 5.": lambda row, name: row.replace("3", "5"),
    "Improve the code.": lambda row, name: row.replace("3", "5"),
    "Add a comment above LIMIT.": lambda row, name: (
        f"{'//' if '.js' in name else '#'} Most.\n{row}"
    ),
    "Remove the constant 3.": lambda row, name: None,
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
    for _ in range(150):
        reply, right = careless(name, instruction, rng)
        rewrite = judged(FILES[name], instruction, reply, name)
        if not (rewrite.harm or rewrite.syntax_broken):
            assert filled(rewrite.new_text) in (filled(right), filled(FILES[name])), reply
            assert rewrite.held_back or filled(reply) == filled(right), reply
            written += filled(rewrite.new_text) == filled(right)
    assert written > 75


@pytest.mark.parametrize("seed", range(4))
def test_the_same_holds_for_a_file_that_a_real_engine_writes(parrot, tmp_path, caplog, seed):
    reply, right = careless("a.js", "Raise LIMIT to 5.", random.Random(seed))
    (path := tmp_path / "a.js").write_text(FILES["a.js"])
    with specchat.load(parrot(reply + "\n```")) as llm:
        edit = llm.edit(path, "Raise LIMIT to 5.")
        edit.write()
    assert edit.text == reply != right and edit.held_back[0] in caplog.text
    assert filled(path.read_text()) == filled(right)
