import pytest

from specchat.tasks.edit import Edit
from specchat.tasks.syntax.definitions import definitions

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
        ("Rename total to amount.", None),
        ("Remove the docstring of price.", (3, 10)),
        ("Remove price.", None),
        ("In add, rename item to thing.", (14, 15)),
        ("Rename item to thing.", None),
        ("Rename price to cost.", None),
        ("Add a currency parameter to price.", None),
        ("Please add type hints, and round the price up.", None),
        ("Add docstrings to price and `add`.", None),
        ("Shorten help_text.", (17, 20)),
    ],
)
def test_an_edit_narrows_only_where_one_definition_can_hold_it(instruction, lines):
    found = Edit.of(CODE, instruction, "cart.py").named
    assert (found and (found.first, found.last)) == lines


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("a.go", "// Doc.\nfunc (s *Stack) run(n int) int {\n\treturn n\n}"),
        ("a.js", "/**\n * Doc.\n */\nexport const run = async (n) => {\n  go(`\n}`);\n};"),
        ("a.js", "Task.prototype.run = function () {\n  go();\n};"),
        ("a.go", "type run struct {\n\tn int\n}"),
        ("a.tsx", "const run = () => (\n  <b>a</b>\n);"),
        ("a.ts", "interface run {\n  n: number;\n}"),
        ("a.c", "static int *run(int n)\n{\n    while (n) {\n    }\n}"),
        ("a.cpp", "template <class T>\nT &Task::run(T &n) const {\n  return n;\n}"),
        ("a.rs", "/// Doc.\n#[inline]\npub(crate) fn run<T>(\n    n: T,\n) -> T {\n    n\n}"),
        ("A.java", "@Override\npublic List<String> run(int n) throws E {\n    return go(n);\n}"),
        ("a.py", 'def run():\n    return """\ndef walk():\n"""'),
    ],
)
def test_a_definition_is_found_whole_in_each_language(name, code):
    other = "x = 1" if name == "a.py" else "/* Another comment. */"
    (found,) = definitions(name, f"{other}\n\n{code}\n\n{other}\n")
    assert (found.name, found.first, found.last) == ("run", 3, 3 + code.count("\n"))
