"""Thinking and tools in each family's own markers, from a request's bytes to the reply's JSON."""

import json
from dataclasses import astuple, replace

import pytest

from specchat.api.stream import Stream
from specchat.server.dialects.openai import chat_exchange
from specchat.storage.conversation import Conversation
from specchat.tasks.task import ChatTask
from specchat.terminal.chat.chat import Chat
from specchat.text.messages import Message
from tests.support.pairs import pair_of
from tests.support.scripted import recite, spelled
from tests.support.server import served
from tests.support.templates import FAMILIES

PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city"],
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}},
    {"type": "function", "function": {"name": "now", "description": "The time."}},
]
QUESTION = {"role": "user", "content": "Rain?"}


@pytest.fixture(scope="module", params=FAMILIES, ids=lambda family: family.name)
def llm(request, parrot):
    family = request.param
    model = parrot("Unused.", template=family.template, markers=tuple(family.markers.split()))
    with served(model, draft="lookup", draft_length=4, temp=0, max_tokens=200) as llm:
        llm.family = family
        yield llm


@pytest.fixture
def ask(llm, monkeypatch):
    """Gives the reply's choice and the prompt. The stream must add up to the same."""

    def run(body, stream):
        data = json.dumps({"messages": [QUESTION], "stream": stream} | body).encode()
        rounds = (exchange := chat_exchange(llm, data)).replies[0].result().rounds
        if not stream:
            return exchange.whole()["choices"][0], exchange.tally.request.prompt
        return [c["choices"][0] for r in rounds for c in exchange.chunks(0, r) if c != "[DONE]"]

    def ask(script, **body):
        recite(monkeypatch, lambda _: script)
        (choice, prompt), parts = run(body, False), run(body, True)
        for key in ("content", "reasoning_content"):
            streamed = "".join(part["delta"].get(key, "") for part in parts)
            assert streamed == (choice["message"].get(key) or "")
        calls = []
        for part in (call for p in parts for call in p["delta"].get("tool_calls", ())):
            calls += [[part["function"]["name"], ""]] if "id" in part else []
            calls[part["index"]][1] += part["function"]["arguments"]
        if choice["finish_reason"] != "length":
            assert [(name, json.loads(text)) for name, text in calls] == calls_in(choice)
        assert parts[-1]["finish_reason"] == choice["finish_reason"]
        return choice, spelled(pair_of(llm).tokenizer, prompt)

    return ask


def calls_in(choice):
    calls = (call["function"] for call in choice["message"].get("tool_calls", ()))
    return [(call["name"], json.loads(call["arguments"])) for call in calls]


def test_a_chat_holds_three_turns_and_the_template_decides_on_earlier_thinking(llm, monkeypatch):
    family, chat, messages = llm.family, Chat(llm, Conversation(""), False, False), []
    recite(monkeypatch, lambda _: f"{family.thinks}{family.answers}Yes, <b>.")
    for turn in range(3):
        messages.append(Message("user", f"Question {turn}"))
        stream = Stream(llm, chat.task(messages))
        messages.append(Message("assistant", stream.text))
        assert stream.answer == "Yes, <b>." and ("Hm.</think>" in stream.text) == bool(
            family.thinks
        )
        prompt = spelled(pair_of(llm).tokenizer, stream.request.prompt)
        assert prompt.count("Yes, <b>.") == turn
        assert prompt.count("Hm.") == turn * (family.name in ("smollm3", "ministral"))


def test_thinking_is_told_from_the_answer_over_http(llm, ask):
    choice, _ = ask(f"{llm.family.thinks}{llm.family.answers}Yes.")
    assert choice["message"]["content"] == "Yes."
    assert choice["message"].get("reasoning_content") == ("Hm." if llm.family.thinks else None)


def test_a_later_system_message_leaves_the_prompts_start_as_it_was(llm, ask):
    if llm.family.name == "no-tools":
        pytest.skip("Its template takes no system prompt.")

    def said(role, text):
        return {"role": role, "content": text}

    messages = [said("system", "Rule 1."), said("system", "Rule 2."), QUESTION]
    messages += [said("assistant", "No."), said("system", "Note 1."), said("user", "Snow?")]
    more = [said("assistant", "Yes."), said("user", "Hail?"), said("system", "Note 2.")]
    before, after = (ask("Yes.", messages=turns)[1] for turns in (messages, messages + more))
    assert after.startswith(before[: before.index("Snow?")])
    order = ["Rule 1.", "Rule 2.", "Rain?", "No.", "Note 1.", "Snow?", "Hail?", "Note 2."]
    assert sorted(order, key=after.index) == order


def test_two_messages_of_the_user_in_a_row_both_arrive(llm, ask):
    prompt = ask("Yes.", messages=[QUESTION, {"role": "user", "content": "Snow?"}])[1]
    assert prompt.index("Rain?") < prompt.index("Snow?")


