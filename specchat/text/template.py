"""Renders a model's chat template as transformers does, and tokenises the result safely."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from specchat.errors import UserError, first_line
from specchat.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Message:
    role: str
    content: str


class ChatTemplate:
    def __init__(self, source: str, tokenizer: Tokenizer) -> None:
        self.source, self._tokenizer = source, tokenizer
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(raise_exception=_refuse, strftime_now=_strftime_now)
        try:
            self._template = environment.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise _broken(f"has a mistake on line {error.lineno}", error) from None

    def render(self, messages: Sequence[Message], **variables: object) -> str:
        """The conversation, up to where the assistant's next reply begins."""
        try:
            return self._render(messages, variables)
        except SecurityError as error:
            raise _broken("reaches outside its sandbox", error) from None
        except Exception as error:  # A template is a program, and can fail in any way.
            if messages[0].role == "system" and self._accepts(messages[1:]):
                raise UserError(
                    f"This model's chat template takes no system prompt ({first_line(error)}). "
                    "Leave the system prompt out."
                ) from None
            raise _broken("failed", error) from None

    def encode(
        self, messages: Sequence[Message], opening: str = "", **variables: object
    ) -> list[int]:
        """Tokens for `render`, then for `opening`, the reply's first words.

        The template's control tokens are parsed. The same names in a message stay text.
        """
        tokenizer = self._tokenizer
        pattern = tokenizer.control_pattern
        # A marker inside each name hides it from the split below, and is then taken out.
        marker = f"\ue000{secrets.token_hex(6)}\ue000"

        def hide(text: str) -> str:
            return pattern.sub(lambda name: name[0][0] + marker + name[0][1:], text)

        hidden = [Message(message.role, hide(message.content)) for message in messages]
        text = self.render(hidden, **variables) + hide(opening)
        if marker not in text:
            tokens = tokenizer.split(text, True)
        else:
            tokens = []
            for index, part in enumerate(pattern.split(text)):
                if index % 2:
                    tokens.append(tokenizer.controls[part])
                elif part:
                    tokens += tokenizer.split(part.replace(marker, ""), False)
        return tokenizer.started(tokens)

    def _render(self, messages: Sequence[Message], variables: dict[str, object]) -> str:
        return self._template.render(
            messages=[{"role": message.role, "content": message.content} for message in messages],
            add_generation_prompt=True,
            bos_token=self._tokenizer.bos_text,
            eos_token=self._tokenizer.eos_text,
            tools=None,
            documents=None,
            **variables,
        )

    def _accepts(self, messages: Sequence[Message]) -> bool:
        try:
            self._render(messages, {})
        except Exception:
            return False
        return True


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training. Here it is only its body."""

    tags = {"generation"}  # noqa: RUF012 - Jinja declares it so.

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter would escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _strftime_now(pattern: str) -> str:
    return datetime.now().strftime(pattern)


def _broken(how: str, error: Exception) -> UserError:
    return UserError(
        f"The chat template {how}: {first_line(error)}. Give another with --chat-template."
    )
