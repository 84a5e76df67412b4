"""With no option given, a script gets what it would expect."""

import json
import shlex
import shutil
from pathlib import Path

import jsonschema
import pytest

import specchat as package
from specchat.text.schemas import closed
from tests.support.command import SPECCHAT, as_json, error, output, specchat
from tests.support.models.parrot import parrot_folder
from tests.support.pairs import draft_of, pair_of

THOUGHT = "<think>\nFirst this.\nThen that.\n</think>\n\nFour.\nSurely."


@pytest.mark.parametrize("command", [["2+2?"], ["chat"]])
def test_a_pipe_gets_the_answer_and_the_thinking_only_if_it_asks(parrot, command):
    command = (*command, "-m", parrot(THOUGHT))
    result = specchat(*command, stdin="Sum")
    assert (result.stdout, result.stderr) == (b"Four.\nSurely.", b"")
    assert output(*command, "--thinking", stdin="Sum") == THOUGHT


@pytest.mark.parametrize("options", ["", "--no-panel", "--no-thinking"])
def test_the_thinking_shows_on_a_terminal_s_stderr(terminal, parrot, options):
    command = shlex.join([*SPECCHAT, "2+2?", "-m", str(parrot(THOUGHT))])
    screen = terminal("-c", f"{command} {options} | cat >out", command=["sh"])
    assert screen.finish() == 0 and Path("out").read_text() == "Four.\nSurely."
    thoughts = ["First this.", "Then that."] * (options != "--no-thinking")
    assert [line for line in screen.lines if line and "tok/s" not in line] == thoughts


def test_stop_strings_apply_to_the_answer_and_to_all_of_a_raw_reply(parrot):
    command = ("2+2?", "-m", parrot(THOUGHT), "--stop", r"\n")
    assert output(*command, "--thinking") == THOUGHT.removesuffix("\nSurely.")
    assert output(*command, "--raw") == "<think>"


NAME = {"type": "object", "properties": {"name": {"enum": ["a"]}}, "required": ["name"]}
AGE = {"properties": {"age": {"enum": [1]}}, "required": ["age"]}


@pytest.mark.parametrize(
    ("schema", "fitting", "too_much"),
    [
        (NAME, {"name": "a"}, {"name": "a", "b": 1}),
        (
            {"items": {"$ref": "#/$defs/n"}, "$defs": {"n": NAME}},
            [{"name": "a"}],
            [{"name": "a", "b": 1}],
        ),
        ({"allOf": [NAME, AGE]}, {"name": "a", "age": 1}, {"name": "a", "age": 1, "b": 1}),
        ({"anyOf": [NAME, AGE]}, {"age": 1}, {"name": "a", "age": 1}),
        (NAME | {"anyOf": [AGE]}, {"name": "a", "age": 1}, {"name": "a", "age": 1, "b": 1}),
        (NAME | {"required": ["id"]}, {"id": 1}, {"id": 1, "b": 1}),
        (NAME | {"additionalProperties": True}, {"name": "a", "b": 1}, {}),
        ({"type": "object"}, {"b": 1}, []),
    ],
)
def test_an_object_has_only_the_keys_that_its_schema_lists(schema, fitting, too_much):
    check = jsonschema.Draft202012Validator(closed(schema))
    assert check.is_valid(fitting) and not check.is_valid(too_much)


@pytest.mark.parametrize("schema", [NAME, {"type": "object", "allOf": [NAME, AGE]}])
def test_a_model_can_invent_no_key_in_a_shape_or_a_call(tiny, schema):
    tool = {
        "name": "f",
        "parameters": {"properties": {"x": {"anyOf": [schema]}}, "required": ["x"]},
    }
    expected = {"name": "a"} | ({"age": 1} if "allOf" in schema else {})
    with package.load(tiny(), draft="none", temp=5, max_tokens=120) as llm:
        for seed in range(8):
            assert json.loads(llm.generate("Hi", schema=schema, seed=seed).text) == expected
            turn = [{"role": "user", "content": "Hi"}]
            (call,) = llm.chat(turn, tools=[tool], tool_choice="f", seed=seed).result().tool_calls
            assert call.arguments == {"x": expected}


