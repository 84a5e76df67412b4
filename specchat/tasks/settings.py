"""Every shared option, declared once for flags, the environment, the settings file and `/set`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from specchat.errors import UsageError
from specchat.models.choice import Choice
from specchat.storage.home import config_dir
from specchat.tasks import values as v

PAIR, SAMPLING, DISPLAY, INPUT = "pair", "sampling", "display", "input"
_BACKEND = v.auto_or(v.one_of("llamacpp", "pytorch"))
_DTYPE = v.one_of("auto", "float32", "float16", "bfloat16", "int8")


def _option(group: str, default: object, parse: v.Parser, metavar: str, about: str) -> Any:
    return field(
        default=default,
        metadata={"group": group, "parse": parse, "metavar": metavar, "help": about},
    )


@dataclass(frozen=True)
class Settings:
    model: str | None = _option(
        PAIR,
        None,
        v.name,
        "NAME",
        "A pair's name, a GGUF file, a model folder or org/repo. Default: smollm2.",
    )
    draft: str = _option(
        PAIR, "auto", v.name, "DRAFT", "auto, none, lookup, shallow[:N], or a model's name or path."
    )
    draft_length: int | None = _option(
        PAIR,
        None,
        v.auto_or(v.whole(1, 63)),
        "N",
        "auto, or a fixed number of tokens to draft in each round.",
    )
    lookup: bool = _option(
        PAIR, True, v.switch, "", "Let lookup draft beside a draft model. Default: on."
    )
    backend: str | None = _option(
        PAIR, None, _BACKEND, "NAME", "llamacpp or pytorch. Default: what suits the model."
    )
    device: str = _option(PAIR, "auto", v.device, "NAME", "auto, cpu, mps, cuda or cuda:N.")
    dtype: str = _option(PAIR, "auto", _DTYPE, "TYPE", "auto, float32, float16, bfloat16 or int8.")
    draft_backend: str | None = _option(
        PAIR, None, _BACKEND, "NAME", "The draft model's backend, if not the target's."
    )
    draft_device: str | None = _option(
        PAIR, None, v.device, "NAME", "The draft model's device, if not the target's."
    )
    ctx_size: int | None = _option(
        PAIR,
        None,
        v.auto_or(v.whole(16)),
        "N",
        "Tokens of context. Default: the model's own, up to 8192.",
    )
    threads: int | None = _option(
        PAIR,
        None,
        v.auto_or(v.whole(1, 1024)),
        "N",
        "Default: one for each core that specchat may use.",
    )
    offline: bool = _option(PAIR, False, v.switch, "", "Never use the network.")
    chat_template: Path | None = _option(
        PAIR, None, v.path, "FILE", "A Jinja chat template, in place of the model's own."
    )
    trust_remote_code: bool = _option(
        PAIR, False, v.switch, "", "Let PyTorch run code that comes with a model."
    )

    temp: float | None = _option(
        SAMPLING,
        None,
        v.auto_or(v.number(0, 100)),
        "X",
        "Temperature; 0 is greedy. Default: 0.7 for chat and generate, else 0.",
    )
    top_p: float = _option(
        SAMPLING,
        1.0,
        v.number(0, 1, True),
        "X",
        "Keep the likeliest tokens that add up to this. Default: 1.",
    )
    top_k: int = _option(
        SAMPLING, 0, v.whole(0), "N", "Keep this many of the likeliest tokens. Default: 0, for all."
    )
    min_p: float = _option(
        SAMPLING,
        0.05,
        v.number(0, 1),
        "X",
        "Drop tokens less likely than this share of the best. Default: 0.05.",
    )
    repeat_penalty: float = _option(
        SAMPLING,
        1.0,
        v.number(0, 100, True),
        "X",
        "Penalise the last 64 tokens. Default: 1, for none.",
    )
    seed: int | None = _option(
        SAMPLING,
        None,
        v.auto_or(v.whole(0)),
        "N",
        "The same seed gives the same text. Default: random.",
    )
    max_tokens: int | None = _option(
        SAMPLING, None, v.auto_or(v.whole(1)), "N", "The longest reply."
    )
    stop: tuple[str, ...] = _option(
        SAMPLING,
        (),
        v.stop_strings,
        "TEXT",
        r"End before this text; \n is a new line. May be repeated.",
    )
    system_prompt: str | None = _option(
        SAMPLING, None, v.text, "TEXT", "Instructions that come before the conversation."
    )

    panel: bool = _option(
        DISPLAY, True, v.switch, "", "Show the live panel on a terminal. Default: on."
    )
    markdown: bool = _option(
        DISPLAY, True, v.switch, "", "Format chat replies on a terminal. Default: on."
    )
    thinking: bool = _option(
        DISPLAY, True, v.switch, "", "Show a reasoning model's thinking on a terminal. Default: on."
    )
    sources: bool = _option(
        DISPLAY, False, v.switch, "", "Colour the reply by where each token came from."
    )
    stats: bool = _option(DISPLAY, False, v.switch, "", "Print the reply's figures on stderr.")

    encoding: str | None = _option(
        INPUT, None, v.auto_or(v.encoding), "NAME", "Of files and piped text. Default: detected."
    )

    def choice(self, slots: int = 1) -> Choice:
        return Choice(**{name: getattr(self, name) for name in names_in(PAIR)}, slots=slots)

    def with_value(self, name: str, value: object, origin: str) -> "Settings":
        """`origin` says where the value was written, for the error message."""
        try:
            return replace(self, **{name: OPTIONS[name]["parse"](value)})
        except ValueError as error:
            raise UsageError(f"{origin} must be {error}, not {value!r}.") from None


OPTIONS = {option.name: option.metadata for option in fields(Settings)}


def names_in(*groups: str) -> list[str]:
    """The options in these groups. An option's own name stands for it alone."""
    return [name for name, option in OPTIONS.items() if option["group"] in groups or name in groups]


def spelled(name: str) -> str:
    return name.replace("_", "-")


def settings_file() -> Path:
    return config_dir() / "settings.toml"


def load_settings(flags: Mapping[str, object]) -> Settings:
    """Flags beat the environment, which beats the settings file."""
    from specchat.models.registry import near_names
    from specchat.storage.documents import read_toml

    settings, path = Settings(), settings_file()
    for key, value in read_toml(path).items():
        if (name := key.replace("-", "_")) not in OPTIONS:
            fix = near_names(key, map(spelled, OPTIONS)) or " Remove it."
            raise UsageError(f"{path}: {key} is not a setting.{fix}")
        settings = settings.with_value(name, value, f"{path}: {key}")
    for name in OPTIONS:
        variable = f"SPECCHAT_{name.upper()}"
        if name in flags:
            settings = settings.with_value(name, flags[name], f"--{spelled(name)}")
        elif os.environ.get(variable):
            settings = settings.with_value(name, os.environ[variable], variable)
    return settings
