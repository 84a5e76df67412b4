"""Requests in the shapes that editors' extensions send."""

import json

import pytest

from specchat.server.dialects.llamacpp import InfillExchange
from specchat.server.dialects.openai import chat_exchange, completion_exchange
from tests.support.scripted import spelled
from tests.support.server import served, serving

CHAT, USER = "/v1/chat/completions", [{"role": "user", "content": "Hi"}]
MARKED = "<|fim_prefix|>a<|fim_suffix|>b <|im_end|><|fim_middle|>"


@pytest.fixture(scope="module")
def model(parrot):
    return parrot("x = 1", infill=True, markers=("<|repo_name|>", "<|file_sep|>"))


@pytest.fixture(scope="module")
def server(model):
    with serving("-m", model) as server:
        yield server


def test_llama_vscode_gets_its_three_completions_from_one_reading(server):
    body = {"input_prefix": "# a long line\n" * 9, "input_suffix": "\n", "input_extra": []}
    body |= {"prompt": "", "n_predict": 128, "n_cmpl": 3, "top_k": 40, "top_p": 0.99}
    body |= {"samplers": ["top_k", "top_p", "infill"], "t_max_predict_ms": 60_000, "stream": False}
    status, replies = server.call("/infill", body)
    assert status == 200 and [reply["content"] for reply in replies] == ["x = 1"] * 3
    assert [reply["timings"]["prompt_n"] for reply in replies[1:]] == [1, 1]


@pytest.mark.parametrize(
    "fields",
    [
        {"samplers": ["min_p", "temperature"], "id_slot": 1, "cache_prompt": True, "min_p": 0.1},
        {"samplers": "edkypmxt", "dynatemp_range": 0, "dynatemp_exponent": 1, "typical_p": 1},
        {"xtc_probability": 0, "xtc_threshold": 0.1, "repeat_last_n": 64, "dry_multiplier": 0},
        {"dry_base": 1.75, "dry_allowed_length": 2, "dry_penalty_last_n": -1},
        {"max_tokens": -1, "timings_per_token": False},
        {"presence_penalty": 0.5, "frequency_penalty": -0.2},
        {"tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "none"},
        {"messages": [*USER, {"role": "assistant", "content": None}, *USER]},
        {"reasoning_effort": "low", "chat_template_kwargs": {"messages": 1, "any": [True]}},
    ],
)
def test_ordinary_chat_fields_are_served(server, fields):
    status, reply = server.call(CHAT, {"messages": USER, "seed": 0} | fields)
    assert status == 200 and reply["choices"][0]["message"]["content"] == "x = 1"


def test_a_template_is_applied_with_no_reply(server):
    prompt = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert server.call("/apply-template", {"messages": USER}) == (200, {"prompt": prompt})
    assert server.call("/apply-template", {"messages": []})[0] == 400


def test_llama_vim_can_have_a_chat_read_ahead(server):
    body = {"messages": USER, "samplers": [], "n_predict": 0, "response_fields": [""]}
    assert server.call(CHAT, body)[1]["choices"][0]["message"]["content"] == ""


def test_continue_streams_from_the_native_route(server):
    body = {"prompt": MARKED, "stream": True, "n_predict": 50, "stop": ["<|endoftext|>"]}
    events = server.call("/completion", body | {"mirostat": 0})[1].split("\n\n")[:-1]
    assert "".join(json.loads(e.removeprefix("data: "))["content"] for e in events) == "x = 1"


def test_markers_act_in_a_completion_s_prompt_and_not_in_a_message(model):
    def controls(exchange, body):
        prompt = exchange(llm, json.dumps(body).encode()).tally.request.prompt
        return spelled(llm.tokenizer, [t for t in prompt if not llm.tokenizer.pieces[t]])

    with served(model) as llm:
        fim = "<|fim_prefix|><|fim_suffix|><|fim_middle|>"
        assert controls(completion_exchange, {"prompt": MARKED}).replace("<|im_end|>", "") == fim
        assert controls(completion_exchange, {"prompt": "<|im_start|>user"}) == "<|im_start|>"
        assert "fim" not in controls(chat_exchange, {"messages": [USER[0] | {"content": MARKED}]})


def test_extra_files_go_in_the_model_s_repository_format(model):
    extra = [{"filename": "src/db.py", "text": "import os\n"}]
    body = {"input_prefix": "a", "input_suffix": "b", "input_extra": extra}
    with served(model) as llm:
        prompt = InfillExchange(llm, json.dumps(body).encode()).tally.request.prompt
        assert spelled(llm.tokenizer, prompt) == (
            "<|repo_name|>project\n<|file_sep|>src/db.py\nimport os\n<|file_sep|>current\n"
            "<|fim_prefix|>a<|fim_suffix|>b<|fim_middle|>"
        )


def test_each_request_gets_a_line_in_the_log_without_its_text(model):
    with serving("-m", model) as server:
        server.call(CHAT, {"messages": [{"role": "user", "content": "A secret"}]})
        server.call(CHAT, {"messages": USER, "echo\x1b[2J": True})
        server.call(CHAT, {}, Origin="https://other.example")
        lines = [server.process.stderr.readline() for _ in range(3)]
    assert [line.split()[1:4] for line in lines] == [
        ["POST", CHAT, s] for s in ("200", "200", "403")
    ]
    assert "secret" not in lines[0] and "left out: echo␛[2J" in lines[1]