@pytest.fixture
def long_model(tmp_path, monkeypatch):
    """It can take 16,384 tokens, and a token is a byte."""
    folder = parrot_folder(tmp_path / "long", "Fine.")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 16384}))
    monkeypatch.setenv("SPECCHAT_MODEL", str(folder))
    monkeypatch.setenv("SPECCHAT_BACKEND", "llamacpp")
    output("Convert it.")


@pytest.mark.usefixtures("long_model")
@pytest.mark.parametrize(
    ("command", "size"), [("generate", 8160), ("generate", 9000), ("chat", 9000)]
)
def test_the_context_grows_to_hold_a_piped_text(command, size):
    reply = as_json(command, "--no-save", stdin="x" * size)
    assert reply["text"] == "Fine." and reply["prompt_tokens"] > size


@pytest.mark.usefixtures("long_model")
def test_a_text_that_cannot_fit_gets_both_counts_and_a_way_on():
    beyond = error("generate", stdin="x" * 20_000)
    assert "has 200" in beyond and "16384 at most" in beyond and "--ctx-size" not in beyond
    chosen = error("generate", "--ctx-size", 4096, stdin="x" * 9000)
    assert "has 90" in chosen and "holds 4096" in chosen and "--ctx-size, up to 16384" in chosen


@pytest.mark.parametrize("command", [["-c"], ["chat", "-c"]])
def test_going_on_says_with_what(parrot, command):
    model = ("-m", parrot("Yes."))
    assert "--save" in error(*command, *model, stdin="And?")
    output("An older question", "--save", *model)
    output("A", *model)
    said = specchat(*command, stdin="And B?").stderr.decode()
    assert "“An older question”" in said and "only with --save" in said


@pytest.mark.parametrize("words", ["list", "run x", "pull mistral", "modles list"])
def test_another_tool_s_command_gets_a_hint_in_a_script_too(words):
    result = specchat(*words.split())
    assert (result.returncode, result.stdout) == (2, b"") and b"Did you mean" in result.stderr


def test_a_word_that_only_resembles_a_command_is_a_prompt_for_piped_text(parrot):
    assert output("compile", "-m", parrot("Done."), stdin="notes") == "Done."


def test_edit_takes_the_strongest_pair_that_is_here_and_names_it(home, parrot):
    def register(**replies):
        lines = []
        for name, path in replies.items():
            lines += [f'[models."{name}"]', f'path = "{path}"', "billions = 0.001"]
        (home / "models.toml").write_text("\n".join(lines))

    Path("a.py").write_text("x = 1\n")
    edit = ("edit", "a.py", "More.", "--draft", "none")
    register(**{"smollm2-1.7b": parrot("x = 2\n```"), "smollm3-3b": "later.gguf"})
    first, second = specchat(*edit), specchat(*edit)
    assert b"+x = 2" in first.stdout and b"models pull" in first.stderr and not second.stderr
    shutil.copy(parrot("x = 3\n```"), home / "later.gguf")
    stronger = specchat(*edit)
    assert b"+x = 3" in stronger.stdout and b"Editing with smollm3" in stronger.stderr
    assert "+x = 2" in output(*edit, "-m", "smollm2")
    (home / "models.toml").write_text('default = "smollm2"\n' + (home / "models.toml").read_text())
    assert "+x = 2" in output(*edit)


def test_a_folder_as_a_gguf_target_s_draft_is_converted(tiny, own_process):
    folder = str(tiny("full", "pytorch"))
    with package.load(tiny(), draft=folder, keep_alive=0) as llm:
        assert draft_of(pair_of(llm), folder).model.setup.startswith("llama.cpp, Q4_0")
