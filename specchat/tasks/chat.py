"""Turns a chat's next reply, or a text to continue, into a prompt, a grammar and a parser."""

import contextlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from specchat.decoding.events import Request
from specchat.decoding.images import whole_parts
from specchat.decoding.tokens import Tokens, as_tokens, shared_prefix
from specchat.errors import UsageError, UserError
from specchat.loading.pair import Pair
from specchat.models import ollama
from specchat.settings.defaults import PROSE_TEMP
from specchat.settings.options import Settings
from specchat.tasks.chat_formats.call_grammar import CallGrammar
from specchat.tasks.chat_formats.format import ChatFormat, Prompt
from specchat.tasks.chat_formats.parser import Expected, ReplyParser
from specchat.tasks.copying import respelled_files
from specchat.tasks.pictures import with_pictures
from specchat.tasks.requests import heal, make_request, refuse_if_huge
from specchat.tasks.task import ChatTask, TextTask
from specchat.text.grammar import Grammar, compile_grammar, json_rule, literal, regex_rule
from specchat.text.messages import DEFERRED, Message, with_system
from specchat.text.schemas import closed, enforceable, expected_tokens
from specchat.text.tokenizer import Tokenizer

_log = logging.getLogger(__name__)
_FORMATS: WeakKeyDictionary[Pair, ChatFormat] = WeakKeyDictionary()
_NO_PARAMETERS = {"properties": {}, "additionalProperties": False}


def format_of(pair: Pair) -> ChatFormat:
    if pair not in _FORMATS:
        source = pair.tokenizer.chat_template
        if source is None and ollama.is_blob(pair.weights.path):
            raise ollama.without_template(pair.name, pair.weights.path)
        if source is None:
            raise UserError(
                f"{pair.name} has no chat template, so it is probably a base model. "
                "Use `complete` or `generate --raw`, or give one with --chat-template FILE."
            )
        _FORMATS[pair] = ChatFormat(source, pair.tokenizer)
    return _FORMATS[pair]


def prompt_for(chat_format: ChatFormat, task: ChatTask) -> Prompt:
    messages = task.messages
    if messages[0].role != "system":
        messages = with_system(task.settings.system_prompt, messages)
    variables: dict[str, object] = {"enable_thinking": task.thinks}
    if (effort := task.settings.think) not in (None, "on", "off"):
        variables["reasoning_effort"] = chat_format.nearest_effort(effort)
    listed = [tool for tool in task.tools if not tool.get(DEFERRED)]
    return chat_format.prompt(messages, listed, task.opening, {**variables, **task.variables})


def rendered(pair: Pair, task: ChatTask) -> tuple[str, list[int]]:
    """The prompt's text and its tokens, which need not quite fit the context."""
    refuse_if_huge(pair, _text_of(task))
    template = format_of(pair).template
    text = prompt_for(format_of(pair), with_pictures(pair, template, task)[0]).text
    return template.unescaped(text), template.tokens(text)


def known_start(pair: Pair, task: ChatTask, typed: str = "") -> Tokens:
    """What the prompt will begin with, if its last message goes on with `typed` and then more.

    Empty if that leaves no room for a reply, since the chat would then drop its oldest turns.
    """
    *earlier, last = task.messages
    endings = (replace(last, content=last.content + typed + more) for more in ("a", "?"))
    one, other = (rendered(pair, replace(task, messages=[*earlier, end]))[1] for end in endings)
    fits = len(one) + task.settings.reply_room(pair.context.capacity) <= pair.context.capacity
    # The last token that they share may yet become part of a longer one.
    known = max(shared_prefix(as_tokens(one), as_tokens(other)) - 1, 0)
    return as_tokens(one[: whole_parts(as_tokens(one), known)] * fits)


def _text_of(task: ChatTask) -> str:
    return "".join([*(message.role + message.content for message in task.messages), task.opening])


def chat_request(pair: Pair, task: ChatTask) -> Request:
    refuse_if_huge(pair, _text_of(task))
    task = replace(task, settings=task.settings.with_recommended(pair.sampling))
    task, pictures = with_pictures(pair, format_of(pair).template, task)
    request = replace(formatted_request(format_of(pair), pair.tokenizer, task), pictures=pictures)
    if not pair.prefiller.context.takes_checkpoints:
        return request
    return replace(request, checkpoints=_checkpoints(format_of(pair), task, request.prompt))


def _checkpoints(chat_format: ChatFormat, task: ChatTask, prompt: Sequence[int]) -> list[int]:
    """Templates rewrite what follows the history, and what follows the user's last message.

    That message itself may be taken back, or lose a note that an agent has added to it.
    """
    messages, found = task.messages, set()
    last = max((n for n, message in enumerate(messages) if message.role == "user"), default=0)
    variables = {**task.variables, "add_generation_prompt": False}
    emptied = [*messages[:last], Message("user", "")]
    for start in (messages, messages[: last + 1], emptied):
        with contextlib.suppress(UserError):
            text = prompt_for(
                chat_format, replace(task, messages=start, opening="", variables=variables)
            ).text
            found.add(
                shared_prefix(as_tokens(chat_format.template.tokens(text)), as_tokens(prompt))
            )
    return sorted(min(length, len(prompt) - 1) for length in found if length)


