import json

import pytest

import specchat
from specchat.tasks.copying import respelled_files
from specchat.text.messages import Message, ToolCall
from tests.support.scripted import recite
from tests.support.templates import FAMILIES

FILE = "".join(f'def f{n}():\n\treturn "{n}\\n"\n' for n in range(20))
ESCAPED = json.dumps(FILE)[1:-1]


@pytest.mark.parametrize("number", ["{:6}\t", "{}: ", "{:05}| ", "{:4}→", ""])
def test_a_file_is_found_under_its_line_numbers_and_inside_json(number):
    shown = "".join(number.format(n) + row for n, row in enumerate(FILE.splitlines(True), 1))
    assert respelled_files([Message("tool", shown)], as_json=True) == ESCAPED
    wrapped = [Message("tool", json.dumps({"output": [shown]}))]
    assert respelled_files(wrapped, as_json=False) == FILE
    assert respelled_files([Message("tool", shown)], as_json=False) == FILE * bool(number)


def test_a_call_that_writes_a_file_back_is_drafted_from_the_file_that_was_read(parrot, monkeypatch):
    call = json.dumps({"name": "write", "arguments": {"text": FILE.replace("f7", "g7")}})
    recite(monkeypatch, lambda _: f"<tool_call>\n{call}\n</tool_call>")
    tools = [{"name": "write", "parameters": {"properties": {"text": {"type": "string"}}}}]
    messages = [
        Message("user", "Rename f7."),
        Message("assistant", "", tool_calls=[ToolCall("read", {})]),
        Message("tool", FILE),
    ]
    with specchat.load(parrot("Unused.", template=FAMILIES[0].template), draft_length=30) as llm:
        result = llm.chat(messages, tools=tools).result()
    assert result.tool_calls[0].arguments == {"text": FILE.replace("f7", "g7")}
    assert max(round_.accepted for round_ in result.rounds) == 30
