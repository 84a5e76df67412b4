import pytest

from specchat.tasks.editing.edit import Edit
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
        ("Add a docstring to price.", [(3, 10)]),
        ("给price加上文档。", [(3, 10)]),
        ("Make Cart.add check its item.", [(14, 15)]),
        ("Document Cart.", [(13, 20)]),
        ("Add docstrings to price and `add`.", [(3, 15)]),
        ("Shorten help_text.", [(17, 20)]),
        ("Rename sum to paid.", [(14, 15)]),
        ("Round the prices up.", [(1, 20)]),
    ],
)
def test_the_model_gets_the_definitions_whose_names_stand_in_the_instruction(instruction, lines):
    parts = Edit.of({"cart.py": CODE}, instruction).parts
    assert [(part.rows.start + 1, part.rows.stop) for part in parts] == lines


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
