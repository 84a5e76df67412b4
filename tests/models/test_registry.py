import re

import pytest

from specchat.errors import UserError
from specchat.loading import advice
from specchat.models.names import resolve, resolve_pair
from specchat.models.registry import load_registry
from specchat.models.store import estimated_size
from tests.support.command import as_json, error, output


def test_every_shipped_pair_has_a_head_or_a_smaller_draft():
    registry = load_registry()
    for name in registry.pairs.keys() - {"smolvlm"}:  # No model is small enough to draft for it.
        target, draft = resolve_pair(name, registry)
        assert target.head or resolve(draft, registry).billions < target.billions / 2
    assert "-it-" in resolve(registry.pairs["gemma3"].draft, registry).gguf
    assert set(registry.strongest_first) <= set(registry.pairs)


@pytest.mark.parametrize(
    ("gigabytes", "pair"),
    [
        (24, "qwen3.8"),
        (21, "gemma4-large"),
        (12, "gemma4"),
        (4, "qwen3.5"),
        (2, "smollm2"),
        (1, None),
    ],
)
def test_the_strongest_pair_that_fits(gigabytes, pair):
    assert advice.strongest_suitable(load_registry(), gigabytes * 10**9) == pair


@pytest.mark.parametrize(
    ("gigabytes_a_second", "pair"),
    [(400, "qwen3.8"), (40, "gemma4-large"), (12, "gemma4-small"), (9, "smollm2"), (4, None)],
)
def test_the_advice_is_a_pair_that_would_reply_at_reading_speed(gigabytes_a_second, pair):
    assert advice.strongest_suitable(load_registry(), 24e9, gigabytes_a_second * 1e9) == pair


def test_the_advice_gives_its_estimated_rate(monkeypatch):
    monkeypatch.setattr(advice.machine, "free_memory", lambda: 24 * 10**9)
    assert advice.read_bandwidth() > 0
    monkeypatch.setattr(advice, "read_bandwidth", lambda: 12e9)
    assert re.search(r"is gemma4-small.* 7 tokens/s", advice.stronger_pair(load_registry()))


def test_a_file_s_stated_size_is_not_taken_for_another_type_s():
    registry = load_registry()
    assert estimated_size(resolve("qwen3.8-27b", registry)) == 19e9
    assert estimated_size(resolve("qwen3.8-27b:q8_0", registry)) == pytest.approx(28.6e9, rel=0.02)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[pairs.mine\n", "not valid TOML.*line 1"),
        ('[pairs.mine]\ntraget = "x"', r"pairs\.mine\.traget.*Did you mean target"),
        ('[pairs.mine]\ndraft = "x"', r"pairs\.mine has no target"),
        ("[pairs.mine]\ntarget = 3", r"pairs\.mine\.target must be text"),
        ('[pairs.q2.5]\ntarget = "x"', "Quote a name with a dot"),
        ('[models.mine]\ntype = "f16"', r"models\.mine has no weights"),
        ('[pairs.mine]\ntarget = "smolm2-135m"', r"pairs\.mine\.target.*smollm2-135m"),
        ('[pairs.mine]\ntarget = "mine"', r"pairs\.mine\.target"),
        ("version = 2", "version 2.*Upgrade"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(home, content, message):
    (home / "models.toml").write_text(content)
    with pytest.raises(UserError, match=rf"home/models\.toml.*{message}"):
        resolve_pair("mine", load_registry())


def test_add_and_rm_keep_the_users_comments_and_files(home, parrot):
    own = '# Mine.\r\ndefault = "bird"  # For now.\r\n'
    (home / "models.toml").write_text(own, newline="")
    target, draft = parrot("hello"), parrot("help")
    output("models", "add", "bird", target, draft)
    assert (home / "models.toml").read_bytes().startswith(own.encode())
    assert "--replace" in error("models", "add", "bird", target)
    assert output("hi") == "hello"

    shown = as_json("models", "show", "bird")
    assert (shown["target_path"], shown["draft_path"]) == (str(target), str(draft))
    listed = {pair["name"]: pair for pair in as_json("models", "list")}
    assert listed["bird"]["downloaded"] and listed["bird"]["fits"]
    assert not listed["smollm2"]["downloaded"] and listed["smollm2"]["size_bytes"] > 1e9
    assert "bird (default)" in output("models", "list")

    output("models", "rm", "bird")
    assert (home / "models.toml").read_bytes().strip() == own.encode().strip()
    assert target.exists() and draft.exists()
