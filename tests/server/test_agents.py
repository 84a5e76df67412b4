"""Anthropic's and OpenAI's own clients against a real server, whose model's logits are scripted."""

import json
import sys
from pathlib import Path

import anthropic
import openai
import pytest

from tests.support.server import serving
from tests.support.templates import FAMILIES

FAMILY = next(family for family in FAMILIES if family.name == "qwen3")
SCRIPTED = f"""
import sys, time, pytest
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from specchat.cli.app import main
from specchat.server import app
from tests.support.scripted import recite

def script(prompt):
    time.sleep(0.7 * ("Slowly" in prompt))
    thinks = "" if prompt.endswith("</think>\\n\\n") else {FAMILY.thinks!r}
    calls = '"weather"' in prompt and "Sleet" not in prompt
    return thinks + ("I will look.\\n" + {FAMILY.call!r} if calls else "Sleet, then.")

recite(pytest.MonkeyPatch(), script)
app._LONGEST_SILENCE = 0.5
main()
"""
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}
ARGUMENTS = {"city": "Oslo", "days": 2}
QUESTION = {"role": "user", "content": "Rain?"}
KEY = {"x-api-key": "key"}


@pytest.fixture(scope="module")
def server(parrot):
    model = parrot("Unused.", template=FAMILY.template)
    with serving("-m", model, "--api-key", "key", program=[sys.executable, "-c", SCRIPTED]) as one:
        yield one


@pytest.fixture
def claude(server):
    url = f"http://127.0.0.1:{server.port}"
    return anthropic.Anthropic(
        base_url=url, api_key="key", max_retries=0, _strict_response_validation=True
    )


@pytest.fixture
def gpt(server):
    url = f"http://127.0.0.1:{server.port}/v1"
    return openai.OpenAI(
        base_url=url, api_key="key", max_retries=0, _strict_response_validation=True
    )


def prompt_tokens(server, path, body):
    status, reply = server.call(path, body, **KEY)
    assert status == 200, reply
    usage = reply["usage"]
    return usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_tool_loop_in_anthropics_words(claude, streamed):
    options = {"model": "any", "tools": [{"name": "weather", "input_schema": SCHEMA}]}
    options["thinking"] = {"type": "adaptive"}

    def ask(messages):
        if not streamed:
            return claude.messages.create(messages=messages, max_tokens=300, **options)
        with claude.messages.stream(messages=messages, max_tokens=300, **options) as stream:
            return stream.get_final_message()

    thought, said, call = (first := ask([QUESTION])).content
    assert (thought.thinking, said.text, first.stop_reason) == ("Hm.", "I will look.", "tool_use")
    assert (call.name, call.input) == ("weather", ARGUMENTS)
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Sleet"}
    turns = [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    second = ask([QUESTION, *turns])
    assert (second.content[-1].text, second.stop_reason) == ("Sleet, then.", "end_turn")
    counted = claude.messages.count_tokens(messages=[QUESTION, *turns], **options).input_tokens
    assert counted == second.usage.input_tokens + second.usage.cache_read_input_tokens
    assert second.usage.cache_read_input_tokens >= first.usage.input_tokens


@pytest.mark.parametrize("streamed", [False, True])
def test_a_tool_loop_in_responses(gpt, streamed):
    options = {
        "model": "any",
        "tools": [{"type": "function", "name": "weather", "parameters": SCHEMA}],
    }

    def ask(items):
        if not streamed:
            return gpt.responses.create(input=items, **options)
        with gpt.responses.stream(input=items, **options) as stream:
            events = list(stream)
            assert [event.sequence_number for event in events] == [*range(len(events))]
            return stream.get_final_response()

    thought, _, call = (first := ask([QUESTION])).output
    assert (thought.content[0].text, first.output_text) == ("Hm.", "I will look.")
    assert (call.name, json.loads(call.arguments)) == ("weather", ARGUMENTS)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Sleet"}
    second = ask([QUESTION, *first.output, result])
    assert (second.output_text, second.status) == ("Sleet, then.", "completed")
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens


def test_each_says_why_a_reply_ended(claude, gpt):
    ask = {"model": "any", "messages": [QUESTION]}
    stopped = claude.messages.create(**ask, max_tokens=99, stop_sequences=[","])
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", ",")
    cut = claude.messages.create(
        **ask, max_tokens=62, tools=[{"name": "weather", "input_schema": SCHEMA}]
    )
    assert (cut.stop_reason, [block.type for block in cut.content]) == ("max_tokens", ["text"])
    short = gpt.responses.create(model="any", input="Rain?", max_output_tokens=3)
    assert (short.status, short.incomplete_details.reason) == ("incomplete", "max_output_tokens")


@pytest.mark.parametrize("size", [9000, 900_000])
def test_a_prompt_that_is_too_long_gets_the_error_on_which_its_client_compacts(server, size):
    long = [{"role": "user", "content": "x" * size}]
    status, body = server.call("/v1/messages", {"messages": long, "stream": True}, **KEY)
    assert (status, body["type"], body["error"]["type"]) == (400, "error", "invalid_request_error")
    assert body["error"]["message"].startswith("prompt is too long: ")
    for path, field in (("/v1/responses", "input"), ("/v1/chat/completions", "messages")):
        error = server.call(path, {field: long}, **KEY)[1]["error"]
        assert error["code"] == "context_length_exceeded" and "maximum context" in error["message"]
    stream = server.call("/v1/responses", {"input": long, "stream": True}, **KEY)[1]
    last = json.loads(stream.rpartition("data: ")[2])
    assert last["type"] == "response.failed"
    assert last["response"]["error"]["code"] == "context_length_exceeded"


def test_what_cannot_be_served_is_refused_in_each_dialect(server):
    image = [{"role": "user", "content": [{"type": "image", "source": {}}]}]
    for path, body, named in (
        ("/v1/messages", {"messages": image}, "Images are not supported"),
        ("/v1/messages", {"messages": []}, "messages"),
        ("/v1/responses", {"input": "Hi", "previous_response_id": "a"}, "nothing is stored"),
        ("/v1/responses", {"input": "Hi", "tool_choice": "required"}, "tool_choice"),
        ("/detokenize", {"tokens": [10**6]}, "ids from 0"),
    ):
        status, reply = server.call(path, body, **KEY)
        assert status == 400 and named in reply["error"]["message"]
    status, reply = server.call("/v1/messages", {}, **{"x-api-key": "wrong"})
    assert (status, reply["type"], reply["error"]["type"]) == (401, "error", "authentication_error")


def test_a_request_in_claude_codes_shape_is_cached_though_its_stamp_changes(server):
    def body(stamp):
        header = (
            f"x-anthropic-billing-header: cc_version=9.9.9.{stamp}; cc_entrypoint=cli; cch={stamp};"
        )
        marked = {"cache_control": {"type": "ephemeral"}}
        picture = [{"type": "image", "source": {}}, {"type": "text", "text": "Sleet"}]
        return {
            "system": [
                {"type": "text", "text": text} | marked for text in (header, "Rules. " * 40)
            ],
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "Rain?"} | marked]},
                {"role": "system", "content": "A reminder."},
                {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look"}]},
                {"role": "user", "content": [{"type": "tool_result", "content": picture}]},
            ],
            "tools": [{"name": "look", "input_schema": SCHEMA}, {"type": "web", "name": "search"}],
            "context_management": {"edits": []},
            "output_config": {"effort": "high"},
            "thinking": {"type": "adaptive"},
            "metadata": {"user_id": "a"},
            "max_tokens": 64_000,
        }

    path = "/v1/messages?beta=true"
    first, second = (server.call(path, body(stamp), **KEY)[1]["usage"] for stamp in ("1a", "2b"))
    assert first["input_tokens"] > 300 and second["input_tokens"] == 1


