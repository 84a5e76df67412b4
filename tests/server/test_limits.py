import http.client
import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.command import FAULTY, error
from tests.support.server import serving

ROUTE, SHORT = "/v1/completions", {"prompt": "hi", "max_tokens": 4}
LONG = {"prompt": "hi", "max_tokens": 8000}


@pytest.fixture(scope="module")
def model(parrot):
    return parrot("a = 1\n    b = 2\nc = 3\n", endless=True, infill=True)


@pytest.fixture(scope="module")
def server(model):
    with serving("-m", model, "--allow-origin", "https://mine.example") as server:
        yield server


def test_infill_as_editors_call_it(server):
    body = {
        "input_prefix": "def f():\n",
        "input_suffix": "\nprint(f())\n",
        "input_extra": [{"filename": "/etc/passwd", "text": "import os\n", "time": 1}],
        "prompt": "    ",
        "n_predict": 64,
        "n_indent": 4,
        "top_k": 40,
        "top_p": 0.9,
        "samplers": ["top_k", "top_p", "infill"],
        "cache_prompt": True,
        "t_max_prompt_ms": 500,
        "t_max_predict_ms": 60_000,
    }
    assert server.call("/infill", body | {"n_predict": 0})[1]["content"] == ""
    _, reply = server.call("/infill", body | {"response_fields": ["content", "timings/prompt_n"]})
    assert reply == {"content": "a = 1\n    b = 2", "timings/prompt_n": 1}
    _, stream = server.call("/infill", body | {"stream": True})
    events = [json.loads(line.removeprefix("data: ")) for line in stream.split("\n\n")[:-1]]
    assert "".join(event["content"] for event in events) == reply["content"] and events[-1]["stop"]
    assert events[-1]["tokens_evaluated"] < 70  # The named file was not read.


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:1"}, 200),
        ({"Origin": "https://mine.example"}, 200),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Content-Length": str((64 << 20) + 1)}, 413),
    ],
)
def test_who_may_call(server, headers, status):
    assert server.call(ROUTE, SHORT, **headers)[0] == status


@pytest.mark.parametrize(
    "body",
    ["", "{", "[]", b"\xff", "[" * 9999, {}, {"prompt": ""}, {"prompt": [10**9]}, {"prompt": 3}],
)
def test_a_malformed_body_gets_400(server, body):
    status, reply = server.call(ROUTE, body)
    assert status == 400 and reply["error"]["message"]


def test_the_model_field_loads_nothing_and_no_path_is_told(server, parrot):
    _, reply = server.call(ROUTE, SHORT | {"model": str(parrot("hello"))})
    assert reply["choices"][0]["text"].startswith("a = ") and reply["model"] == "parrot"


def test_beyond_loopback_it_needs_a_key(model):
    assert "--api-key" in error("serve", "--host", "0.0.0.0")
    with serving("-m", model, "--api-key", "sesame") as server:
        keys = ("", "Bearer wrong", "Bearer sésame", "Bearer sesame")
        assert [server.call(ROUTE, SHORT, Authorization=k)[0] for k in keys] == [401, 401, 401, 200]
        assert (server.call("/health")[0], server.call("/metrics")[0]) == (200, 401)
        assert "Cannot listen" in error("serve", "--port", server.port)


def test_a_full_queue_answers_429_and_a_client_that_leaves_makes_room(real_models):
    counting = {"prompt": "1, 2, 3, 4,", "max_tokens": 8000, "temperature": 0, "n": 3}
    with serving("-m", "smollm2-135m", "--slots", 1, "--queue", 1) as server:
        clients = [server.send(ROUTE, counting) for _ in range(2)]
        server.wait("live_requests", 1)
        server.wait("queue_length", 5)  # A request takes one place for all of its replies.
        assert server.call(ROUTE, SHORT)[0] == 429
        for client in clients:
            client.close()
        server.wait('requests_total{ending="cancelled"}', 6)
        assert server.call(ROUTE, SHORT)[0] == 200


