"""What `--draft auto` finds for a model that the registry does not know."""

import logging
from dataclasses import replace

import pytest

import specchat
from specchat.loading import draft_choice, weights
from specchat.models.drafts import Traits, suitable_drafts, traits_of
from specchat.models.registry import load_registry
from specchat.models.store import Store
from tests.support import command
from tests.support.models.parrot import parrot_folder

SMOLLM2, LLAMA3, QWEN = (
    load_registry().models[name].vocabulary
    for name in ("smollm2-135m", "llama3.2-1b", "qwen3-0.6b")
)
SAYING = "Hello there, and hello to all who came."


@pytest.mark.parametrize(
    ("vocabulary", "gigabytes", "drafts"),
    [
        (SMOLLM2, 1, ["smollm2-135m"]),
        (LLAMA3, 4.6, ["llama3.2-1b", "smollm2-135m"]),
        (LLAMA3, 1.9, ["smollm2-135m"]),
        (QWEN, 19, ["qwen3-0.6b", "smollm2-360m"]),
        ("unknown", 4, ["smollm2-135m"]),
        ("unknown", 0.4, []),
        (SMOLLM2, 0.14, []),
    ],
)
def test_the_family_comes_first_and_no_draft_costs_too_much(vocabulary, gigabytes, drafts):
    assert suitable_drafts(Traits(vocabulary, gigabytes * 1e9), load_registry()) == drafts


@pytest.mark.parametrize("name", ["smollm2-135m", "gpt2"])
def test_a_file_and_a_folder_have_the_registrys_digest(real_models, name):
    source = load_registry().models[name]
    paths = Store().obtain(source, "pytorch"), Store().obtain(source, "llamacpp", draft=True)
    assert {traits_of(path).vocabulary for path in paths} == {source.vocabulary}


@pytest.mark.parametrize("backend", ["llamacpp", "pytorch"])
def test_a_mixture_counts_only_the_experts_that_a_token_uses(tiny, backend):
    dense, mixture = (traits_of(tiny(kind, backend)).pass_bytes for kind in ("full", "experts"))
    assert 1.3 < mixture / dense < 2  # Two of its four experts, each as large as the dense layer.


@pytest.fixture
def bare_file(hub, home, parrot, tmp_path):
    """A target, with a model of its vocabulary on the hub and in the user's registry."""
    path = parrot(SAYING)
    hub.publish("org/chick", parrot_folder(tmp_path / "chick", SAYING).iterdir())
    (home / "models.toml").write_text(
        '[models.chick]\nsafetensors = "org/chick"\nbillions = 0.00001\n'
        f'vocabulary = "{traits_of(path).vocabulary}"'
    )
    return path


def reply(*options):
    result = command.specchat("--json", "--draft-length", 3, "--no-lookup", *options, stdin="hi")
    assert result.returncode == 0 and SAYING.encode() in result.stdout, result.stderr
    return b'"chick"' in result.stdout, result.stderr.decode().splitlines()


def test_the_first_use_says_what_it_fetches_and_how_to_decline(bare_file, hub):
    assert reply("-m", bare_file, "--draft", "lookup") == (False, []) and not hub.requests
    drafted, (first, *_) = reply("-m", bare_file)
    assert drafted and first.startswith("chick is a small model") and "--draft lookup" in first
    hub.requests.clear()
    assert reply("-m", bare_file) == (True, []) and not hub.requests


@pytest.mark.parametrize("paired", [False, True], ids=["found", "the pair's own"])
def test_without_the_hub_the_reply_goes_on_after_one_line(bare_file, hub, paired):
    if paired:
        command.output("models", "add", "bird", bare_file, "chick")
    model, hub.refusal = "bird" if paired else bare_file, (503, {})
    drafted, (line,) = reply("-m", model, "--offline")
    assert not drafted and line.startswith("Lookup drafts alone.") and "offline" in line
    hub.refusal = (403, {})
    drafted, (line,) = reply("-m", model)
    assert not drafted and line.startswith("Lookup drafts alone.") and "org/chick" in line
    assert "org/chick" in command.error("-m", model, "--draft", "chick", stdin="hi")
    hub.refusal = None
    assert reply("-m", model)[0]


def test_show_names_and_pull_fetches_the_draft_of_a_bare_file(bare_file):
    before = command.as_json("models", "show", bare_file)
    command.output("models", "pull", bare_file)
    after = command.as_json("models", "show", bare_file)
    assert (before["draft"], before["draft_path"]) == ("chick", None) and after["downloaded"]
    assert reply("-m", bare_file, "--offline") == (True, [])


def test_the_api_logs_the_same_notice(home, parrot, tmp_path, caplog):
    path, folder = parrot(SAYING), parrot_folder(tmp_path / "chick", SAYING)
    (home / "models.toml").write_text(
        f'[models.chick]\npath = "{folder}"\ntype = "q8_0"\nbillions = 0.00001\n'
        f'vocabulary = "{traits_of(path).vocabulary}"'
    )
    with caplog.at_level(logging.WARNING, "specchat"), specchat.load(path) as llm:
        assert "drafted by chick and lookup" in llm.info.description
    assert caplog.messages[0].startswith("chick is a small model")


def test_a_model_with_no_draft_that_pays_is_told_why_once(parrot, monkeypatch, caplog):
    found = replace(traits_of(parrot(SAYING)), pass_bytes=3e8)
    monkeypatch.setattr(draft_choice, "traits_of", lambda _: found)
    for _ in range(2):
        specchat.load(parrot(SAYING)).close()
    (line,) = caplog.messages
    assert "only 300 MB" in line and "--draft FILE" in line


@pytest.mark.parametrize(("kind", "way"), [("full", ":q4_k_m"), ("recurrent", "A ready GGUF")])
def test_a_slow_load_names_its_backend_its_size_and_a_quicker_way(
    tiny, monkeypatch, caplog, kind, way
):
    monkeypatch.setattr(weights, "_SLOW_TO_LOAD", 0)
    specchat.load(tiny(kind, "pytorch"), backend="pytorch", device="cpu").close()
    specchat.load(tiny(kind, "pytorch"), device="cpu").close()
    (line,) = caplog.messages
    assert "runs on PyTorch" in line and " kB" in line and way in line
