import subprocess
import sys

import pytest

from specchat import __version__
from tests.support.command import SPECCHAT, as_json, error, output, specchat

AWKWARD = "# Title\n**[/bold]** a[i] Vec<Item> \x1b[31m 你好👋\r\n" + "long " * 40


def test_a_real_pair_answers_piped_text_and_reports_its_rounds(real_models):
    options = ("-m", "smollm2-small", "--temp", 0, "--seed", 9, "--draft-length", 3)
    reply = as_json(*options, "What is its capital?", stdin="The country is France.\n")
    assert "Paris" in reply["text"]
    assert (reply["finish_reason"], reply["seed"]) == ("stop", 9)
    assert reply["prompt_tokens"] > 20 and reply["ttft_s"] > 0 and reply["tokens_per_s"] > 0
    assert sum(round_["emitted"] for round_ in reply["rounds"]) == len(reply["tokens"])
    assert any(r["accepted"] and "smollm2-135m" in r["drafter"] for r in reply["rounds"])


@pytest.mark.parametrize("command", [(), ("generate",), ("generate", "--raw"), ("chat",)])
def test_a_pipe_gets_exactly_the_models_text(parrot, command, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    result = specchat(*command, "-m", parrot(AWKWARD), stdin="hi")
    assert (result.returncode, result.stdout, result.stderr) == (0, AWKWARD.encode(), b"")


def test_piped_text_comes_before_the_argument(parrot, tmp_path):
    (tmp_path / "echo.jinja").write_text("{{ raise_exception(messages[0].content | tojson) }}")
    said = error("-m", parrot("hello"), "--chat-template", "echo.jinja", "second", stdin="first\n")
    assert r'"first\n\nsecond"' in said


def test_limits_and_figures(parrot):
    model = parrot("one two\nthree four")
    assert output("-m", model, "--stop", r"\nthr", "hi") == "one two"
    cut = as_json("-m", model, "--max-tokens", 2, "hi")
    assert (len(cut["tokens"]), cut["finish_reason"]) == (2, "length")
    assert b"tokens/s" in specchat("-m", model, "--stats", "hi").stderr


def test_a_prediction_is_drafted_from(real_models, tmp_path):
    options = (
        "-m",
        "smollm2-135m:f32",
        "--draft",
        "lookup",
        "--temp",
        0,
        "--max-tokens",
        40,
        "--draft-length",
        8,
        "Why?",
    )
    plain = as_json(*options)
    (tmp_path / "likely.txt").write_text(plain["text"])
    predicted = as_json(*options, "--predict", "likely.txt")
    assert predicted["tokens"] == plain["tokens"]
    assert len(predicted["rounds"]) < len(plain["rounds"]) / 3


def test_a_closed_pipe_ends_it_quietly(parrot):
    command = [*SPECCHAT, "-m", parrot("line\n", endless=True), "hi"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as process:
        assert process.stdout.readline() == b"line\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_prompt_that_is_too_long_is_refused_with_both_counts(parrot):
    said = error("-m", parrot("hello"), "--ctx-size", 64, "--raw", stdin="x" * 100)
    assert "has 100 tokens" in said and "holds 64" in said


def test_a_base_model_runs_raw_and_says_what_chat_lacks(parrot, tmp_path):
    model = parrot("hello", template=None)
    assert output("-m", model, "--raw", "hi") == "hello"
    assert "no chat template" in error("chat", "-m", model, stdin="hi")
    (tmp_path / "own.jinja").write_text("{{ messages[-1].content }}")
    assert output("chat", "-m", model, "--chat-template", "own.jinja", stdin="hi") == "hello"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-m", "smolm2", "hi"], "Did you mean smollm2"),
        (["-m", "absent.gguf", "hi"], "no model at absent.gguf"),
        (["--draft", "lookpu", "hi"], "No pair or model is named 'lookpu'"),
        (["complete", "absent\x1b[2J.py"], "no file absent␛[2J.py"),
        (["--temp", "-1", "hi"], "--temp must be auto, or a number from 0"),
        (["--top-p", "nan", "hi"], "--top-p must be a number"),
        (["--draft-length", "0", "hi"], "--draft-length must be auto, or a whole number"),
        (["--backend", "onnx", "hi"], "llamacpp or pytorch"),
        (["--tmep", "1", "hi"], "No such option"),
        (["generate", " "], "The prompt is empty"),
        (["chat", "--continue"], "empty"),
    ],
)
def test_bad_input_gets_one_line(arguments, message):
    assert message in error(*arguments)


def without(modules, *arguments):
    hide = f"import sys; sys.modules.update(dict.fromkeys({modules!r}))"
    program = f"{hide}; from specchat.cli.app import main; main()"
    return subprocess.run(
        [sys.executable, "-c", program, *arguments], input=b"", capture_output=True
    )


def test_help_and_version_need_no_heavy_library():
    heavy = ["torch", "transformers", "llama_cpp", "numpy"]
    assert b"complete" in without(heavy, "--help").stdout
    assert without(heavy, "--version").stdout.split() == [b"specchat", __version__.encode()]


@pytest.mark.usefixtures("own_process")
def test_converting_and_decoding_need_no_torch_and_a_missing_extra_is_named(parrot):
    extras, folder = ["torch", "transformers", "starlette"], parrot("hello").with_suffix("")
    assert without(extras, "-m", folder, "hi").stdout == b"hello"
    assert b"needs the 'torch' extra" in without(extras, "--backend", "pytorch", "hi").stderr


def test_the_prompt_can_be_shown_in_place_of_a_reply(parrot):
    shown = output("-m", parrot("Unused."), "-s", "Be brief.", "--show-prompt", "Why?")
    turns = ("system\nBe brief.<|im_end|>\n", "user\nWhy?<|im_end|>\n", "assistant\n")
    assert shown == "".join(f"<|im_start|>{turn}" for turn in turns)