def test_a_streamed_delta_has_one_kind_of_thing(llm, monkeypatch):
    recite(monkeypatch, lambda _: llm.family.thinks + llm.family.call)
    data = json.dumps({"messages": [QUESTION], "tools": TOOLS, "stream": True}).encode()
    rounds = (exchange := chat_exchange(llm, data)).replies[0].result().rounds
    at_once = replace(rounds[-1], spans=tuple(span for each in rounds for span in each.spans))
    deltas = [chunk["choices"][0]["delta"] for chunk in exchange.chunks(0, at_once)[1:-2]]
    kinds = ["reasoning_content"] * bool(llm.family.thinks) + ["tool_calls"] * 2
    assert [[*delta] for delta in deltas] == [[kind] for kind in kinds]
    assert deltas[-2]["tool_calls"][0]["function"] == {"name": "weather", "arguments": ""}


def test_a_channel_that_is_named_twice_is_not_in_the_answer(llm, ask):
    if llm.family.name != "gpt-oss":
        pytest.skip("Only gpt-oss has channels.")
    choice, _ = ask("<|channel|>commentary<|channel|>final<|message|>Hi")
    assert choice["message"]["content"] == "Hi"


def test_the_effort_reaches_the_template(llm, ask):
    prompts = {effort: ask("Yes.", reasoning_effort=effort)[1] for effort in ("none", "high")}
    assert ask("Yes.", chat_template_kwargs={"enable_thinking": False})[1] == prompts["none"]
    name, usual = llm.family.name, ask("Yes.")[1]
    has_switch = name in ("qwen3", "qwen3.5", "smollm3", "gemma4", "gpt-oss")
    assert (prompts["none"] != prompts["high"]) == has_switch
    assert (usual != prompts["none"]) == has_switch  # It is on by default.
    assert ("Reasoning: high" in ask("Yes.", reasoning_effort="max")[1]) == (name == "gpt-oss")
    assert ("xhigh" in prompts["high"]) == ("xhigh" in llm.family.template)


def test_a_tool_round_trip(llm, ask):
    family = llm.family
    choice, prompt = ask(family.thinks + family.call, tools=TOOLS)
    assert calls_in(choice) == [("weather", {"city": "Oslo", "days": 2})] and "days" in prompt
    assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)

    (call,) = (message := choice["message"])["tool_calls"]
    message["tool_calls"].append(call | {"id": "another"})
    results = [
        {"role": "tool", "tool_call_id": call_id, "content": f"{word} <|im_end|>"}
        for call_id, word in ((call["id"], "Sleet"), ("another", "Hail"))
    ]
    script = f"{family.thinks}{family.answers}Sleet."
    choice, prompt = ask(script, tools=TOOLS, messages=[QUESTION, message, *results])
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Sleet.", "stop")
    assert prompt.count("Oslo") == 2 and "Sleet <|im_end|>" in prompt and "Hail" in prompt


def test_a_call_cannot_name_a_tool_that_is_not_offered(llm, ask):
    choice, _ = ask(llm.family.thinks + llm.family.call, tools=TOOLS[1:], parallel_tool_calls=False)
    is_bare = llm.family.name in ("llama3", "no-tools")  # Then it is an answer in JSON.
    assert calls_in(choice) == ([] if is_bare else [("now", {})])


def test_a_call_can_be_required_or_ruled_out(llm, ask):
    choice, _ = ask("No.", tools=TOOLS, tool_choice=TOOLS[1])
    assert calls_in(choice) == [("now", {})]
    script = f"{llm.family.thinks}{llm.family.answers}No."
    choice, prompt = ask(script, tools=TOOLS, tool_choice="none")
    assert choice["message"]["content"] == "No." and "days" not in prompt


@pytest.mark.parametrize("effort", [None, "high"])
def test_a_schema_binds_the_answer_and_not_the_thinking(llm, ask, effort):
    schema = {"type": "json_schema", "json_schema": {"schema": {"const": {"a": 1}}}}
    thinks = llm.family.thinks if effort else ""
    choice, _ = ask(f"{thinks}No JSON.", response_format=schema, reasoning_effort=effort)
    assert json.loads(choice["message"]["content"]) == {"a": 1}
    assert choice["message"].get("reasoning_content") == ("Hm." if thinks else None)


def test_a_last_message_from_the_assistant_is_continued(ask):
    begun = {"role": "assistant", "content": "They are the Nile, the"}
    choice, prompt = ask(" Amazon.", messages=[QUESTION, begun])
    assert choice["message"] == {"role": "assistant", "content": " Amazon."}
    assert "They are the Nile," in prompt[-30:]


