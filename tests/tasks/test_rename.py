"""A renaming changes the name wherever it is that name, and nothing else."""

import ast
import fnmatch
import inspect
import re

import pytest

from specchat.tasks.edit import Edit

# In each text, «old|new» marks what must change. A lone word stands for «total|amount».
CASES = [
    ("a.py", "", 'def «»(u):\n    return u.total, u["total"], subtotal\n\n\nprint(«»(me))\n'),
    ("a.py", "", '# The total, or `«»`.\n«» = 1\nprint(f"total {«»:>3}", total=«»)\n'),
    ("a.py", "", "def f(«»=1):\n    return g(total=«»)\nf(«»=2)\n"),
    ("a.py", "In f, rename", "def f(«»):\n    return «»\ndef g(total):\n    f(«»=total)\n"),
    ("a.py", "", "import os\nclass A:\n    def «»(self):\n        os.total()\nA().«»()\n"),
    ("a.py", "", "class A:\n    def __init__(self, «»):\n        self.«» = «»\nA(«»=1).«»\n"),
    ("a.py", "Rename the parameter", "class A:\n    def f(self, «»):\n        self.total = «»\n"),
    ("a.py", "", "@dataclass\nclass A:\n    «»: int\n    twice = «»\nA(«»=1).«»\n"),
    ("a.py", "", "from total import «total|total as amount»\nfrom b import total as c\n«»()\n"),
    ("a.py", "", '__all__ = ["«»"]\nclass «»:\n    def f(self) -> "«»":\n        return "total"\n'),
    ("a.js", "", "const «» = 1;\nsend({ «total|total: amount», b: `${«»}` }, { total: 2 });\n"),
    ("a.js", "", "const { «total|total: amount» } = cart;\nshow(«», cart?.total);\n"),
    ("a.js", "", "function «»() {}\nmodule.exports = { «» };\n"),
    ("a.js", "", "class A {\n  «»() {}\n  b() { this.«»(); }\n}\nnew A().«»();\n"),
    ("a.ts", "", 'import { «total|total as amount» } from "./total";\nlet a: «»;\n'),
    ("a.ts", "", "interface A { «»: number }\nconst a: A = { «»: 1 };\nshow(a.«»);\n"),
    (
        "a.c",
        "",
        '#define «» 3\n#define M («» + 1)\nint f(s *p) { puts("total"); p->total = «»; }\n',
    ),
    ("a.c", "", "struct s { int «»; };\nstruct s v = { .«» = 1 };\nint f() { return v.«»; }\n"),
    ("a.cpp", "", "struct A { int «»(); };\nint A::«»() { return std::total() + «»(); }\n"),
    ("a.go", "", "package p\ntype S struct{ «» int }\nfunc f() int { return S{«»: 1}.«» }\n"),
    ("a.go", "", 'package p\nimport "fmt"\nfunc f(«» int) { fmt.total(T{total: «»}) }\n'),
    (
        "a.rs",
        "",
        'fn f(«»: u32) -> S { println!("total {«»} {}", «»); S { «total|total: amount» } }\n',
    ),
    ("A.java", "Rename the field", "class A { int «»; int f() { return «» + this.«»; } }\n"),
    ("a.sh", "", "«»=1\necho $«» $subtotal $total_2\n"),
]


@pytest.mark.parametrize(("name", "opening", "marked"), CASES)
def test_a_renaming_is_exact(name, opening, marked):
    marked = marked.replace("«»", "«total|amount»")
    old, new = (re.sub(r"«(.*?)\|(.*?)»", side, marked) for side in (r"\1", r"\2"))
    rewrite = Edit.of(old, f"{opening or 'Rename'} total to amount.", name).renamed
    assert (rewrite.new_text, rewrite.harm, rewrite.syntax_broken) == (new, None, None)


def test_a_name_that_begins_with_the_new_one_is_renamed_in_a_real_file():
    old = inspect.getsource(fnmatch)
    rewrite = Edit.of(old, "Rename _compile_pattern to _compile.", "fnmatch.py").renamed
    assert rewrite.new_text == old.replace("_compile_pattern", "_compile") != old


def test_renaming_a_function_of_a_real_module_leaves_no_use_behind():
    old = inspect.getsource(ast)
    for node in ast.parse(old).body[:20]:
        if isinstance(node, ast.FunctionDef):
            there = Edit.of(old, f"Rename {node.name} to other.", "a.py").renamed.new_text
            names = {name.id for name in ast.walk(ast.parse(there)) if isinstance(name, ast.Name)}
            assert node.name not in names and "def other(" in there


@pytest.mark.parametrize(
    ("code", "instruction", "harm"),
    [
        ("def f(a, b):\n    return a - b\n", "Rename a to b.", "clashes with the b on line 1"),
        ("def add(a):\n    pass\ndef g():\n    sum([])\n", "Rename add to sum.", "line 4"),
        ("def f(a):\n    pass\ndef g(b):\n    pass\n", "Rename a to b.", None),
        ("def f(id):\n    pass\ndef g(a):\n    id(a)\n", "Rename id to key.", "Python's own id"),
        ("def f(id):\n    return id\n", "Rename id to key.", None),
        ("class A:\n    def poll(self):\n        self.s.poll()\n", "Rename poll to ask.", "line 3"),
        (
            "class A:\n    def add(self, x):\n        self.s.add(x)\n",
            "Rename add to put.",
            "line 3",
        ),
    ],
)
def test_a_renaming_that_could_change_the_meaning_says_where(code, instruction, harm):
    found = Edit.of(code, instruction, "a.py").renamed.harm
    assert harm in found if harm else found is None


@pytest.mark.parametrize(
    "instruction",
    [
        "Rename total to amount in comments.",
        "Rename total to amount and add a docstring.",
        "Rename the function to average.",
        "Rename price to cost.",
    ],
)
def test_any_other_instruction_is_the_models(instruction):
    assert Edit.of('# total\ntotal = a["price"]\n', instruction, "a.py").renamed is None


def test_a_namesake_of_another_type_is_not_renamed_unasked():
    code = "impl S {\n  fn new() -> S { S { v: Vec::new() } }\n}\nfn f() { S::new(); }\n"
    assert "line 2" in Edit.of(code, "Rename new to make.", "a.rs").renamed.harm
    assert not Edit.of(code.replace("Vec::new()", "1"), "Rename new to make.", "a.rs").renamed.harm
