import json

import pytest

from tests.support.command import error, output

COMMIT = """
version = 1
system = "You write in $language."
prompt = "Before. $input After, for $$5 and $$HOME."
max-tokens = 1

[defaults]
language = "English"
"""


@pytest.fixture
def write(home, parrot):
    (home / "templates").mkdir()

    def write(text, name="commit"):
        model = f"model = {json.dumps(str(parrot('One two three.')))}\n"
        (home / f"templates/{name}.toml").write_text(model + text, "utf-8-sig", newline="\r\n")

    return write


def test_a_pipe_and_parameters_fill_a_template_in(write):
    write(COMMIT)
    prompt = output("-t", "commit", "--show-prompt", stdin="$language é\n")
    assert "You write in English." in prompt
    assert "Before. $language é After, for $5 and $HOME." in prompt
    assert "in French." in output("-p", "language=French", "-t", "commit", "--show-prompt", "Hi")
    assert output("chat", "-t", "commit", stdin="a") == "On"
    assert output("-t", "commit", "--max-tokens", 99, stdin="a") == "One two three."


def test_the_input_comes_first_and_a_schema_lies_beside_the_template(write, home):
    (home / "templates/yes.json").write_text('{"enum": ["yes"]}')
    write('prompt = "Is it so?"\nschema = "yes.json"')
    assert "It is.\n\nIs it so?" in output("-t", "commit", "--show-prompt", stdin="It is.")
    assert output("-t", "commit") == '"yes"'


@pytest.mark.parametrize(
    ("text", "arguments", "named"),
    [
        (COMMIT, ["-t", "comit"], "commit"),
        (COMMIT, ["-t", "commit"], "needs an input"),
        (COMMIT, ["-t", "commit", "-p", "tone=dry"], "-p language=VALUE"),
        ('prompt = "$tone"', ["-t", "commit"], "needs -p tone=VALUE"),
        ("temp = -1", ["-t", "commit"], "commit.toml: temp"),
        ("promt = 'a'", ["-t", "commit"], "promt is not a setting"),
        ("version = 2", ["-t", "commit"], "Upgrade"),
        ("", ["-p", "a=b", "Hi"], "Name one with -t"),
        ("", ["--schema", "name, age years", "Hi"], "Use str, int"),
    ],
)
def test_a_mistake_is_named(write, text, arguments, named):
    write(text)
    assert named in error("generate", *arguments)
