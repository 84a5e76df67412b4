"""Renders a model's chat template as transformers does, and tokenises the result safely."""

import contextlib
import json
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NoReturn, TypeAlias

import jinja2
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from specchat.errors import UserError, first_line
from specchat.text.messages import Message, ToolCall
from specchat.text.tokenizer import Tokenizer

Turn: TypeAlias = dict[str, Any]
"""A message, as a template reads it."""


class ChatTemplate:
    def __init__(self, source: str, tokenizer: Tokenizer) -> None:
        self.source, self._tokenizer = source, tokenizer
        # It goes inside the names of control tokens in users' text, and marks where to cut them.
        self._cut = f"\ue000{secrets.token_hex(6)}\ue000"
        self._image = f"\ue001{secrets.token_hex(6)}"
        environment = _Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(raise_exception=_refuse, strftime_now=_strftime_now)
        try:
            self._template = environment.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise _broken(f"has a mistake on line {error.lineno}", error) from None

    def apply(self, turns: Sequence[Turn], variables: Mapping[str, object]) -> str:
        """Raises `UserError` if the template fails, which a program can in any way."""
        try:
            return self._render(turns, variables)
        except SecurityError as error:
            raise _broken("reaches outside its sandbox", error) from None
        except Exception as error:
            if turns[0]["role"] == "system" and self.attempt(turns[1:], variables) is not None:
                raise UserError(
                    f"This model's chat template takes no system prompt ({first_line(error)}). "
                    "Leave the system prompt out."
                ) from None
            raise _broken("failed", error) from None

    def attempt(self, turns: Sequence[Turn], variables: Mapping[str, object]) -> str | None:
        """None if the template fails."""
        with contextlib.suppress(Exception):
            return self._render(turns, variables)
        return None

    def escaped(self, value: Any) -> Any:
        """`value`, such that `tokens` takes control tokens' names in its strings as text."""
        if isinstance(value, str):
            names = self._tokenizer.control_pattern.pattern
            return re.sub(f"(?s)(?={names})(.)", rf"\2{self._cut}", value)
        if isinstance(value, Message | ToolCall):
            return replace(value, **self.escaped(vars(value)))
        if isinstance(value, Mapping):
            return {self.escaped(key): self.escaped(item) for key, item in value.items()}
        return [*map(self.escaped, value)] if isinstance(value, list | tuple) else value

    def image(self, ids: Sequence[int]) -> str:
        """Text for which `tokens` gives these ids."""
        return f"{self._cut}{self._image}{','.join(map(str, ids))}{self._cut}"

    def unescaped(self, text: str) -> str:
        parts = text.split(self._cut)
        return "".join("<image>" if part.startswith(self._image) else part for part in parts)

    def tokens(self, text: str) -> list[int]:
        first, *rest = text.split(self._cut)
        tokens = [*self._tokenizer.split(first, True)]
        for part in rest:
            if part.startswith(self._image):
                tokens += map(int, part.removeprefix(self._image).split(","))
            else:
                tokens += self._tokenizer.split_inner(part, True)
        return self._tokenizer.started(tokens)

    def _render(self, turns: Sequence[Turn], variables: Mapping[str, object]) -> str:
        given = {"tools": None, "documents": None, "add_generation_prompt": True, **variables}
        given |= {"bos_token": self._tokenizer.bos_text, "eos_token": self._tokenizer.eos_text}
        try:
            return self._template.render(given, messages=[*turns])
        except Exception:
            if given["tools"] is not None:
                raise
        return self._template.render(given, messages=[*turns], tools=[])  # Some loop over them.


class _Sandbox(ImmutableSandboxedEnvironment):
    """Kimi's templates keep a queue in a list. Every list that a template sees is a copy."""

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        queues = isinstance(obj, list) and attr in ("append", "pop")
        return queues or super().is_safe_attribute(obj, attr, value)


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training. Here it is only its body."""

    tags = {"generation"}  # noqa: RUF012 - Jinja declares it so.

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter would escape HTML. Its `map` and `select` give generators."""
    value = [*value] if isinstance(value, Iterator) else value
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _strftime_now(pattern: str) -> str:
    return datetime.now().strftime(pattern)


def _broken(how: str, error: Exception) -> UserError:
    return UserError(
        f"The chat template {how}: {first_line(error)}. Give another with --chat-template."
    )