def test_a_client_that_never_reads_stalls_nobody(model):
    with serving("-m", model, "--slots", 1, "--draft", "none") as server:
        deaf = server.send(ROUTE, LONG | {"stream": True, "max_tokens": 3000})
        server.wait("generated_tokens_total", 3000)
        assert server.call(ROUTE, SHORT)[0] == 200
        assert deaf.getresponse().read().endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_shutdown_drains(model, stop):
    with serving("-m", model, "--slots", 1, "--draft", "none") as server:
        clients = [server.send(ROUTE, LONG | {"max_tokens": 900}) for _ in range(2)]
        server.wait("live_requests", 1)
        server.wait("queue_length", 1)
        server.process.send_signal(stop)
        replies = [json.load(client.getresponse()) for client in clients]
        assert [reply["usage"]["completion_tokens"] for reply in replies] == [900, 900]
        assert server.process.wait() == 0
        logged = server.process.stderr.read().splitlines()
        assert [f"POST {ROUTE} 200" in line and "reply 900" in line for line in logged] == [
            True
        ] * 2


def test_every_good_request_is_answered_among_bad_ones(server):
    def request(n):
        if n % 10 == 0:
            return server.call(ROUTE, '{"prompt": ')[0]
        if n % 10 == 1:
            return server.send(ROUTE, LONG | {"stream": n % 20 == 1}).close()
        return server.call(ROUTE, SHORT | {"prompt": f"hi {n}"})[1]["choices"][0]["text"]

    with ThreadPoolExecutor(16) as clients:
        assert list(clients.map(request, range(300))) == [400, None, *["a = 1\n  "] * 8] * 30
    server.wait("live_requests", 0)


def test_the_panel_shows_each_live_request_and_the_totals(terminal, real_models):
    screen = terminal("serve", "-m", "smollm2-135m", "--port", 0)
    port = int(re.search(r"127.0.0.1:(\d+)", screen.wait("0 of 4 slots"))[1])
    clients = [http.client.HTTPConnection("127.0.0.1", port) for _ in range(2)]
    for client in clients:
        client.request("POST", ROUTE, json.dumps(LONG | {"prompt": "1, 2, 3,", "temperature": 0}))
    screen.wait(lambda text: len(re.findall(r"completion +\d+ tokens.*◆", text)) == 2)
    for client in clients:
        client.close()
    screen.wait("2 cancelled")
    screen.press("\x03")
    assert screen.finish() == 0


def test_too_many_stop_strings_are_refused_with_the_limit(server):
    status, answer = server.call("/v1/completions", {"prompt": "a", "stop": ["x"] * 50_000})
    assert status == 400 and "at most 64 items" in answer["error"]["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_failure_of_the_servers_own_is_logged(model, stream):
    with serving("-m", model, program=FAULTY) as server:
        server.call("/v1/completions", {"prompt": "a", "stream": stream})
        server.process.terminate()
        assert "A request failed: ZeroDivisionError" in server.process.stderr.read()


def optional_strings(count):
    keys = {f"key{n}": {"type": "string", "maxLength": 2} for n in range(count)}
    return {"type": "object", "properties": keys}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"$ref": "#"}, "leads only back to itself"),
        ({"items": {"$ref": "#/$defs/a"}, "$defs": {"a": {"$ref": "#/items"}}}, "back to itself"),
        ({"type": "array", "items": optional_strings(2000)}, "the limit is 1000"),
        (optional_strings(499), None),
        (optional_strings(1000), None),
        ({"type": "array", "items": {"$ref": "#"}}, None),
    ],
)
def test_a_schema_is_served_or_refused_with_its_cause(server, schema, cause):
    status, reply = server.call(ROUTE, {"prompt": "hi", "max_tokens": 12, "json_schema": schema})
    assert status == (400 if cause else 200), reply
    assert not cause or cause in reply["error"]["message"]


def test_an_image_is_refused_in_plain_words(server):
    parts = [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": "x"}}]
    body = {"messages": [{"role": "user", "content": parts}]}
    status, reply = server.call("/v1/chat/completions", body)
    assert (status, reply["error"]["param"]) == (400, "messages.0.content.1.type")
    assert reply["error"]["message"].startswith("Images are not supported")
