"""Nothing that a client keeps in its history fails a request, and nothing is dropped in silence."""

import json

import pytest

from specchat.server.dialects.anthropic import MessagesExchange
from specchat.server.dialects.openai import chat_exchange, completion_exchange
from specchat.server.dialects.responses import ResponsesExchange
from tests.support.scripted import recite, spelled
from tests.support.server import served, serving
from tests.support.templates import FAMILIES

TEMPLATE = next(family.template for family in FAMILIES if family.name == "qwen2.5")
CHAT, QUESTION = "/v1/chat/completions", {"role": "user", "content": "Rain?"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
SCREENSHOT = "A" * (4 << 20)


@pytest.fixture(scope="module")
def model(parrot):
    return parrot("Sleet.", template=TEMPLATE)


@pytest.fixture(scope="module")
def llm(model):
    with served(model, temp=0) as llm:
        yield llm


def asked(llm, protocol, **body):
    """Gives the finished exchange, and its prompt."""
    exchange = protocol(llm, json.dumps(body).encode())
    exchange.replies[0].result()
    return exchange, spelled(llm.tokenizer, exchange.tally.request.prompt)


def histories(text, image):
    """A tool's result, and an earlier turn of the user, in each dialect."""
    call = {"id": "a", "function": {"name": "look", "arguments": f'{{"at": "{text}"}}'}}
    url = f"data:image/png;base64,{image}"
    pasted = [{"type": "image_url", "image_url": {"url": url}}]
    chat = [{"role": "user", "content": pasted}, {"role": "assistant", "tool_calls": [call]}]
    yield CHAT, {"messages": [*chat, {"role": "tool", "content": text}]}
    shot = {"type": "image", "source": {"type": "base64", "data": image}}
    result = {"type": "tool_result", "content": [{"type": "text", "text": text}, shot]}
    earlier = [{"role": "user", "content": [shot]}, {"role": "assistant", "content": "Hm."}]
    yield "/v1/messages", {"messages": [*earlier, {"role": "user", "content": [result]}]}
    output = [{"type": "input_text", "text": text}, {"type": "input_image", "image_url": url}]
    yield "/v1/responses", {"input": [QUESTION, {"type": "function_call_output", "output": output}]}


def test_half_an_emoji_and_a_large_screenshot_are_served_and_the_log_names_the_image(model):
    with serving("-m", model) as server:
        for path, body in histories("cut \ud83c", SCREENSHOT):
            assert server.call(path, body)[0] == 200
            assert "image" in server.process.stderr.readline().partition("left out: ")[2]
        body = next(histories("cut \ud83c, whole \U0001f328", ""))[1]
        prompt = server.call("/apply-template", body)[1]["prompt"]
        assert prompt.count("cut \ufffd, whole \U0001f328") == 2 and "[An image" in prompt


def test_other_servers_options_are_served_and_logged(model):
    extra = {"num_ctx": 4096, "keep_alive": "5m", "options": {"seed": 1}}
    with serving("-m", model) as server:
        assert server.call(CHAT, {"messages": [QUESTION | {"cot_id": "a"}], **extra})[0] == 200
        line = server.process.stderr.readline()
        assert "left out: num_ctx, keep_alive, options, messages.cot_id" in line
        assert server.call("/props")[1]["chat_template_caps"]["supports_tool_calls"]


@pytest.mark.parametrize(
    ("call", "item"),
    [
        (
            {"name": "mcp__sky__weather", "arguments": {"city": "Oslo"}},
            {"type": "function_call", "name": "weather", "namespace": "mcp__sky__"},
        ),
        (
            {"name": "apply_patch", "arguments": {"input": '+ "a"\n'}},
            {"type": "custom_tool_call", "name": "apply_patch", "input": '+ "a"\n'},
        ),
    ],
)
def test_codexs_own_kinds_of_tool_are_offered_and_called(llm, monkeypatch, call, item):
    inner = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
    tools = [{"type": "namespace", "name": "mcp__sky__", "tools": inner}]
    tools += [{"type": "custom", "name": "apply_patch", "format": {"definition": "start: LINE+"}}]
    recite(monkeypatch, lambda _: f"<tool_call>\n{json.dumps(call)}\n</tool_call>")
    options = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    exchange, prompt = asked(llm, ResponsesExchange, input="Rain?", **options)
    (found,) = exchange.whole()["output"]
    assert item.items() <= found.items() and "start: LINE+" in prompt
    result = {"type": f"{found['type']}_output", "call_id": found["call_id"], "output": "Done"}
    again = asked(llm, ResponsesExchange, input=[QUESTION, found, result], **options)[1]
    assert json.dumps(call) in again and "Done" in again


def test_a_response_that_is_cut_short_says_so_and_can_be_continued(llm):
    exchange = asked(llm, ResponsesExchange, input="Rain?", max_output_tokens=1, stream=True)[0]
    *_, done, last = (c for round_ in exchange.tally.rounds for c in exchange.chunks(0, round_))
    assert (done["item"]["status"], last["type"]) == ("incomplete", "response.incomplete")
    begun = {"role": "assistant", "content": "It will\n"}
    assert asked(llm, ResponsesExchange, input=[QUESTION, begun])[1].endswith("\nIt will\n")


def test_search_results_and_found_tools_reach_the_model_after_the_prompts_start(llm):
    tools = [{"name": "search", "input_schema": SCHEMA}]
    later = {"name": "weather", "description": "Skies.", "input_schema": SCHEMA}
    text = [{"type": "text", "text": "It sleets."}]
    found = [{"type": "search_result", "title": "News", "source": "here", "content": text}]
    found += [{"type": "tool_reference", "tool_name": "weather"}]
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "search"}]}
    result = {"role": "user", "content": [{"type": "tool_result", "content": found}]}
    first = asked(llm, MessagesExchange, messages=[QUESTION], tools=tools)[1]
    tools.append(later | {"defer_loading": True})
    second = asked(llm, MessagesExchange, messages=[QUESTION, call, result], tools=tools)[1]
    assert second.startswith(first)
    assert all(part in second for part in ("News (here)", "It sleets.", "Skies."))


