"""Makes a prompt that a model's template takes, whatever that template drops or refuses."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from specchat.errors import UserError
from specchat.settings.values import EFFORTS
from specchat.tasks.chat_formats import syntax
from specchat.tasks.chat_formats.learning import learn_markers, learn_syntax
from specchat.tasks.chat_formats.parser import Phase, split_thinking
from specchat.tasks.chat_formats.probe import ABOUT, ANSWER, CALLS, QUESTION, RESULT, THOUGHT, Probe
from specchat.tasks.chat_formats.syntax import CLOSE, OPEN, CallSyntax
from specchat.text.messages import Message, Tool
from specchat.text.template import ChatTemplate
from specchat.text.tokenizer import Tokenizer

_INSTRUCTIONS = """You can call these tools:
{tools}

To call a tool, reply with only this{json}: {example}
Its result will then be sent to you. If you need no tool, or have its result, answer in words."""
_RESULT_IN_WORDS, _RESULT_IN_TAGS = "The tool's result: {}", "<tool_response>\n{}\n</tool_response>"
_USUAL_EFFORTS = ("low", "medium", "high")


@dataclass(frozen=True)
class Prompt:
    text: str
    """With the template's escapes in it."""
    phase: Phase


class ChatFormat:
    def __init__(self, source: str, tokenizer: Tokenizer) -> None:
        self.template, self._tokenizer = ChatTemplate(source, tokenizer), tokenizer
        self._probe = Probe(self.template, tokenizer)
        self.markers = learn_markers(self._probe)

    @property
    def renders_calls(self) -> bool:
        return CALLS[0].name in self._probe.after(self._probe.calling(CALLS[0]))

    @cached_property
    def own_syntax(self) -> CallSyntax | None:
        """That in which the template renders a call."""
        own = learn_syntax(self._probe, self.markers)
        return own if own and (self._lists_tools or not own.tags) else None

    @cached_property
    def syntax(self) -> CallSyntax:
        """The template's own, or the one that it asks for, or the one that specchat asks for."""
        has_tags = (
            b"<tool_call>" in self._tokenizer.pieces or "<tool_call>" in self._tokenizer.controls
        )
        return self.own_syntax or self._asked_syntax or (syntax.HERMES if has_tags else syntax.BARE)

    def prompt(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        opening: str,
        variables: Mapping[str, object],
    ) -> Prompt:
        """`opening` is the start of the reply, with any thinking between `<think>` tags."""
        escaped = self.template.escaped
        messages, tools, opening, given = map(escaped, (messages, tools, opening, variables))
        if self.markers.thinks and opening and not _has_thinking(opening):
            given["enable_thinking"] = False
        thinking = bool(given["enable_thinking"])
        if thinking and messages[-1].role == "tool" and self._imitates:
            messages = _with_empty_thoughts(messages)
        if any(message.tool_calls or message.role == "tool" for message in messages):
            messages = self._with_calls_it_takes(messages)
        messages = self._with_turns_it_takes(messages)
        if tools and not (self._lists_tools and (self.own_syntax or self._asked_syntax)):
            messages, tools = self._with_instructions(messages, tools), ()
        turns = [self._probe.layout.turn(self._with_thinking(m, thinking)) for m in messages]
        try:
            text = self.template.apply(turns, given | ({"tools": tools} if tools else {}))
        except UserError:
            if not tools:
                raise
            text = self.template.apply(turns, given | {"tools": [*map(_filled_in, tools)]})
        if messages[-1].role == "tool":
            text = self._with_open_turn(text)
        return self._begun(text, opening, thinking, bool(tools))

    def nearest_effort(self, effort: str) -> str:
        """Of the usual levels and those that the template names, the nearest that it takes."""
        named = re.findall(r"""['"](\w+)['"]""", self.template.source)
        levels = [level for level in EFFORTS[::-1] if level in (*_USUAL_EFFORTS, *named)]
        levels.sort(key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(effort)))
        return next((one for one in levels if self._probe.whole(reasoning_effort=one)), effort)

    def would_stop_thinking(self, messages: Sequence[Message]) -> bool:
        """Whether a client has sent a reply back without its thinking, and the user goes on."""
        return messages[-1].role == "user" and any(map(_is_bare, messages)) and self._imitates

    @cached_property
    def _imitates(self) -> bool:
        """A model that is shown its earlier thinking does as those turns did."""
        probe, thought = self._probe, Message("assistant", f"{OPEN}{THOUGHT}{CLOSE}.")
        has_switch = probe.whole() != probe.whole(enable_thinking=False)
        is_shown = THOUGHT in probe.whole(thought, Message("user", QUESTION))
        return has_switch and is_shown and not probe.layout.thinking_key

    @cached_property
    def _lists_tools(self) -> bool:
        return ABOUT in self._probe.whole()

    @cached_property
    def _asked_syntax(self) -> CallSyntax | None:
        prompt = self._probe.whole() if self._lists_tools else ""
        return next((asked for asked in syntax.ASKED_FOR if asked.triggers[0] in prompt), None)

    def _with_thinking(self, message: Message, wanted: bool) -> Message:
        """In the template's own field, or else in the content, where the template may drop it."""
        markers, has_field = self.markers, self._probe.layout.thinking_key
        if message.role != "assistant" or not markers.thinks:
            return message
        if _has_thinking(message.content) and (has_field or markers.opens.strip() != OPEN):
            thinking, answer = split_thinking(message.content)
            message = replace(message, thinking=thinking, content=answer)
        if message.thinking and not (message.content or message.tool_calls):
            message = replace(message, content="…")  # Some templates refuse an empty reply.
        if has_field or not (message.thinking and wanted):
            return message
        thought = markers.opens + message.thinking.strip("\n") + markers.closes
        if not self._probe.whole(Message("assistant", markers.opens + markers.closes)):
            return message
        return replace(message, content=thought + message.content)

    def _with_calls_it_takes(self, messages: Sequence[Message]) -> list[Message]:
        """A template that drops calls or their results gets them as plain contents."""
        names = {call.id: call.name for message in messages for call in message.tool_calls}
        result = Message("tool", RESULT, tool_call_id=CALLS[0].id, name=CALLS[0].name)
        as_tool, as_user = (
            self._probe.whole(self._probe.calling(CALLS[0]), replace(result, role=role))
            for role in ("tool", "user")
        )
        # SmolLM3's shows a result as the user's own words, which confuses the model.
        unmarked = as_tool == as_user and not self.own_syntax
        takes_results = (
            RESULT in as_tool and (self.own_syntax or self._asked_syntax) and not unmarked
        )
        wrapped = _RESULT_IN_TAGS if self.syntax is syntax.HERMES else _RESULT_IN_WORDS
        taken = []
        for message in _one_call_each(messages) if self.syntax.between is None else messages:
            if message.role == "tool" and not takes_results:
                message = Message("user", wrapped.format(message.content))
            elif message.role == "tool" and not message.name:
                message = replace(message, name=names.get(message.tool_call_id, "tool"))
            elif message.tool_calls and not self.own_syntax:
                calls = self.syntax.written(
                    (c.name, _json(c.arguments)) for c in message.tool_calls
                )
                content = f"{message.content}\n{calls}" if message.content else calls
                message = replace(message, content=content, tool_calls=())
            taken.append(message)
        return taken

    def _with_turns_it_takes(self, messages: Sequence[Message]) -> list[Message]:
        """Nothing moves up to an earlier turn, so a prompt that has grown has the same start.

        A later system message that the template would refuse or drop is text of the turn beside it.
        """
        takes_later_system, takes_repeats = self._takes
        taken: list[Message] = []
        is_open = False  # Whether the last turn is only such text.
        for message in messages:
            last = taken[-1].role if taken else None
            is_text = (
                message.role == "system" and not takes_later_system and last not in (None, "system")
            )
            message = replace(message, role="user") if is_text else message
            repeats = last == message.role != "tool" and (
                is_open or last == "system" or not takes_repeats
            )
            if joins := repeats or (is_text and last != "assistant"):
                message = _joined(taken.pop(), message)
            elif message.role == "assistant" and last in (None, "system") and not takes_repeats:
                taken.append(Message("user", "…"))
            is_open = is_text and (is_open or not joins)
            taken.append(message)
        return taken

    @cached_property
    def _takes(self) -> tuple[bool, bool]:
        """Whether a system message may stand later, and one role twice in a row."""
        later = Message("assistant", ANSWER), Message("system", RESULT), Message("user", THOUGHT)
        in_place = RESULT in self._probe.whole(*later).partition(ANSWER)[2]
        return in_place, THOUGHT in self._probe.after(Message("user", THOUGHT))

    def _with_instructions(
        self, messages: Sequence[Message], tools: Sequence[Tool]
    ) -> list[Message]:
        example = self.syntax.written([("<the tool's name>", "<its arguments, as an object>")])
        text = _INSTRUCTIONS.format(
            tools="\n".join(_json(_filled_in(tool)["function"]) for tool in tools),
            json=" JSON" * (self.syntax is syntax.BARE),
            example=example,
        )
        first, *rest = messages
        if first.role == "system":
            return [replace(first, content=f"{first.content}\n\n{text}"), *rest]
        with_system = [{"role": "system", "content": ABOUT}, {"role": "user", "content": QUESTION}]
        if ABOUT in (self.template.attempt(with_system, {}) or ""):
            return [Message("system", text), *messages]
        return [replace(first, content=f"{text}\n\n{first.content}"), *rest]

    def _with_open_turn(self, text: str) -> str:
        """After a reply with both text and a call, Gemma 4's template closes the model's turn."""
        probe = self._probe
        closed = probe.after(add_generation_prompt=False)
        header = probe.after().removeprefix(closed)
        return text + header if closed.strip() and text.endswith(closed) else text

    def _begun(self, text: str, opening: str, thinking: bool, with_tools: bool) -> Prompt:
        """Take the reply as far as its opening goes, and past any thinking that is not wanted."""
        markers, phase = self.markers, self._phase_after(text)
        opens, closes = markers.opens.strip(), markers.closes.strip()
        before_answer = "".join(markers.before_answer[:1])
        if markers.thinks and _has_thinking(opening) and phase != "answer":
            thought, closed, answer = opening.lstrip().removeprefix(OPEN).partition(CLOSE)
            text += opens * (phase == "start") + thought
            if not closed:
                return Prompt(text, "thinking")
            return Prompt(text + closes + before_answer + answer, "answer")
        if phase == "thinking" and not thinking:
            text, phase = text + markers.closes, "answer"
        if opening:
            answer = split_thinking(opening)[1] if markers.thinks else opening
            return Prompt(text + before_answer + answer, "answer")
        # gpt-oss has no switch, and calls a tool in place of an answer.
        if markers.thinks and before_answer and phase == "start" and not (thinking or with_tools):
            return Prompt(text + before_answer, "answer")
        return Prompt(text, phase)

    def _phase_after(self, text: str) -> Phase:
        opens, closes = self.markers.opens.strip(), self.markers.closes.strip()
        if not self.markers.thinks:
            return "start"
        if text.rstrip().endswith(closes):
            usual = self._probe.after().rstrip()  # For some, those markers begin every message.
            return "start" if usual.endswith(closes) and opens not in usual else "answer"
        return "thinking" if text.rstrip().endswith(opens) else "start"


