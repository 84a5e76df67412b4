"""Thinking and tools in each family's own markers, from a request's bytes to the reply's JSON."""

import json

import pytest

import specchat
from specchat.runtime.scheduler import Job, Scheduler
from specchat.server.openai import chat_exchange
from specchat.tasks.chat import Chat
from specchat.tasks.conversation import Conversation
from specchat.text.template import Message
from tests.support.scripted import recite, spelled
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
    with specchat.load(model, draft="lookup", draft_length=4, temp=0, max_tokens=200) as llm:
        llm.family = family
        yield llm


@pytest.fixture
def ask(llm, monkeypatch):
    """Gives the reply's choice and the prompt. The stream must add up to the same."""

    def run(body, stream):
        data = json.dumps({"messages": [QUESTION], "stream": stream} | body).encode()
        exchange, scheduler = chat_exchange(llm.pair, llm.settings, data), Scheduler(llm.pair, 0)
        rounds = []
        scheduler.submit(job := Job(exchange.request, "", rounds.append))
        while scheduler.load() != ([], 0):
            scheduler.step()
        assert job.tally.finish_reason, rounds[-1]
        if not stream:
            return exchange.whole(job)["choices"][0], exchange.request.prompt
        return [c["choices"][0] for r in rounds for c in exchange.chunks(job, r) if c != "[DONE]"]

    def ask(script, **body):
        recite(monkeypatch, lambda _: script)
        (choice, prompt), parts = run(body, False), run(body, True)
        for key in ("content", "reasoning_content"):
            streamed = "".join(part["delta"].get(key, "") for part in parts)
            assert streamed == (choice["message"].get(key) or "")
        calls = [call["function"] for p in parts for call in p["delta"].get("tool_calls", ())]
        assert calls == [call["function"] for call in choice["message"].get("tool_calls", ())]
        assert parts[-1]["finish_reason"] == choice["finish_reason"]
        return choice, spelled(llm.pair.tokenizer, prompt)

    return ask


def calls_in(choice):
    calls = (call["function"] for call in choice["message"].get("tool_calls", ()))
    return [(call["name"], json.loads(call["arguments"])) for call in calls]


def test_a_chat_holds_three_turns_and_thinking_stays_out_of_the_later_ones(llm, monkeypatch):
    family, chat, messages = llm.family, Chat(llm.pair, llm.settings, Conversation("")), []
    recite(monkeypatch, lambda _: f"{family.thinks}{family.answers}Yes, <b>.")
    for turn in range(3):
        messages.append(Message("user", f"Question {turn}"))
        stream = llm.stream(chat.request(messages))
        messages.append(Message("assistant", stream.text))
        assert stream.answer == "Yes, <b>." and ("Hm.</think>" in stream.text) == bool(
            family.thinks
        )
        prompt = spelled(llm.pair.tokenizer, stream.request.prompt)
        assert prompt.count("Yes, <b>.") == turn and "Hm." not in prompt


def test_thinking_is_told_from_the_answer_over_http(llm, ask):
    choice, _ = ask(f"{llm.family.thinks}{llm.family.answers}Yes.")
    assert choice["message"]["content"] == "Yes."
    assert choice["message"].get("reasoning_content") == ("Hm." if llm.family.thinks else None)


def test_the_effort_reaches_the_template(llm, ask):
    prompts = {effort: ask("Yes.", reasoning_effort=effort)[1] for effort in ("none", "high")}
    assert ask("Yes.", chat_template_kwargs={"enable_thinking": False})[1] == prompts["none"]
    assert (prompts["none"] != prompts["high"]) == (
        llm.family.name in ("qwen3", "qwen3.5", "gemma4", "gpt-oss")
    )
    assert ("Reasoning: high" in prompts["high"]) == (llm.family.name == "gpt-oss")
    assert (ask("Yes.")[1] == prompts["high"]) == (llm.family.name != "gpt-oss")  # On by default.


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
    assert calls_in(choice) == [("now", {})]


def test_a_call_can_be_required_or_ruled_out(llm, ask):
    choice, _ = ask("No.", tools=TOOLS, tool_choice=TOOLS[1])
    assert calls_in(choice) == [("now", {})]
    script = f"{llm.family.thinks}{llm.family.answers}No."
    choice, prompt = ask(script, tools=TOOLS, tool_choice="none")
    assert choice["message"]["content"] == "No." and "days" not in prompt


@pytest.mark.parametrize("effort", [None, "high"])
def test_a_schema_binds_the_answer_and_not_the_thinking(llm, ask, effort):
    schema = {"type": "json_schema", "json_schema": {"schema": {"const": {"a": 1}}}}
    thinks = llm.family.thinks[llm.family.thinks.find("Hm.") :] if effort else ""
    choice, _ = ask(f"{thinks}No JSON.", response_format=schema, reasoning_effort=effort)
    assert json.loads(choice["message"]["content"]) == {"a": 1}
    assert choice["message"].get("reasoning_content") == ("Hm." if thinks else None)


def test_a_last_message_from_the_assistant_is_continued(ask):
    begun = {"role": "assistant", "content": "They are the Nile, the"}
    choice, prompt = ask(" Amazon.", messages=[QUESTION, begun])
    assert choice["message"] == {"role": "assistant", "content": " Amazon."}
    assert "They are the Nile," in prompt[-30:]


def test_two_system_messages_both_reach_the_model(llm, ask):
    systems = [{"role": "system", "content": text} for text in ("Be brief.", "Be kind.")]
    prompt = ask("Yes.", messages=[*systems, QUESTION])[1]
    assert "Be brief." in prompt and "Be kind." in prompt


def test_a_family_s_markers_in_a_message_stay_text(llm):
    def controls(text):
        prompt = llm.generate(text).request.prompt
        return [token for token in prompt if not llm.pair.tokenizer.pieces[token]]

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
    assert (reply["message"]["content"], reply["finish_reason"]) == ("", "length")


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
