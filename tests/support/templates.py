"""Chat templates written for these tests, each with the habits of one family of models.

With LLAMA_CPP_TEMPLATES set to llama.cpp's `models/templates`, its own files are tested instead.
"""

import os
from dataclasses import dataclass
from pathlib import Path

_ONE_SYSTEM = (
    "{% for m in messages[1:] if m.role == 'system' %}"
    "{{ raise_exception('System message must be at the beginning.') }}{% endfor %}"
)
_NINE = "{{ raise_exception('Ids have 9 characters') if %s | length != 9 }}"
_TOOLS = "{{ tools | tojson if tools }}"


def _chatml(call, ending, tools=_TOOLS, content="{{ m.content.split('</think>')[-1] }}"):
    calls = "{% for c in m.tool_calls %}{% set f = c.function %}" + call + "{% endfor %}"
    return (
        f"{tools}{{% for m in messages %}}<|im_start|>{{{{ m.role }}}}\n{content}{calls}"
        f"<|im_end|>\n{{% endfor %}}{{% if add_generation_prompt %}}<|im_start|>assistant\n{ending}"
        "{% endif %}"
    )


def _mistral(calls, lead=""):
    return (
        _ONE_SYSTEM + _TOOLS + lead + "{% for m in messages %}"
        "{% if m.role == 'assistant' %}"
        "{{ raise_exception('It is empty') if not m.content and not m.tool_calls }}"
        "{{ m.content }}{% if m.tool_calls %}" + calls + "{% endif %}<|im_end|>"
        "{% elif m.role == 'tool' %}"
        + _NINE.replace("%s", "m.tool_call_id")
        + "[TOOL_RESULTS]{{ m.content }}"
        "{% else %}[INST]{{ m.content }}[/INST]{% endif %}{% endfor %}"
    )


_JSON_CALL = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}'
_TAGGED_CALL = "<tool_call>\n" + _JSON_CALL + "\n</tool_call>"
_NO_THOUGHT = "{% if enable_thinking is false %}<think>\n\n</think>\n\n"
_VALUE = "{{ v if v is string else v | tojson }}"
_LAST_THOUGHT = (
    "{% if m.reasoning_content and (loop.last or m.tool_calls) %}"
    "OPEN{{ m.reasoning_content }}CLOSE{% endif %}"
)
_GEMMA_VALUE = (
    '{% macro value(v) %}{% if v is string %}<|"|>{{ v }}<|"|>{% elif v is mapping %}{{ "{" }}'
    "{% for k, x in v | dictsort %}{{ k }}:{{ value(x) }}{{ ',' if not loop.last }}{% endfor %}}"
    "{% elif v is sequence %}[{% for x in v %}{{ value(x) }}{{ ',' if not loop.last }}{% endfor %}]"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
)


def _thought(opens, closes):
    return _LAST_THOUGHT.replace("OPEN", opens).replace("CLOSE", closes)


