"""Plain functions as tools, and streams in an event loop."""

import asyncio
import json

import pytest

import specchat
from tests.support.scripted import recite
from tests.support.templates import FAMILIES

TEMPLATE = next(family.template for family in FAMILIES if family.name == "qwen2.5")


def divide(a: float, b: float = 1) -> dict[str, float]:
    """Divide a by b."""
    return {"quotient": a / b}


def calling(**arguments):
    return f"<tool_call>\n{json.dumps({'name': 'divide', 'arguments': arguments})}\n</tool_call>"


@pytest.fixture
def llm(parrot):
    with specchat.load(parrot("One two three.", template=TEMPLATE), temp=0, keep_alive=0) as llm:
        yield llm


def test_a_failure_goes_to_the_model_and_a_result_ends_the_loop(llm, monkeypatch):
    def script(prompt):
        assert "Divide a by b." in prompt
        if "quotient" in prompt:
            return "Two."
        return calling(a=6, b=3 if "ZeroDivisionError" in prompt else 0)

    recite(monkeypatch, script)
    run = llm.run_tools("6/3?", [divide])
    assert (run.answer, run.is_finished, len(run.messages)) == ("Two.", True, 6)
    assert run.messages[4].content == '{"quotient":2.0}'
    assert run.messages[4].tool_call_id == run.messages[3].tool_calls[0].id


def test_the_loop_ends_at_its_limit(llm, monkeypatch):
    recite(monkeypatch, lambda _: calling(a=1))
    run = llm.run_tools("Again.", [divide], max_steps=2)
    assert [m.role for m in run.messages[1:]] == ["assistant", "tool"] * 2 and not run.is_finished


def test_what_cannot_be_a_tool_is_refused(llm):
    def takes_a_model(model: specchat.LLM): ...

    async def waits(): ...

    for function in (takes_a_model, waits, lambda: 1):
        with pytest.raises(specchat.UsageError, match="cannot be a tool"):
            llm.run_tools("Hi", [function])


def test_streams_are_read_in_an_event_loop(llm):
    async def text(prompt):
        return "".join([part async for part in llm.generate(prompt)])

    async def both():
        return await asyncio.gather(text("A"), text("B"))

    assert asyncio.run(both()) == ["One two three."] * 2


def test_fields_in_short_are_a_schema(llm):
    fields = {"name": {"type": "string"}, "age": {"type": "integer", "description": "in years"}}
    whole = {"type": "object", "properties": fields, "required": ["name", "age"]}
    for short in ("name, age int: in years", "name str\nage int: in years\n"):
        assert json.loads(llm.generate("A cat.", schema=short).settings.schema) == whole
    with pytest.raises(specchat.UserError, match=r"no file cat\.json"):
        llm.generate("A cat.", schema="cat.json")
