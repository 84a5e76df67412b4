import pytest

from specchat.tasks.edit_prompt import known_start
from specchat.tasks.syntax.definitions import definitions, named_definition

CODE = '''\
import os

# The price.
@cache
def price(
    item,
):
    total = item.cost

    return total


class Cart:
    def add(self, item):
        self.sum += price(item)

    def help_text(self):
        return """
Usage: cart
"""
'''


@pytest.mark.parametrize(
    ("instruction", "lines"),
    [
        ("Add a docstring to price.", (3, 10)),
        ("Make Cart.add check its item.", (14, 15)),
        ("Rename total to amount.", (3, 10)),
        ("In add, rename item to thing.", (14, 15)),
        ("Rename item to thing.", None),
        ("Rename price to cost.", None),
        ("Add a currency parameter to price.", None),
        ("Please add type hints, and round the price up.", None),
        ("Add docstrings to price and `add`.", None),
        ("Shorten help_text.", None),
    ],
)
def test_an_edit_narrows_only_where_one_definition_can_hold_it(instruction, lines):
    found = named_definition(CODE, instruction, "cart.py")
    assert (found and (found.first, found.last)) == lines


def test_a_renaming_takes_in_every_use_and_the_definitions_around_them():
    code = "import os\n\nTOP = 3\n\ndef f():\n    print(TOP)\n    return 1\n\ndef g():\n    pass"
    found = named_definition(code, "Rename TOP to MOST.", "a.py")
    assert (found.first, found.last) == (3, 7)


@pytest.mark.parametrize(
    ("code", "instruction", "start"),
    [
        ("x = 1\ntotal = x\nprint(total)", "Rename total to amount.", "x = 1\namount"),
        ("#define TOP 3\nint n = TOP;", "Rename the constant TOP to MOST.", "#define MOST"),
        ("from cart import total\ntotal()", "Rename total to amount.", ""),
        ("# The total.\ntotal = 1", "Rename total to amount.", ""),
        ("x = cart.total\ntotal = x", "Rename total to amount.", ""),
        ("function mean() {}", "Rename the function to average.", ""),
    ],
)
def test_a_renaming_is_begun_for_the_model_only_at_a_definition(code, instruction, start):
    assert known_start(code, instruction) == start


@pytest.mark.parametrize(
    "code",
    [
        "// Doc.\nfunc (s *Stack) run(n int) int {\n\treturn n\n}",
        "export const run = async (n) => {\n  if (n) {\n    go();\n  }\n};",
        "static int *run(int n)\n{\n    while (n) {\n    }\n}",
        "#[inline]\npub(crate) fn run<T>(\n    n: T,\n) -> T {\n    n\n}",
        "public List<String> run(int n) throws Exception {\n    return go(n);\n}",
        "run() {\n  echo hi\n}",
        "def run\n  1\nend",
    ],
)
def test_a_definition_is_found_whole_in_each_language(code):
    (found,) = definitions(f"before(1);\n\n{code}\n\nafter(2);\n")
    assert (found.name, found.first, found.last) == ("run", 3, 3 + code.count("\n"))
