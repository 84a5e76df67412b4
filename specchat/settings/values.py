"""Parsers for settings. A value may come as text from a flag, or typed from the settings file.

Each raises ValueError with the end of the sentence "<name> must be …".
"""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from specchat.errors import UsageError

Parser: TypeAlias = Callable[[Any], Any]
EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")


def whole(low: int, high: int | None = None) -> Parser:
    def parse(value: object) -> int:
        spelled = str(value).strip()
        if spelled.isdecimal() and len(spelled) > 30 and not high:
            raise ValueError("a whole number of at most 30 digits")
        if re.fullmatch(r"-?\d{1,30}", spelled) and low <= int(spelled) <= (high or math.inf):
            return int(spelled)
        raise ValueError(
            f"a whole number from {low} to {high}" if high else f"a whole number, {low} or more"
        )

    return parse


def number(low: float, high: float, above_low: bool = False) -> Parser:
    def parse(value: object) -> float:
        try:
            parsed = float(str(value))
        except ValueError:
            parsed = math.nan
        if low <= parsed <= high and not (above_low and parsed == low):
            return parsed
        raise ValueError(
            f"a number above {low}, up to {high}" if above_low else f"a number from {low} to {high}"
        )

    return parse


def duration(value: object) -> float:
    """In seconds. As in Ollama, one below zero is for ever."""
    match = re.fullmatch(r"(-?[0-9]{1,9}(?:\.[0-9]+)?)([smh]?)", str(value).strip())
    if not match:
        raise ValueError("a time such as 30s, 5m or 2h; 0 for none, or -1 for ever")
    seconds = float(match[1]) * {"m": 60, "h": 3600}.get(match[2], 1)
    return seconds if seconds >= 0 else math.inf


def one_of(*choices: str) -> Parser:
    def parse(value: object) -> str:
        if value in choices:
            return str(value)
        raise ValueError(f"{', '.join(choices[:-1])} or {choices[-1]}")

    return parse


def auto_or(other: Parser) -> Parser:
    def parse(value: object) -> Any:
        try:
            return None if value == "auto" else other(value)
        except ValueError as error:
            raise ValueError(f"auto, or {error}") from None

    return parse


def switch(value: object) -> bool:
    spelled = str(value).lower()
    if spelled not in ("on", "true", "yes", "1", "off", "false", "no", "0"):
        raise ValueError("on or off")
    return spelled in ("on", "true", "yes", "1")


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("text in quotes")
    return value


def name(value: object) -> str:
    if not text(value).strip():
        raise ValueError("a name or a path")
    return str(value)


def path(value: object) -> Path:
    return Path(os.path.expanduser(name(value)))


def stop_strings(value: object) -> tuple[str, ...]:
    r"""`\n` and `\t` stand for a new line and a tab, which are hard to type in a shell."""
    strings = [text(item) for item in (value if isinstance(value, list | tuple) else [value])]
    if not all(strings):
        raise ValueError("text of at least one character")
    escapes = {"n": "\n", "t": "\t", "\\": "\\"}
    return tuple(re.sub(r"\\([nt\\])", lambda match: escapes[match[1]], item) for item in strings)


def device(value: object) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(value)):
        raise ValueError("auto, cpu, mps, cuda or cuda:N")
    return str(value)


def encoding(value: object) -> str:
    try:
        "a".encode(text(value))
    except (LookupError, UnicodeError):
        raise ValueError("an encoding's name, such as utf-8, cp1252, shift_jis or gbk") from None
    return str(value)


def schema(value: object) -> str:
    """From JSON text, a file's name or fields; in Python, also a dict or a Pydantic model."""
    import json

    from specchat.storage.files import read_file
    from specchat.text.schemas import check_schema, from_fields

    if hasattr(value, "model_json_schema"):
        value = value.model_json_schema()
    if isinstance(value, str) and not os.path.lexists(path(value)):
        value = from_fields(value) or value
    if isinstance(value, str):
        inline = value.lstrip().startswith(("{", "["))
        try:
            value = json.loads(value if inline else read_file(path(value)).text)
        except (ValueError, RecursionError) as error:
            where = "The schema" if inline else value
            raise UsageError(f"{where} is not valid JSON: {error}. Mend that.") from None
    if not isinstance(value, dict):
        raise ValueError('a JSON Schema, such as {"type": "object"}')
    try:
        check_schema(value, "The schema")
    except TypeError:
        raise ValueError("made of JSON's types") from None
    return json.dumps(value)


def regex(value: object) -> str:
    from specchat.text.grammar import check_grammar, regex_rule

    if not text(value):
        raise ValueError("a regular expression")
    check_grammar(f"start: {regex_rule(str(value))}", "The regular expression")
    return str(value)


def think(value: object) -> str | None:
    spelled = {True: "on", False: "off"}[value] if isinstance(value, bool) else value
    chosen: str | None = auto_or(one_of("on", "off", *EFFORTS))(spelled)
    return chosen


def addresses(value: object) -> tuple[str, ...]:
    given = value if isinstance(value, list | tuple) else text(value).split(",")
    found = [re.fullmatch(r"[\w.-]+:([0-9]{1,5})", text(item).strip()) for item in given]
    valid = [match[0] for match in found if match and 0 < int(match[1]) < 65536]
    if len(set(valid)) < len(found) or len(found) > 16:
        raise ValueError("up to 16 different addresses, as in 10.0.0.2:50052,10.0.0.3:50052")
    return tuple(valid)
