"""Chat formats, with no model: the template renders a reply, and the parser reads it."""

import importlib.util
import random
from itertools import groupby
from pathlib import Path

import pytest

from specchat.settings.options import Settings
from specchat.tasks.chat import formatted_request
from specchat.tasks.chat_formats.parser import split_thinking
from specchat.tasks.task import ChatTask
from specchat.text.messages import Message, ToolCall, finished_calls, joined_text
from tests.support.templates import FAMILIES

_SPEC = importlib.util.spec_from_file_location(
    "check_templates", Path(__file__).parents[2] / "scripts/check_templates.py"
)
_SPEC.loader.exec_module(check := importlib.util.module_from_spec(_SPEC))
BY_NAME = {family.name: family for family in FAMILIES}
QUESTION = check.QUESTION


def trial(name):
    return check.Trial(BY_NAME[name].template)


@pytest.mark.parametrize("name", BY_NAME)
def test_each_kind_of_template_passes_the_check_for_real_ones(name):
    kind = "falls back" if name in ("smollm3", "no-tools") else "own calls"
    assert check.outcome(BY_NAME[name].template) == (kind, "")


def test_that_check_fails_a_template_whose_calls_cannot_be_read_back():
    lossy = BY_NAME["qwen3.5"].template.replace("else v | tojson", "else v | tojson | upper")
    assert check.outcome(lossy)[1]


@pytest.mark.parametrize("name", BY_NAME)
def test_wherever_a_reply_is_cut_its_deltas_add_up_to_the_whole_replys(name):
    family, own, luck = BY_NAME[name], trial(name), random.Random(name)
    asked = ChatTask(Settings(), [QUESTION], tools=check.TOOLS)
    parser = formatted_request(own.format, own.tokenizer, asked).parser
    calls = own.rendered(asked, Message("assistant", "", tool_calls=check.CALLS[:1]))
    bits = [*family.markers.split(), "</think>", "<tool_", '{"name": "', "\n", "  ", "é", "Yes."]

    def read(*parts):
        reader = parser()
        deltas = [d for n, p in enumerate(parts, 1) for d in reader.feed(p, n == len(parts))]
        runs = groupby(deltas, lambda delta: delta.kind)
        return [(kind, "".join(delta.text for delta in run)) for kind, run in runs]

    kinds = set()
    for _ in range(150):
        noise = ["".join(luck.choices(bits, k=luck.randrange(4))) for _ in range(2)]
        parts = [family.thinks.replace("Hm.", f"Hm.{noise[0]}"), family.answers, noise[1], calls]
        text = "".join(part for part in parts if luck.random() < 0.8)
        text = text[: luck.choice([None, None, luck.randrange(len(text) + 1)])]
        cuts = sorted(luck.choices(range(len(text) + 1), k=luck.choice([1, 5, 200])))
        whole = read(text)
        assert read(*(text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))) == whole
        kinds |= {kind for kind, _ in whole}
    assert {"answer", "call", "arguments"} <= kinds and ("thinking" in kinds or not family.thinks)


def called(text, **fields):
    """The arguments of a call in Qwen's `<parameter=…>` form."""
    schema = {"properties": fields, "required": [*fields][:1], "$defs": {"n": {"type": "integer"}}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    asked = ChatTask(Settings(think="off"), [QUESTION], tools=tools)
    (call,) = finished_calls(trial("qwen3.5").written(asked, text))
    return call.arguments


def parameters(**values):
    each = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function=f>\n{each}</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("field", "written", "value"),
    [
        ({"enum": [1, 2]}, "2", 2),
        ({"allOf": [{"$ref": "#/$defs/n"}]}, "7", 7),
        ({"type": ["integer", "null"]}, "None", None),
        ({"type": "boolean"}, "True", True),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "null", None),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "12", "12"),
        ({"type": ["string", "array"]}, '["a"]', ["a"]),
        ({"type": "string"}, '"a"\n\ttrue\n', '"a"\n\ttrue\n'),
        ({"type": "string"}, "", ""),
        ({}, "1.5", 1.5),
    ],
)
def test_a_bare_value_gets_its_schemas_type(field, written, value):
    assert called(parameters(a=written), a=field) == {"a": value}


