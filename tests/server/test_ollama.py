"""The official clients against a real server: Ollama's protocol, embeddings and images."""

import base64
import json
import sys

import anthropic
import numpy as np
import ollama
import openai
import pytest

from tests.server.test_agents import ARGUMENTS, FAMILY, QUESTION, SCHEMA, SCRIPTED
from tests.support.command import error
from tests.support.models.embedding import bert
from tests.support.models.projectors import picture, seeing_parrot
from tests.support.server import serving

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]


@pytest.fixture(scope="module")
def server(parrot, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    model = seeing_parrot(parrot, folder, "Unused.", template=FAMILY.template)
    vector, program = bert(folder / "bert.gguf"), [sys.executable, "-c", SCRIPTED]
    with serving("-m", model, "--embed", folder / "bert.gguf", program=program) as server:
        server.vector, server.folder = vector, folder
        yield server


@pytest.fixture
def client(server):
    return ollama.Client(f"http://127.0.0.1:{server.port}")


@pytest.mark.parametrize("streamed", [False, True])
def test_a_tool_loop(client, streamed):
    def ask(*messages):
        reply = client.chat("parrot:latest", messages, tools=TOOLS, stream=streamed)
        parts = [*reply] if streamed else [reply]
        assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
        assert parts[-1].done_reason == "stop" and parts[-1].eval_duration > 1000
        texts = {k: "".join(p.message.get(k) or "" for p in parts) for k in ("content", "thinking")}
        calls = [call for part in parts for call in part.message.tool_calls or ()]
        return ollama.Message(role="assistant", tool_calls=calls, **texts)

    (call,) = (first := ask(QUESTION)).tool_calls
    assert (first.thinking, first.content) == ("Hm.", "I will look.")
    assert (call.function.name, call.function.arguments) == ("weather", ARGUMENTS)
    result = {"role": "tool", "content": "Sleet", "tool_name": "weather"}
    assert ask(QUESTION, first, result).content == "Sleet, then."


def test_options_a_schema_and_the_other_prompts(client):
    short = client.generate(
        "parrot", "Rain?", think=False, options={"num_predict": 5, "num_ctx": 9}
    )
    assert (short.response, short.thinking, short.done_reason) == ("Sleet", None, "length")
    assert client.generate("parrot", "Hi", think=False, options={"stop": [","]}).response == "Sleet"
    schema = {"properties": {"wet": {"type": "boolean"}}, "required": ["wet"], "type": "object"}
    shaped = client.chat("parrot", [QUESTION], format=schema).message.content
    assert isinstance(json.loads(shaped)["wet"], bool)
    assert client.generate("parrot", "<|im_start|>a", raw=True).prompt_eval_count == 2
    assert client.generate("parrot", "a = ", suffix="\nb = 2").done


def test_a_stream_is_lines_of_json_by_default(server):
    body = {"model": "parrot", "messages": [{"role": "user", "content": "Slowly."}], "tools": None}
    response = server.send("/api/chat", body).getresponse()
    lines = [*map(json.loads, response.read().decode().removesuffix("\n").split("\n"))]
    assert response.headers["content-type"] == "application/x-ndjson" and len(lines) > 3
    assert all({"model", "created_at", "done"} <= line.keys() for line in lines)


def test_models_are_listed_shown_and_unloaded(server, client):
    assert [model.model for model in client.list().models] == ["parrot:latest", "bert:latest"]
    shown = client.show("parrot")
    assert {*shown.capabilities} == {"completion", "insert", "tools", "thinking", "vision"}
    assert shown.modelinfo["llama.context_length"] == 8192 and shown.parameters == "num_ctx 8192"
    assert server.call("/api/show", {"name": "bert"})[1]["capabilities"] == ["embedding"]
    assert [*map(int, server.call("/api/version")[1]["version"].split("."))] >= [0, 6, 4]
    assert client.generate("parrot", keep_alive=0).done_reason == "unload"
    assert [model.name for model in client.ps().models] == ["bert:latest"]
    assert client.chat("parrot").done_reason == "load" and client.ps().models[0].expires_at.year


def test_an_unknown_name_is_never_the_default(client):
    for ask in (client.chat, client.generate, client.show, client.embed):
        with pytest.raises(ollama.ResponseError, match="'llama3' not found") as caught:
            ask("llama3")
        assert caught.value.status_code == 404 and isinstance(caught.value.error, str)


def test_embeddings_are_transformers_own(server, client):
    texts = [" ".join("abcdefg"[: 1 + n % 7] * (1 + n % 9)) for n in range(70)]
    right = np.array([*map(server.vector, texts)])
    np.testing.assert_allclose(client.embed("bert", texts).embeddings, right, atol=3e-3)
    (one,) = server.client.embeddings.create(model="any", input=texts[1], dimensions=8).data
    np.testing.assert_allclose(
        one.embedding, right[1, :8] / np.linalg.norm(right[1, :8]), atol=5e-3
    )
    for wrong in ("a " * 31, [], [[10**6]]):
        with pytest.raises(openai.BadRequestError, match="nput"):
            server.client.embeddings.create(model="any", input=wrong)


def test_each_kind_of_model_is_sent_to_its_own_option(server):
    assert "--embed" in error("generate", "-m", server.folder / "bert.gguf", "Hi")
    model = server.folder / "parrot.gguf"
    assert "no embedding model" in error("serve", "--port", 0, "-m", model, "--embed", model)


def test_each_dialect_gives_the_model_the_same_image(server, client):
    data, url = base64.b64encode(picture(1)).decode(), f"http://127.0.0.1:{server.port}"
    spelled, text = f"data:image/png;base64,{data}", {"type": "text", "text": "Rain?"}

    def user(*parts):
        return [{"role": "user", "content": [*parts]}]

    first = client.chat("parrot", [QUESTION | {"images": [picture(1)]}]).prompt_eval_count
    assert first >= 64 + client.chat("parrot", [QUESTION]).prompt_eval_count
    assert client.generate("parrot", "Rain?", images=[data]).prompt_eval_count == first
    image = {"type": "image_url", "image_url": {"url": spelled}}
    usage = server.client.chat.completions.create(model="any", messages=user(image, text)).usage
    assert usage.prompt_tokens_details.cached_tokens == first - 1
    parts = {"type": "input_image", "image_url": spelled}, text | {"type": "input_text"}
    usage = server.client.responses.create(model="any", input=user(*parts)).usage
    assert usage.input_tokens_details.cached_tokens == first - 1
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    usage = (
        anthropic.Anthropic(base_url=url, api_key="unused")
        .messages.create(
            model="any", max_tokens=9, messages=user(image, text), thinking={"type": "adaptive"}
        )
        .usage
    )
    assert usage.cache_read_input_tokens == first - 1


def test_a_bad_image_is_refused_once_and_no_url_is_fetched(server):
    cut = "data:image/png;base64," + base64.b64encode(picture(1)[:99]).decode()
    for url, named in ((cut, "damaged"), (f"http://127.0.0.1:{server.port}/a.png", "not a URL")):
        messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
        status, reply = server.call("/v1/chat/completions", {"messages": messages})
        assert status == 400 and named in reply["error"]["message"]
        assert server.call("/v1/chat/completions", {"messages": [*messages, QUESTION]})[0] == 200
