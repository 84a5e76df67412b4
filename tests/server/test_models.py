"""A server with no -m, which loads the pair that a request names."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import serving


@pytest.fixture(autouse=True)
def registry(home, parrot, tmp_path):
    (tmp_path / "bad.gguf").write_bytes(b"GGUF")
    targets = {"one": parrot("First."), "two": parrot("Second."), "bad": tmp_path / "bad.gguf"}
    pairs = "".join(f'[pairs.{name}]\ntarget = "{path}"\n' for name, path in targets.items())
    (home / "models.toml").write_text(f'version = 1\ndefault = "one"\n{pairs}')


def ask(server, model):
    reply = server.client.chat.completions.create(
        model=str(model), messages=[{"role": "user", "content": "Hi"}]
    )
    return reply.model, reply.choices[0].message.content


def test_a_request_picks_among_the_downloaded_pairs_and_nothing_else(parrot):
    with serving("--keep-alive", "0") as server:
        assert [model.id for model in server.client.models.list()] == ["one", "two", "bad"]
        replies = ThreadPoolExecutor(4).map(lambda name: ask(server, name), ["one", "two"] * 6)
        assert [*replies] == [("one", "First."), ("two", "Second.")] * 6
        for name in ("gpt-4o", "smollm2", "org/repo", "two:f16", parrot("Second.")):
            assert ask(server, name) == ("one", "First.")
        assert server.call("/v1/completions", {"model": "bad", "prompt": "a"})[0] == 503
        assert server.call("/v1/completions", [1])[0] == 400
        assert server.metric('requests_total{ending="stop"}') == 17
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_a_named_model_is_the_only_one():
    with serving("-m", "two") as server:
        assert ask(server, "one") == ("two", "Second.")


def test_a_mistake_in_the_registry_leaves_the_loaded_models_running(home):
    with serving("--keep-alive", "1m") as server:
        before = [ask(server, name) for name in ("one", "two")]
        (home / "models.toml").write_text("version = 1\n[pairs.one\n")
        assert [ask(server, name) for name in ("one", "two")] == before
        assert server.call("/v1/models")[0] == 200
