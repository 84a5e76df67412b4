"""Turns a request for a chat's next reply into a prompt, a grammar and a parser."""

import contextlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from specchat.decoding.events import Request
from specchat.decoding.tokens import as_tokens, shared_prefix
from specchat.errors import UsageError, UserError
from specchat.models import ollama
from specchat.runtime.pair import Pair
from specchat.settings.defaults import PROSE_TEMP
from specchat.settings.options import Settings
from specchat.tasks.copying import respelled_files
from specchat.tasks.formats.call_grammar import CallGrammar
from specchat.tasks.formats.format import ChatFormat, Prompt
from specchat.tasks.formats.parser import Expected, ReplyParser
from specchat.tasks.requests import ChatRequest, heal, make_request, refuse_if_huge
from specchat.text.code_block import FirstBlock
from specchat.text.grammar import Grammar, compile_grammar, json_rule, literal, regex_rule
from specchat.text.messages import Message, with_system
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


def prompt_for(chat_format: ChatFormat, asked: ChatRequest) -> Prompt:
    messages = asked.messages
    if messages[0].role != "system":
        messages = with_system(asked.settings.system_prompt, messages)
    variables: dict[str, object] = {"enable_thinking": asked.thinks}
    if (effort := asked.settings.think) not in (None, "on", "off"):
        variables["reasoning_effort"] = chat_format.nearest_effort(effort)
    return chat_format.prompt(
        messages, asked.tools, asked.opening, {**variables, **asked.variables}
    )


def chat_request(pair: Pair, asked: ChatRequest) -> Request:
    refuse_if_huge(pair, "".join(message.content for message in asked.messages))
    asked = replace(asked, settings=asked.settings.with_recommended(pair.sampling))
    request = formatted_request(format_of(pair), pair.tokenizer, asked)
    if not pair.prefiller.context.takes_checkpoints:
        return request
    return replace(request, checkpoints=_checkpoints(format_of(pair), asked, request.prompt))


def _checkpoints(chat_format: ChatFormat, asked: ChatRequest, prompt: Sequence[int]) -> list[int]:
    """Templates rewrite what follows the history, and what follows the user's last message.

    That message itself may be taken back, or lose a note that an agent has added to it.
    """
    messages, found = asked.messages, set()
    last = max((n for n, message in enumerate(messages) if message.role == "user"), default=0)
    variables = {**asked.variables, "add_generation_prompt": False}
    emptied = [*messages[:last], Message("user", "")]
    for start in (messages, messages[: last + 1], emptied):
        with contextlib.suppress(UserError):
            text = prompt_for(
                chat_format, replace(asked, messages=start, opening="", variables=variables)
            ).text
            found.add(
                shared_prefix(as_tokens(chat_format.template.tokens(text)), as_tokens(prompt))
            )
    return sorted(min(length, len(prompt) - 1) for length in found if length)


def formatted_request(chat_format: ChatFormat, tokenizer: Tokenizer, asked: ChatRequest) -> Request:
    markers, prompt = chat_format.markers, prompt_for(chat_format, asked)
    phase, forced = prompt.phase, ""
    if phase == "start" and markers.thinks and asked.thinks:
        # A grammar must know where the answer starts.
        if asked.is_bound or chat_format.would_stop_thinking(asked.messages):
            forced = markers.opens
    elif phase == "start" and asked.is_bound:
        phase = "answer"
    syntax = chat_format.syntax if asked.tools else None
    names = dict.fromkeys(tokenizer.control_pattern.findall(f"{markers} {syntax}"))
    expected = Expected(
        markers,
        phase,
        asked.opening,
        syntax,
        _schemas(asked),
        asked.is_bound,
        asked.must_call,
        [name for name in names if tokenizer.controls[name] not in tokenizer.ends],
        tokenizer.adds_space,
    )
    request = _parsed(chat_format.template.tokens(prompt.text), tokenizer, asked, expected)
    request = replace(request, forced=tokenizer.split_inner(forced, True) if forced else ())
    if syntax:
        files = respelled_files(asked.messages, not (syntax.tags and syntax.tags.strings))
        request = replace(request, sources=tokenizer.encode_inner(files))
    if asked.opening and not asked.opening.endswith("\n") and not request.grammar:
        tokens, ending = heal(request.prompt, tokenizer)
        return replace(request, prompt=tokens, heal=ending)
    return request


def text_request(pair: Pair, tokens: Sequence[int], asked: ChatRequest) -> Request:
    """Continue `tokens` as they are. Of `asked`, the messages are not used."""
    asked = replace(asked, settings=asked.settings.with_recommended(pair.sampling))
    return _parsed(tokens, pair.tokenizer, asked, Expected(phase="answer", bound=asked.is_bound))


def _parsed(
    tokens: Sequence[int], tokenizer: Tokenizer, asked: ChatRequest, expected: Expected
) -> Request:
    request = make_request(tokens, asked.settings, PROSE_TEMP)
    return replace(
        request,
        stop=() if asked.is_bound else request.stop,  # Or half of a shape would pass for the whole.
        rules=[FirstBlock] if asked.first_block else [],
        reference=tokenizer.encode_inner(asked.predicted),
        grammar=_grammar(tokenizer, asked, expected),
        spelled=expected.controls,
        parser=partial(ReplyParser, expected),
    )


def _grammar(tokenizer: Tokenizer, asked: ChatRequest, expected: Expected) -> Grammar | None:
    """It holds the reply from where the parser says: after the thinking, or at the first call."""
    settings: Settings = asked.settings
    settings.check()
    choices, rules, schema = [], [], json.loads(settings.schema or '{"type": "object"}')
    if settings.has_shape and not asked.must_call:
        before = literal("".join(expected.markers.before_answer[:1]), tokenizer)
        choices.append(f"({before})? shape" if before else "shape")
        rules.append(
            f"shape: {regex_rule(settings.regex) if settings.regex else json_rule(closed(schema))}"
        )
    if expected.syntax:
        calls = CallGrammar(expected.syntax, tokenizer)
        choices.append(calls.calls(expected.schemas, asked.parallel_calls))
        rules += calls.rules
    if not choices:
        return None
    lead = r"/\n{1,2}/?" if asked.is_bound and expected.phase != "answer" else ""
    lark = "\n".join([f"start: {lead} ({' | '.join(choices)})", *rules])
    name = "A tool's schema" if asked.tools else "The reply's shape"
    return compile_grammar(lark, name, tokenizer, not asked.is_bound, expected_tokens(schema))


def _schemas(asked: ChatRequest) -> dict[str, Mapping[str, Any]]:
    """What the arguments are held to, for each tool that may be called."""
    schemas = {}
    for function in (tool["function"] for tool in asked.tools):
        if (name := function["name"]) in (asked.allowed or [name]):
            parameters = {"type": "object", **(function.get("parameters") or _NO_PARAMETERS)}
            schemas[name], dropped = _enforced(name, json.dumps(parameters))
            if dropped:
                _log.warning("Not enforced for the tool %s: %s", name, ", ".join(dropped))
    if (asked.must_call or asked.allowed) and not schemas:
        raise UsageError("'tool_choice' asks for a tool that 'tools' does not have. Add it there.")
    return schemas


@lru_cache(maxsize=256)  # An agent sends the same tools with every turn.
def _enforced(name: str, parameters: str) -> tuple[Mapping[str, Any], list[str]]:
    """A client cannot mend its tools' schemas, so one keyword must not cost it the request."""
    return enforceable(closed(json.loads(parameters)), f"The tool '{name}'")