def _joined(first: Message, second: Message) -> Message:
    content = "\n\n".join(filter(None, (first.content, second.content)))
    calls = (*first.tool_calls, *second.tool_calls)
    return replace(
        first, content=content, thinking=first.thinking + second.thinking, tool_calls=calls
    )


def _has_thinking(text: str) -> bool:
    return CLOSE in text or text.lstrip().startswith(OPEN)


def _is_bare(message: Message) -> bool:
    return message.role == "assistant" and not (message.thinking or _has_thinking(message.content))


def _with_empty_thoughts(messages: Sequence[Message]) -> list[Message]:
    """In the present tool loop. After a call with no thought at all, SmolLM3 calls again."""
    start = max((n for n, message in enumerate(messages) if message.role == "user"), default=0)
    loop = (replace(m, thinking="\n") if _is_bare(m) else m for m in messages[start:])
    return [*messages[:start], *loop]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _filled_in(tool: Tool) -> Tool:
    """With the parts that a client may leave out, and some templates need."""
    function = tool["function"]
    parameters = {"type": "object", "properties": {}} | (function.get("parameters") or {})
    described = {"description": function.get("description") or "", "parameters": parameters}
    return {"type": "function", "function": {"name": function["name"], **described}}


def _one_call_each(messages: Sequence[Message]) -> Iterator[Message]:
    """Each call becomes a message of its own, with its result after it."""
    rest = [*messages]
    while rest:
        message = rest.pop(0)
        if len(message.tool_calls) < 2:
            yield message
            continue
        for call in message.tool_calls:
            yield replace(message, tool_calls=(call,))
            message = Message(message.role, "")
            if results := [m for m in rest if m.role == "tool" and m.tool_call_id == call.id]:
                yield rest.pop(rest.index(results[0]))