def test_arguments_come_in_any_order_each_once_and_with_those_that_are_required():
    fields = {key: {"type": "integer"} for key in "abc"}
    assert called(parameters(c=3, a=1, b=2), **fields) == {"a": 1, "b": 2, "c": 3}
    assert called(parameters(a=1).removeprefix("<tool_call>\n"), **fields) == {"a": 1}
    for wrong in (parameters(b=2), parameters(a=1, b=2).replace("=b", "=a"), parameters(a="x")):
        with pytest.raises(check.FailureError):
            called(wrong, **fields)


def test_a_string_argument_arrives_as_it_is_written():
    for name in ("qwen2.5", "qwen3.5", "gemma4"):
        own, asked = trial(name), ChatTask(Settings(think="off"), [QUESTION], tools=check.TOOLS)
        call = ToolCall("get_weather", {"city": "x" * 50})
        deltas = own.written(
            asked, own.rendered(asked, Message("assistant", "", tool_calls=[call]))
        )
        assert sum(delta.text == "x" for delta in deltas) == 50


def test_a_thought_that_only_names_a_calls_marker_stays_a_thought():
    asked = ChatTask(Settings(), [QUESTION], tools=check.TOOLS)
    deltas = trial("qwen3.5").written(asked, "I could use <tool_call> tags.</think>No.")
    assert joined_text(deltas) == "<think>I could use <tool_call> tags.</think>No."


def test_gemma_gets_an_open_turn_after_text_and_a_call_and_its_stray_markers_are_dropped():
    own, said = trial("gemma4"), Message("assistant", "I will look.", tool_calls=check.CALLS[:1])
    messages = [QUESTION, said, Message("tool", "Sleet", tool_call_id=check.CALLS[0].id)]
    asked = ChatTask(Settings(), messages, tools=check.TOOLS)
    assert own.prompt(asked).endswith("<turn|>\n<|turn>model\n")
    deltas = own.written(asked, "<channel|>It <|channel>is <|channel>thought\nHm.<channel|>sleet.")
    assert [joined_text(deltas, kind) for kind in ("thinking", "answer")] == ["Hm.", "It is sleet."]


def test_a_model_that_imitates_its_history_is_made_to_think_when_a_client_drops_the_thinking():
    def forced(name, reply, think=None):
        own, asked = trial(name), ChatTask(Settings(think=think), [QUESTION, reply, QUESTION])
        return bytes(formatted_request(own.format, own.tokenizer, asked).forced)

    bare, whole = Message("assistant", "No."), Message("assistant", "No.", "Hm.")
    assert forced("smollm3", bare) == b"<think>\n"
    assert not any(
        (forced("smollm3", whole), forced("smollm3", bare, "off"), forced("qwen3", bare))
    )


def test_a_template_that_drops_calls_gets_them_in_the_form_that_it_asks_for():
    call, result = ToolCall("get", {}, "a"), Message("tool", "Sleet", tool_call_id="a")
    messages = [QUESTION, Message("assistant", "", tool_calls=[call]), result]
    prompt = trial("smollm3").prompt(ChatTask(Settings(), messages, tools=check.TOOLS))
    turn = '<think>\n\n</think>\n\n<tool_call>\n{"name": "get", "arguments": {}}\n</tool_call><|im'
    assert turn in prompt and "You can call" not in prompt


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("<think>\na < b\n</think>\n\nYes", ("a < b", "Yes")),
        ("Hm.</think>Yes", ("Hm.", "Yes")),
        ("<table> and <think>", ("", "<table> and <think>")),
        ("<thi", ("", "<thi")),
    ],
)
def test_a_saved_replys_thinking_is_told_from_its_answer(text, parts):
    assert split_thinking(text) == parts
