"""Model folders and homes as people really have them."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import specchat
from specchat import machine
from specchat.loading.memory import WORKING_MEMORY
from tests.support.command import SPECCHAT, error, output
from tests.support.models.parrot import parrot_folder
from tests.support.server import served

BACKENDS = pytest.mark.parametrize("backend", ["llamacpp", "pytorch"])


@pytest.fixture
def folder(tmp_path):
    return parrot_folder(tmp_path / "bird", "One, two. Three!")


@BACKENDS
def test_a_reply_stops_at_any_of_four_end_tokens(folder, backend):
    with specchat.load(folder, backend=backend) as llm:
        tokens = llm.generate("Hi").result().tokens
    (folder / "generation_config.json").write_text(
        json.dumps({"eos_token_id": [1, 2, 3, tokens[2]]})
    )
    with specchat.load(folder, backend=backend) as llm:
        result = llm.generate("Hi").result()
    assert result.finish_reason == "stop" and "One, two. Three!".startswith(result.text)
    assert len(result.tokens) <= 3 < len(tokens)


@BACKENDS
def test_a_generation_config_with_a_trailing_comma_costs_a_notice(folder, backend, caplog):
    (folder / "generation_config.json").write_text('{"temperature": 0.6,}')
    with specchat.load(folder, backend=backend) as llm:
        assert llm.generate("Hi").text == "One, two. Three!"
    assert sum("generation_config.json is not valid JSON" in line for line in caplog.messages) == 1


def test_an_added_token_that_the_weights_lack_is_text(folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    size = json.loads((folder / "config.json").read_text())["vocab_size"]
    known = max(token["id"] for token in tokenizer["added_tokens"])
    known = max(known, *tokenizer["model"]["vocab"].values())
    for id_ in range(known + 1, size + 1):
        more = {"id": id_, "content": "[odd]" if id_ == size else f"[{id_}]", "special": False}
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | more)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    prompts = []
    for backend in ("llamacpp", "pytorch"):
        with specchat.load(folder, backend=backend) as llm:
            stream = llm.generate("An [odd] word")
            assert stream.text == "One, two. Three!"
            prompts.append([*stream.request.prompt])
    assert prompts[0] == prompts[1]


def test_a_folder_that_is_saved_again_has_one_conversion_and_rm_frees_all(folder, home):
    for saved in range(3):
        os.utime(folder / "model.safetensors", ns=(saved, saved))
        output("-m", f"{folder}:q8_0", "--draft", "shallow:1", "hi")
    (converted,) = home.glob("cache/gguf/*/*.gguf")
    assert len([*home.glob("cache/shallow/*.gguf")]) == 1
    converted.with_name(f".{converted.name}.0badf00d.partial").write_bytes(bytes(5000))
    output("models", "rm", folder)
    assert not [path for path in home.rglob("*.gguf*") if path.stat().st_size]


def test_a_context_that_is_too_large_for_a_server_is_told_one_that_fits(parrot, monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: WORKING_MEMORY + 40_000_000)
    with (
        pytest.raises(specchat.UserError, match="would fit") as refusal,
        served(parrot("Hi"), ctx_size=8192, device="cpu"),
    ):
        pass
    words = str(refusal.value).split()
    needs, free, size = (
        int(words[words.index(before) + 1]) for before in ("needs", "and", "--ctx-size")
    )
    with served(parrot("Hi"), ctx_size=size, device="cpu") as llm:
        assert needs > free and llm.info.capacity == size < 8192


def test_a_file_of_a_folder_and_a_broken_home_are_named(folder, monkeypatch):
    assert f"Name its folder: {folder}/" in error("-m", folder / "model.safetensors", "hi")
    Path("link").symlink_to("nowhere")
    monkeypatch.setenv("SPECCHAT_HOME", "link")
    assert "link, is a broken link" in error("-m", folder, "hi")


def test_a_closed_stream_gives_the_reply_or_one_line(parrot):
    def closing(redirection):
        command = ["sh", "-c", f'"$@" {redirection}', "sh", *SPECCHAT, "-m", parrot("Hello."), "hi"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr.count("\n")

    assert [closing("2>&-"), closing(">&-")] == [(0, "Hello.", 0), (2, "", 1)]
