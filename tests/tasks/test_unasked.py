import pytest

from specchat.tasks.syntax.unasked import without_unasked

OLD = "def price(item):\n    # Net.\n    net = item.cost\n\n    return net * 2"
DOCSTRING = '    """The price.\n\n    With tax.\n    """\n'
DOCUMENTED = OLD.replace(":\n", f":\n{DOCSTRING}")


@pytest.mark.parametrize(
    "new",
    [
        DOCUMENTED,
        DOCUMENTED.replace("net", "base"),
        DOCUMENTED.replace("(item)", "(item: Item)"),
        DOCUMENTED.replace("    return net * 2", "    net *= 2\n    return net"),
        DOCUMENTED.removesuffix("\n\n    return net * 2"),
        f"import math\n{DOCUMENTED}",
    ],
)
def test_asking_for_a_docstring_changes_no_code(new):
    assert without_unasked(OLD, new, "Add a docstring to Cart.price.", "a.py") == DOCUMENTED


@pytest.mark.parametrize(
    "instruction",
    [
        "Add a docstring and type hints.",
        "Add type hints and a docstring.",
        "Add a comment to price, then rename net.",
        "Add a docstring. Rename net.",
        "Add a comment parameter to price.",
    ],
)
def test_an_instruction_that_asks_for_more_gets_the_whole_rewrite(instruction):
    new = DOCUMENTED.replace("net", "base")
    assert without_unasked(OLD, new, instruction, "a.py") == new


def test_comments_may_be_reworded_or_end_a_line():
    new = "/* Runs. */\nvoid run() {\n  // Twice.\n  go(2);  // Now.\n  stop();\n}"
    old = "void run() {\n  // Go.\n  go(2);\n  halt();\n}"
    assert without_unasked(old, new, "Add comments.", "a.c") == new.replace("stop", "halt")
