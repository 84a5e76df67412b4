"""The official client, against a real server on a real model in float32."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.server import serving

pytestmark = pytest.mark.real_models

STORY = "Write a very long story about a lighthouse."


@pytest.fixture(scope="module", params=["llamacpp", "pytorch"])
def server(request):
    model = ("-m", "smollm2-135m", "--dtype", "float32", "--backend", request.param)
    with serving(*model, "--slots", 8, "--ctx-size", 512) as server:
        yield server


def chat(server, content, **options):
    options = {"temperature": 0, "max_tokens": 24, **options}
    messages = [{"role": "user", "content": content}]
    return server.client.chat.completions.create(model="any", messages=messages, **options)


def text_of(reply):
    return reply.choices[0].message.content


def test_a_stream_is_the_whole_reply_in_parts(server):
    whole = chat(server, "What is the capital of France?")
    assert "Paris" in text_of(whole) and whole.choices[0].finish_reason == "stop"
    parts = [{"type": "text", "text": "What is the capital of France?"}]
    *chunks, last = chat(server, parts, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text_of(whole)
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == (
        "assistant",
        "stop",
    )
    assert last.choices == [] and last.usage.total_tokens == whole.usage.total_tokens
    assert last.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1


def test_completions_with_stop_length_and_suffix(server):
    def complete(prompt, **options):
        reply = server.client.completions.create(model="", prompt=prompt, temperature=0, **options)
        return reply.choices[0].text, reply.choices[0].finish_reason

    assert complete("1, 2, 3, 4,", stop=[" 7"]) == (" 5, 6,", "stop")
    assert complete("1, 2, 3, 4,", max_tokens=3) == (" 5,", "length")
    assert complete("def add(a, b):\n    return (a + ", suffix=")\n") == ("b", "stop")
    assert [model.id for model in server.client.models.list()] == ["smollm2-135m"]


def test_a_prediction_is_counted_and_changes_no_text(server):
    plain = chat(server, STORY)
    prediction = {"type": "content", "content": text_of(plain) + " zebra zebra"}
    accepted_before = server.metric("accepted_tokens_total")
    predicted = chat(server, STORY, prediction=prediction)
    details = predicted.usage.completion_tokens_details
    assert text_of(predicted) == text_of(plain)
    assert details.accepted_prediction_tokens == 24 and 2 <= details.rejected_prediction_tokens <= 4
    assert server.metric("accepted_tokens_total") > accepted_before


def test_a_seeded_request_gives_the_same_text_alone_and_among_seven_others(server):
    def ask(n):
        prompt = f"Name {n + 2} animals. " * (n % 3 + 1)
        return text_of(chat(server, prompt, temperature=0.8, seed=n, max_tokens=10))

    alone = [ask(n) for n in range(8)]
    with ThreadPoolExecutor(8) as clients:
        assert list(clients.map(ask, range(8))) == alone


def test_closing_a_stream_cancels_its_request(server):
    with chat(server, STORY, stream=True, max_tokens=400) as stream:
        next(stream)
    server.wait('requests_total{ending="cancelled"}', 1)
    assert server.metric("live_requests") == 0
    assert server.metric("time_to_first_token_seconds_count") > 0


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"n": 2}, "n"),
        ({"logprobs": True}, "logprobs"),
        ({"frequency_penalty": 0.5}, "frequency_penalty"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"temperature": -1}, "temperature"),
        (
            {"content": [{"type": "image_url", "image_url": {"url": "x"}}]},
            "messages.0.content.0.type",
        ),
    ],
)
def test_a_field_that_is_not_supported_is_named(server, options, field):
    with pytest.raises(openai.BadRequestError, match=f"'{field}'") as raised:
        chat(server, **{"content": "hi", **options})
    assert raised.value.param == field


def test_fields_that_ask_for_nothing_pass_and_a_long_prompt_does_not(server):
    assert text_of(chat(server, "hi", n=1, frequency_penalty=0, user="me", max_tokens=2))
    for words in (600, 100_000):
        with pytest.raises(openai.BadRequestError) as raised:
            chat(server, "word " * words, stream=True)
        assert raised.value.code == "context_length_exceeded"
