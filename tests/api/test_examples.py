"""The examples in the docs run, and their own assertions hold."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import specchat

PAGE = (Path(__file__).parents[2] / "docs/python.md").read_text()
EXAMPLES = re.findall(r"(?s)```python\n(.*?)```", PAGE)


def test_the_first_example_is_a_useful_program_of_four_lines(real_models, capsys):
    assert len([line for line in EXAMPLES[0].splitlines() if line]) == 4
    exec(EXAMPLES[0], {})
    assert "Paris" in capsys.readouterr().out


@pytest.mark.parametrize("example", EXAMPLES[1:], ids=range(1, len(EXAMPLES)))
def test_an_example_does_what_it_asserts(real_models, example):
    assert "assert " in example
    exec(example, {})


def test_the_page_names_all_that_is_exported():
    assert [name for name in specchat.__all__ if name not in PAGE] == []


RECIPES = (Path(__file__).parents[2] / "docs/recipes.md").read_text()


@pytest.mark.parametrize(
    "script", re.findall(r"(?s)```sh\n(.*?)```", RECIPES), ids=lambda s: s[:30]
)
def test_a_recipe_runs(real_models, script):
    Path("app.py").write_text("def add(a, b):\n    total = a + b\n    return total\n")
    start = "git init -q; git add -N app.py; "
    small = {"SPECCHAT_MODEL": "smollm2-135m", "SPECCHAT_MAX_TOKENS": "64", "SPECCHAT_TEMP": "0"}
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    pipes = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    done = subprocess.run(["sh", "-ec", start + script], env=os.environ | small | path, **pipes)
    assert done.returncode == 0, done.stderr


def test_every_link_in_the_docs_leads_to_a_page_and_a_heading():
    root = Path(__file__).parents[2]
    for page in (*root.glob("*.md"), *root.glob("docs/*.md")):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / name if name else page).read_text()
            headings = (
                re.sub(r"[^\w -]", "", h.lower()) for h in re.findall(r"(?m)^#+ (.*)", text)
            )
            assert not anchor or anchor in (h.replace(" ", "-") for h in headings), (page, anchor)