def formatted_request(chat_format: ChatFormat, tokenizer: Tokenizer, task: ChatTask) -> Request:
    markers, prompt = chat_format.markers, prompt_for(chat_format, task)
    phase, forced = prompt.phase, ""
    if phase == "start" and markers.thinks and task.thinks:
        # A grammar must know where the answer starts.
        if task.is_bound or chat_format.would_stop_thinking(task.messages):
            forced = markers.opens
    elif phase == "start" and task.is_bound:
        phase = "answer"
    syntax = chat_format.syntax if task.tools else None
    names = dict.fromkeys(tokenizer.control_pattern.findall(f"{markers} {syntax}"))
    expected = Expected(
        markers,
        phase,
        task.opening,
        syntax,
        _schemas(task),
        task.is_bound,
        task.must_call,
        [name for name in names if tokenizer.controls[name] not in tokenizer.ends],
        tokenizer.adds_space,
    )
    request = _parsed(chat_format.template.tokens(prompt.text), tokenizer, task, expected)
    request = replace(request, forced=tokenizer.split_inner(forced, True) if forced else ())
    if syntax:
        files = respelled_files(task.messages, not (syntax.tags and syntax.tags.strings))
        request = replace(request, sources=tokenizer.encode_inner(files))
    if task.opening and not task.opening.endswith("\n") and not request.grammar:
        tokens, ending = heal(request.prompt, tokenizer)
        return replace(request, prompt=tokens, heal=ending)
    return request


def text_request(pair: Pair, task: TextTask) -> Request:
    tokenizer, prompt = pair.tokenizer, task.prompt
    if isinstance(prompt, str):
        if task.settings.system_prompt and not task.is_rendered:
            raise UsageError("--raw has no place for a system prompt. Put it in the prompt itself.")
        refuse_if_huge(pair, prompt)
        prompt = tokenizer.started(tokenizer.split(prompt, task.is_rendered))
    settings = task.settings.with_recommended(pair.sampling)
    as_chat = ChatTask(settings, (), logprobs=task.logprobs, bias=task.bias)
    return _parsed(prompt, tokenizer, as_chat, Expected(phase="answer", bound=settings.has_shape))


def _parsed(
    tokens: Sequence[int], tokenizer: Tokenizer, task: ChatTask, expected: Expected
) -> Request:
    request = make_request(tokens, task, PROSE_TEMP)
    return replace(
        request,
        stop=() if task.is_bound else request.stop,  # Or half of a shape would pass for the whole.
        grammar=_grammar(tokenizer, task, expected),
        is_shaped=task.is_bound,
        spelled=expected.controls,
        parser=partial(ReplyParser, expected),
    )


def _grammar(tokenizer: Tokenizer, task: ChatTask, expected: Expected) -> Grammar | None:
    """It holds the reply from where the parser says: after the thinking, or at the first call."""
    settings: Settings = task.settings
    settings.check()
    choices, rules, schema = [], [], json.loads(settings.schema or '{"type": "object"}')
    if settings.has_shape and not task.must_call:
        before = literal("".join(expected.markers.before_answer[:1]), tokenizer)
        choices.append(f"({before})? shape" if before else "shape")
        rules.append(
            f"shape: {regex_rule(settings.regex) if settings.regex else json_rule(closed(schema))}"
        )
    if expected.syntax:
        calls = CallGrammar(expected.syntax, tokenizer)
        choices.append(calls.calls(expected.schemas, task.parallel_calls))
        rules += calls.rules
    if not choices:
        return None
    lead = r"/\n{1,2}/?" if task.is_bound and expected.phase != "answer" else ""
    lark = "\n".join([f"start: {lead} ({' | '.join(choices)})", *rules])
    name = "A tool's schema" if task.tools else "The reply's shape"
    return compile_grammar(lark, name, tokenizer, not task.is_bound, expected_tokens(schema))


def _schemas(task: ChatTask) -> dict[str, Mapping[str, Any]]:
    """What the arguments are held to, for each tool that may be called."""
    schemas = {}
    for function in (tool["function"] for tool in task.tools):
        if (name := function["name"]) in (task.allowed or [name]):
            parameters = {"type": "object", **(function.get("parameters") or _NO_PARAMETERS)}
            schemas[name], dropped = _enforced(name, json.dumps(parameters))
            if dropped:
                _log.warning("Not enforced for the tool %s: %s", name, ", ".join(dropped))
    if (task.must_call or task.allowed) and not schemas:
        raise UsageError("'tool_choice' asks for a tool that 'tools' does not have. Add it there.")
    return schemas


@lru_cache(maxsize=256)  # An agent sends the same tools with every turn.
def _enforced(name: str, parameters: str) -> tuple[Mapping[str, Any], list[str]]:
    """A client cannot mend its tools' schemas, so one keyword must not cost it the request."""
    return enforceable(closed(json.loads(parameters)), f"The tool '{name}'")