_SOURCES = {
    "qwen2.5": _chatml(_TAGGED_CALL, "", content="{{ m.content }}"),
    "qwen3": _chatml(_TAGGED_CALL, _NO_THOUGHT + "{% endif %}"),
    "qwen3.5": _ONE_SYSTEM
    + "{{ raise_exception('No such level') if reasoning_effort | default('low') not in "
    "['low', 'medium', 'xhigh'] }}{{ reasoning_effort }}"
    + _chatml(
        "<tool_call>\n<function={{ f.name }}>\n{% for k, v in f.arguments | items %}"
        "<parameter={{ k }}>\n" + _VALUE + "\n</parameter>\n{% endfor %}</function>\n</tool_call>",
        _NO_THOUGHT + "{% else %}<think>\n{% endif %}",
        content=_thought("<think>\n", "\n</think>\n\n") + "{{ m.content }}",
    ),
    # It asks for calls in its system prompt, drops them from the history, and keeps thinking there.
    "smollm3": _chatml(
        "",
        _NO_THOUGHT + "{% endif %}",
        "{% if tools %}{{ tools }} Put each call in <tool_call></tool_call>.{% endif %}",
        "{{ m.content }}",
    ),
    "no-tools": "{% for m in messages %}{{ raise_exception('Only turns') if m.role not in "
    "('user', 'assistant') }}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' if add_generation_prompt }}",
    "unseen": _chatml(
        '<use tool="{{ f.name }}">{% for k, v in f.arguments | items %}<key>{{ k }}</key>'
        "<is text=\"{{ 'yes' if v is string else 'no' }}\">" + _VALUE + "</is>{% endfor %}</use>",
        "",
        "{% for tool in tools %}{{ tool | tojson }}{% endfor %}",
        _thought("<|muse|>", "<|mused|>") + "{{ m.content }}",
    ),
    "pythonic": _chatml(
        "{{ '<|run|>[' if loop.first else ', ' }}{{ f.name }}("
        "{% for k, v in f.arguments | items %}{{ k }}={{ ([v] | string)[1:-1] }}"
        "{{ ', ' if not loop.last }}{% endfor %}){{ ']<|ran|>' if loop.last }}",
        "",
        content="{{ m.content }}",
    ),
    "llama3": _TOOLS + "{% for m in messages %}<|start_header_id|>"
    "{{ 'ipython' if m.role == 'tool' else m.role }}<|end_header_id|>{% if m.tool_calls %}"
    "{{ raise_exception('One call at once') if m.tool_calls[1:] }}"
    "{% set f = m.tool_calls[0].function %}"
    + _JSON_CALL.replace('"arguments"', '"parameters"')
    + "{% else %}{{ m.content }}{% endif %}<|eot_id|>{% endfor %}"
    "{{ '<|start_header_id|>assistant<|end_header_id|>' if add_generation_prompt }}",
    "gemma4": _GEMMA_VALUE
    + "{{ '<|think|>' if enable_thinking }}"
    + _TOOLS
    + "{% for m in messages %}{% if m.role == 'tool' %}{{ m.content }}"
    "{{ '<turn|>\n' if loop.previtem.tool_calls and loop.previtem.content }}{% else %}"
    "<|turn>{{ m.role | replace('assistant', 'model') }}\n"
    + _thought("<|channel>thought\n", "<channel|>").replace("loop.last or ", "")
    + "{{ m.content }}{% for c in m.tool_calls %}<|tool_call>call:{{ c.function.name }}"
    "{{ value(c.function.arguments) }}<tool_call|>{% else %}<turn|>\n{% endfor %}{% endif %}"
    "{% endfor %}{% if add_generation_prompt and messages[-1].role != 'tool' %}<|turn>model\n"
    "{{ '<|channel>thought\n<channel|>' if not enable_thinking }}{% endif %}",
    "ministral": _mistral(
        "{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[ARGS]"
        "{{ c.function.arguments | tojson }}{% endfor %}",
        "Think between [THINK] and [/THINK].",
    ),
    "mistral-small": _mistral(
        "{% for c in m.tool_calls %}" + _NINE.replace("%s", "c.id") + "[TOOL_CALLS]"
        "{{ c.function.name }}[CALL_ID]{{ c.id }}[ARGS]{{ c.function.arguments | tojson }}"
        "{% endfor %}"
    ),
    "mistral-nemo": _mistral("[TOOL_CALLS]{{ m.tool_calls | map(attribute='function') | tojson }}"),
    "gpt-oss": "<|start|>system<|message|>Reasoning: {{ reasoning_effort | default('medium') }}"
    + _TOOLS
    + "<|end|>{% for m in messages %}"
    "{{ raise_exception('Channels in the content') if '<|channel|>' in m.content }}"
    "{% if m.tool_calls %}<|start|>assistant to=functions.{{ m.tool_calls[0].function.name }}"
    "<|channel|>commentary json<|message|>{{ m.tool_calls[0].function.arguments | tojson }}<|call|>"
    "{% elif m.role != 'system' or loop.first %}<|start|>{{ m.role }}"
    "{{ '<|channel|>final' if m.role == 'assistant' }}<|message|>{{ m.content }}<|end|>"
    "{% endif %}{% endfor %}{{ '<|start|>assistant' if add_generation_prompt }}",
}