def test_a_client_that_writes_the_markers_itself_can_stop_at_one(llm, monkeypatch):
    recite(monkeypatch, lambda _: "Yes.<|im_start|>user")
    body = {"prompt": "<|im_start|>user\nRain?", "stop": ["<|im_start|>"]}
    exchange = asked(llm, completion_exchange, **body)[0]
    assert exchange.whole()["choices"][0]["text"] == "Yes."
    assert llm.tokenizer.controls["<|im_start|>"] == exchange.tally.request.prompt[0]


def test_a_template_that_demands_turns_in_alternation_gets_them(parrot):
    strict = (
        "{% for m in messages %}{{ raise_exception('No') if (m.role == 'user') != "
        "(loop.index0 % 2 == 0) }}[{{ m.content }}]{% endfor %}"
    )
    with served(parrot("Sleet.", template=strict)) as llm:
        assert asked(llm, chat_exchange, messages=[QUESTION] * 2)[1] == "[Rain?\n\nRain?]"


@pytest.mark.parametrize("kind", ["full", "hybrid"])
def test_a_sub_agent_leaves_the_main_prompt_in_its_slot(tiny, kind):
    shared = "The rules of the house. " * 12

    def cached(llm, rest):
        exchange = asked(
            llm, completion_exchange, prompt=shared + rest, max_tokens=1, seed=1, logprobs=0
        )[0]
        return exchange.tally.cached, exchange.tally.rounds[0].logprobs[0].logprob

    main, other = "The main agent's work. " * 25, "A helper's. " * 20
    with served(tiny(kind), draft="none") as llm, served(tiny(kind), 1, draft="none") as alone:
        cached(llm, main)
        count, logprob = cached(llm, other)
        assert count == len(shared) * (kind == "full")
        assert logprob == pytest.approx(cached(alone, other)[1], abs=1e-4)
        assert cached(llm, main + "More.")[0] == len(shared + main)