def test_a_request_in_codexs_shape_is_served(server):
    def said(role, text):
        return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

    body = {
        "instructions": "Rules.",
        "input": [said("developer", "More rules."), said("user", "Where."), said("user", "Rain?")],
        "tools": [
            {"type": "function", "name": "run", "strict": False, "parameters": SCHEMA},
            {"type": "namespace", "name": "others", "tools": []},
            {"type": "web_search", "external_web_access": False},
        ],
        "reasoning": {"summary": "auto"},
        "include": ["reasoning.encrypted_content"],
        "text": {"verbosity": "low"},
        "store": False,
        "prompt_cache_key": "a",
        "client_metadata": {},
        "tool_choice": "auto",
    }
    assert prompt_tokens(server, "/v1/responses", body) > 150


def test_the_fields_that_agents_add_to_a_chat_completion_are_served(server):
    tools = [{"type": "function", "function": {"name": f"t{n}"}} for n in range(125)]
    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": "t7"}}]}
    earlier = {"role": "assistant", "content": "No.", "reasoning_details": [{"text": "Hm."}]}
    body = {
        "messages": [QUESTION | {"cache_control": {"type": "ephemeral"}}, earlier, QUESTION],
        "tools": tools,
        "tool_choice": {"type": "allowed_tools", "allowed_tools": allowed},
        "parallel_tool_calls": False,
        "reasoning": {"enabled": False},
        "verbosity": "low",
        "reasoning_format": "auto",
    }
    (call,) = server.call("/v1/chat/completions", body, **KEY)[1]["choices"][0]["message"][
        "tool_calls"
    ]
    assert call["function"] == {"name": "t7", "arguments": "{}"}
    many = {"messages": [QUESTION], "tools": tools * 2, "reasoning_effort": "max"}
    assert server.call("/apply-template", many, **KEY)[1]["prompt"].count('"t7"') == 2


@pytest.mark.parametrize(
    ("path", "field", "sign"),
    [
        ("/v1/messages", "messages", "event: ping"),
        ("/v1/chat/completions", "messages", ": keep-alive"),
        ("/v1/responses", "input", "event: response.in_progress"),
    ],
)
def test_a_silent_stream_is_kept_alive(server, path, field, sign):
    slow = {field: [{"role": "user", "content": "Slowly."}], "stream": True}
    options = {"max_output_tokens" if field == "input" else "max_tokens": 3}
    think = {"thinking": {"type": "adaptive"}} if path == "/v1/messages" else {}
    assert server.call(path, slow | options | think, **KEY)[1].count(sign) > (field == "input")


def test_llama_cpps_routes_for_tokens_and_properties(server):
    text = "é<|im_end|>"
    tokens = server.call("/tokenize", {"content": text}, **KEY)[1]["tokens"]
    assert len(tokens) == 3
    assert server.call("/detokenize", {"tokens": tokens}, **KEY)[1] == {"content": text}
    pieces = server.call("/tokenize", {"content": text, "with_pieces": True}, **KEY)[1]["tokens"]
    assert [one["piece"] for one in pieces] == [[195], [169], "<|im_end|>"]
    plain = server.call("/tokenize", {"content": text, "parse_special": False}, **KEY)[1]
    assert len(plain["tokens"]) == len(text.encode())
    props = server.call("/props", **KEY)[1]
    assert (props["default_generation_settings"]["n_ctx"], props["total_slots"]) == (8192, 4)