_CITY = '{"city": "Oslo", "days": 2}'
_TAGGED = f'<tool_call>\n{{"name": "weather", "arguments": {_CITY}}}\n</tool_call>'


@dataclass(frozen=True)
class Family:
    name: str
    file: str
    markers: str
    """Its control tokens."""
    call: str
    """How its models call `weather` for Oslo and 2 days."""
    thinks: str = ""
    """What they write to think "Hm.", from where the prompt leaves them."""
    answers: str = ""
    """What they write before an answer."""

    @property
    def template(self):
        folder = os.environ.get("LLAMA_CPP_TEMPLATES")
        if folder and self.file:
            return Path(folder, f"{self.file}.jinja").read_text()
        return _SOURCES[self.name]


_LLAMA = "<|start_header_id|> <|end_header_id|> <|eot_id|> <|python_tag|>"
_MISTRAL = "[INST] [/INST] [TOOL_CALLS] [TOOL_RESULTS]"
FAMILIES = [
    Family("qwen2.5", "Qwen-Qwen2.5-7B-Instruct", "", _TAGGED),
    Family("qwen3", "Qwen-Qwen3-0.6B", "", _TAGGED, "<think>\nHm.</think>\n\n"),
    Family(
        "qwen3.5",
        "Qwen3.5-4B",
        "",
        "<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n"
        "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>",
        "Hm.</think>\n\n",
    ),
    Family("smollm3", "", "", _TAGGED, "<think>\nHm.</think>\n\n"),
    Family("no-tools", "google-gemma-2-2b-it", "", f'{{"name": "weather", "arguments": {_CITY}}}'),
    Family(
        "unseen",
        "",
        "<|muse|> <|mused|>",
        '<use tool="weather"><key>city</key><is text="yes">Oslo</is>'
        '<key>days</key><is text="no">2</is></use>',
        "<|muse|>Hm.<|mused|>",
    ),
    Family("pythonic", "", "<|run|> <|ran|>", "<|run|>[weather(city='Oslo', days=2)]<|ran|>"),
    *(
        Family("llama3", f"meta-llama-Llama-{size}-Instruct", _LLAMA, lead + call)
        for call in [f'{{"name": "weather", "parameters": {_CITY}}}']
        for size, lead in (("3.1-8B", ""), ("3.2-3B", "<|python_tag|>"))
    ),
    Family(
        "gemma4",
        "google-gemma-4-31B-it",
        '<|turn> <turn|> <|think|> <|channel> <channel|> <|tool_call> <tool_call|> <|"|>',
        '<|tool_call>call:weather{city:<|"|>Oslo<|"|>,days:2}<tool_call|>',
        "<|channel>thought\nHm.<channel|>",
    ),
    Family(
        "ministral",
        "mistralai-Ministral-3-14B-Reasoning-2512",
        f"{_MISTRAL} [ARGS] [THINK] [/THINK]",
        f"[TOOL_CALLS]weather[ARGS]{_CITY}",
        "[THINK]Hm.[/THINK]",
    ),
    Family(
        "mistral-small",
        "Mistral-Small-3.2-24B-Instruct-2506",
        f"{_MISTRAL} [ARGS] [CALL_ID]",
        f"[TOOL_CALLS]weather[CALL_ID]a1b2c3d4e[ARGS]{_CITY}",
    ),
    Family(
        "mistral-nemo",
        "mistralai-Mistral-Nemo-Instruct-2407",
        _MISTRAL,
        f'[TOOL_CALLS][{{"name": "weather", "arguments": {_CITY}}}]',
    ),
    *(
        Family(
            "gpt-oss",
            "openai-gpt-oss-120b",
            "<|start|> <|channel|> <|message|> <|constrain|> <|call|> <|end|> <|return|>",
            f"{header}<|message|>{_CITY}",
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant",
            "<|channel|>final<|message|>",
        )
        for header in (
            "<|channel|>commentary to=functions.weather <|constrain|>json",
            " to=functions.weather<|channel|>commentary json",
        )
    ),
]