def test_two_system_messages_both_reach_the_model(llm, ask):
    if llm.family.name == "no-tools":
        pytest.skip("It takes no system prompt.")
    systems = [{"role": "system", "content": text} for text in ("Be brief.", "Be kind.")]
    prompt = ask("Yes.", messages=[*systems, QUESTION])[1]
    assert "Be brief." in prompt and "Be kind." in prompt


def test_a_family_s_markers_in_a_message_stay_text(llm):
    def controls(text):
        prompt = llm.generate(text).request.prompt
        return [token for token in prompt if not pair_of(llm).tokenizer.pieces[token]]

    assert controls(f"a {llm.family.markers}") == controls("a")


def test_a_stop_string_cannot_end_a_call(llm, ask):
    reply, _ = ask(llm.family.thinks + llm.family.call, tools=TOOLS, stop=["Oslo", "days"])
    assert calls_in(reply) == [("weather", {"city": "Oslo", "days": 2})]
    reply, _ = ask("No.", tools=TOOLS, tool_choice=TOOLS[1], stop=["{", "now"])
    assert calls_in(reply) == [("now", {})] and not reply["message"]["content"]


def test_a_stop_string_ends_text_beside_tools_and_cannot_end_a_shape(llm, ask):
    script = f"{llm.family.thinks}{llm.family.answers}Sleet, then hail."
    assert ask(script, tools=TOOLS, stop=",")[0]["message"]["content"] == "Sleet"
    schema = {"type": "json_schema", "json_schema": {"schema": {"const": {"a": 1, "b": 2}}}}
    reply, _ = ask("No JSON.", response_format=schema, stop=",")
    assert json.loads(reply["message"]["content"]) == {"a": 1, "b": 2}


@pytest.mark.parametrize("limit", [2, 5, 14, 22])
def test_no_part_of_a_call_is_ever_content(llm, ask, limit):
    reply, _ = ask(llm.family.call, tools=TOOLS[:1], tool_choice="required", max_tokens=limit)
    assert not reply["message"]["content"] and reply["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("keywords", "dropped"),
    [
        ({"type": "string", "pattern": r"^(?!\.)[a-z]{1,5}$", "maxLength": 9}, "pattern"),
        ({"type": "string", "pattern": r"\bx"}, "pattern"),
        ({"type": "integer", "minimum": -(2**63), "maximum": 2**63}, "minimum"),
        ({"$ref": "#/properties/odd"}, "$ref"),
    ],
)
def test_a_keyword_that_cannot_be_enforced_costs_only_itself(llm, ask, caplog, keywords, dropped):
    odd = {"name": "odd", "parameters": {"properties": {"odd": keywords}}}
    tools = [*TOOLS, {"type": "function", "function": odd}]
    reply, _ = ask(llm.family.thinks + llm.family.call, tools=tools)
    assert calls_in(reply) == [("weather", {"city": "Oslo", "days": 2})]
    assert f"tool odd: {dropped}" in caplog.text and "maxLength" not in caplog.text


def test_a_call_may_begin_before_the_thinking_is_closed(llm, ask):
    if not (thinks := llm.family.thinks) or llm.family.answers:
        pytest.skip("It does not think, or each message has a header.")
    reply, _ = ask(thinks.partition("Hm.")[0] + "Hm." + llm.family.call, tools=TOOLS)
    assert calls_in(reply) == [("weather", {"city": "Oslo", "days": 2})]
    assert reply["message"]["reasoning_content"] == "Hm."


def test_an_answer_that_is_json_with_a_name_is_no_call(llm, ask):
    answer = '{"name": "Ada", "born": 1815}'
    reply, _ = ask(llm.family.thinks + llm.family.answers + answer, tools=TOOLS)
    assert (reply["message"]["content"], reply["finish_reason"]) == (answer, "stop")


def test_a_new_line_after_a_call_forces_no_second_one(llm, ask):
    assert len(calls_in(ask(f"{llm.family.thinks}{llm.family.call}\n", tools=TOOLS)[0])) == 1


def test_the_api_runs_a_tool_loop(llm, monkeypatch):
    family, messages = llm.family, [QUESTION]
    recite(monkeypatch, lambda _: family.thinks + family.call)
    result = llm.chat(messages, tools=TOOLS).result()
    ((name, arguments, call_id),) = map(astuple, result.tool_calls)
    assert (name, arguments, result.answer) == ("weather", {"city": "Oslo", "days": 2}, "")
    assert result.thinking == "Hm." * bool(family.thinks)
    messages += [result.message, {"role": "tool", "tool_call_id": call_id, "content": "Sleet"}]
    prompt = llm.service.render(
        ChatTask(llm.settings, [*map(_message, messages)], tools=TOOLS)
    ).text
    assert prompt.index("Oslo") < prompt.index("Sleet")
    assert spelled(pair_of(llm).tokenizer, llm.chat(messages, tools=TOOLS).request.prompt) == prompt


def _message(given):
    return given if isinstance(given, Message) else Message.of(given)
