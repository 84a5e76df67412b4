"""Every shared option, declared once for flags, the environment, the settings file and `/set`."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from specchat.decoding.limits import MAX_DRAFT, PENALTY_WINDOW, pool_size
from specchat.errors import UsageError
from specchat.settings import values as v
from specchat.settings.defaults import CODE_TEMP, DEFAULT_CONTEXT, PROSE_TEMP

Backend: TypeAlias = Literal["llamacpp", "pytorch"]
DataType: TypeAlias = Literal["auto", "float32", "float16", "bfloat16", "int8"]
Keeps: TypeAlias = Literal["nothing", "memory", "prompt", "reply"]

PAIR, SAMPLING, DISPLAY, INPUT = "pair", "sampling", "display", "input"
LOG, RECALL, CACHE = "log", "drafting from earlier runs", "prompt cache"
SHAPE, COMPLETION = "the reply's shape", "completion"
RANGES = {
    "temp": (0, 100),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "repeat_penalty": (0, 100),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
}
"""The server holds its requests to these too."""
_BACKEND = v.auto_or(v.one_of(*get_args(Backend)))
_DTYPE = v.one_of(*get_args(DataType))


def _option(group: str, default: object, parse: v.Parser, metavar: str, about: str) -> Any:
    """`{}` in `about` stands for the default."""
    about = about.format("on" if default is True else default)
    return field(
        default=default,
        metadata={"group": group, "parse": parse, "metavar": metavar, "help": about},
    )


@dataclass(frozen=True)
class PairSettings:
    """Which pair to load, and how it should run."""

    model: str | None = _option(
        PAIR,
        None,
        v.name,
        "NAME",
        "A pair's name, a GGUF file, a model folder or org/repo. `models list` marks the default.",
    )
    draft: str = _option(
        PAIR, "auto", v.name, "DRAFT", "auto, none, lookup, mtp, shallow[:N], or a model or head."
    )
    draft_length: int | None = _option(
        PAIR,
        None,
        v.auto_or(v.whole(1, MAX_DRAFT)),
        "N",
        "auto, or a fixed number of tokens to draft in each round.",
    )
    lookup: bool = _option(
        PAIR, True, v.switch, "", "Let lookup draft beside a draft model. Default: {}."
    )
    backend: Backend | None = _option(
        PAIR, None, _BACKEND, "NAME", "llamacpp or pytorch. Default: what suits the model."
    )
    device: str = _option(PAIR, "auto", v.device, "NAME", "auto, cpu, mps, cuda or cuda:N.")
    dtype: str = _option(PAIR, "auto", _DTYPE, "TYPE", "auto, float32, float16, bfloat16 or int8.")
    draft_backend: Backend | None = _option(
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
        f"Tokens of context. Default: the model's own, up to {DEFAULT_CONTEXT} outside `serve`.",
    )
    threads: int | None = _option(
        PAIR,
        None,
        v.auto_or(v.whole(1, 1024)),
        "N",
        "Default: one for each core that specchat may use.",
    )
    offline: bool = _option(PAIR, False, v.switch, "", "Download nothing.")
    chat_template: Path | None = _option(
        PAIR, None, v.path, "FILE", "A Jinja chat template, in place of the model's own."
    )
    mmproj: Path | None = _option(
        PAIR, None, v.path, "FILE", "The model's projector for images. Default: found beside it."
    )
    trust_remote_code: bool = _option(
        PAIR, False, v.switch, "", "Let PyTorch run code that comes with a model."
    )
    gpu_layers: int | None = _option(
        PAIR,
        None,
        v.auto_or(v.whole(0)),
        "N",
        "Layers of a GGUF model on the GPU or the workers. Default: as many as fit.",
    )
    kv_type: str = _option(
        PAIR, "f16", v.one_of("f16", "q8_0"), "TYPE", "f16, or q8_0 for half the KV cache's memory."
    )
    rpc: tuple[str, ...] = _option(
        PAIR, (), v.addresses, "HOST:PORT,...", "Spread the target over these workers."
    )


@dataclass(frozen=True)
class LoadSettings(PairSettings):
    """What a pair is loaded with."""

    slots: int = 1
    """How many replies it can decode at once."""
    shares_context: bool = False
    """Whether they share the room of one, and there may be fewer if slots cost memory."""
    long_context: bool = False
    """Whether the default context is as long as the model and the memory allow."""

    def total_capacity(self, capacity: int) -> int:
        return capacity if self.shares_context else pool_size(capacity, self.slots)


@dataclass(frozen=True)
class Settings(PairSettings):
    temp: float | None = _option(
        SAMPLING,
        None,
        v.auto_or(v.number(*RANGES["temp"])),
        "X",
        f"Temperature; 0 is greedy. Default: {PROSE_TEMP}, or {CODE_TEMP} for code and bench.",
    )
    top_p: float = _option(
        SAMPLING,
        1.0,
        v.number(*RANGES["top_p"], above_low=True),
        "X",
        "Keep the likeliest tokens that add up to this. Default: {}.",
    )
    top_k: int = _option(
        SAMPLING,
        0,
        v.whole(0),
        "N",
        "Keep this many of the likeliest tokens; 0 keeps all. Default: {}.",
    )
    min_p: float = _option(
        SAMPLING,
        0.05,
        v.number(*RANGES["min_p"]),
        "X",
        "Drop tokens less likely than this share of the best. Default: {}.",
    )
    repeat_penalty: float = _option(
        SAMPLING,
        1.0,
        v.number(*RANGES["repeat_penalty"], above_low=True),
        "X",
        f"Penalise the last {PENALTY_WINDOW} tokens; 1 is no penalty. Default: {{}}.",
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
        DISPLAY, True, v.switch, "", "Show the live panel on a terminal. Default: {}."
    )
    markdown: bool = _option(
        DISPLAY, True, v.switch, "", "Format chat replies on a terminal. Default: {}."
    )
    thinking: bool = _option(
        DISPLAY,
        True,
        v.switch,
        "",
        "Show a model's thinking, in a pipe too. To stop it, use --think. Default: at a terminal.",
    )
    sources: bool = _option(
        DISPLAY, False, v.switch, "", "Colour the reply by where each token came from."
    )
    stats: bool = _option(
        DISPLAY,
        False,
        v.switch,
        "",
        "Show the panel in full, and print the reply's figures on stderr.",
    )

    encoding: str | None = _option(
        INPUT, None, v.auto_or(v.encoding), "NAME", "Of files and piped text. Default: detected."
    )

    verbose: bool = _option(
        LOG, False, v.switch, "", "Log what specchat and llama.cpp do, on stderr."
    )

    recall: bool = _option(
        RECALL, True, v.switch, "", "Draft from saved replies and completions. Default: {}."
    )

    prompt_cache: bool = _option(
        CACHE, True, v.switch, "", "Keep long prompts on disk, to read them once. Default: {}."
    )
    prompt_cache_size: float = _option(
        CACHE, 2.0, v.number(0, 100_000), "GB", "The most that they may take. Default: {}."
    )
    prompt_cache_after: float = _option(
        CACHE,
        0.5,
        v.number(0, 100_000),
        "SECONDS",
        "Keep a prompt that took this long to read, or longer if it is large. Default: {}.",
    )

    presence_penalty: float = _option(
        SAMPLING,
        0.0,
        v.number(*RANGES["presence_penalty"]),
        "X",
        "Subtract this from the logits of the tokens in the reply. Default: {}.",
    )
    frequency_penalty: float = _option(
        SAMPLING,
        0.0,
        v.number(*RANGES["frequency_penalty"]),
        "X",
        "The same, for each time that they occur. Default: {}.",
    )
    think: str | None = _option(
        SAMPLING,
        None,
        v.think,
        "LEVEL",
        "on, off, low, medium or high, for a reasoning model. Default: on, but off with a shape.",
    )

    schema: str | None = _option(
        SHAPE,
        None,
        v.schema,
        "SCHEMA",
        "Reply with such JSON: a JSON Schema, its file, or 'name, age int'.",
    )
    format: str = _option(
        SHAPE, "text", v.one_of("text", "json"), "KIND", "text, or json for any JSON object."
    )
    regex: str | None = _option(
        SHAPE, None, v.regex, "PATTERN", "Reply with text that matches this from start to end."
    )

    extent: str = _option(
        COMPLETION,
        "auto",
        v.one_of("auto", "definition", "any"),
        "KIND",
        "auto, for what the cursor's place needs; definition, for the rest of that; or any.",
    )
    window: int = _option(
        COMPLETION,
        1024,
        v.whole(16, 1 << 24),
        "N",
        "About how many tokens around the cursor the model sees. Default: {}.",
    )

    model_sampling: bool = _option(
        SAMPLING,
        True,
        v.switch,
        "",
        "Take the sampling that a model's files recommend, where none is given. Default: {}.",
    )

    keep_alive: float | None = _option(
        CACHE,
        None,
        v.auto_or(v.duration),
        "TIME",
        "Keep an idle model loaded this long. Default: 5m at a terminal, else 0. In `serve`, it is "
        "for all but the default model, and is 5m.",
    )

    keeps: Keeps = "memory"
    """What stays of a task once its client has gone: nothing; what is in the models' memory;
    also its prompt, in the prompt cache; or that with its reply, which the client will send back.
    """
    given: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    """The options that the user has set, if only to their defaults."""
    flags: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    """Those among them that were set for this one command."""

    @property
    def has_shape(self) -> bool:
        return bool(self.schema or self.regex) or self.format == "json"

    def check(self) -> None:
        if self.regex and (self.schema or self.format == "json"):
            raise UsageError("A reply has one shape. Give --regex, or --schema or --format json.")

    def reply_room(self, capacity: int) -> int:
        """The tokens that a chat keeps free for its next reply."""
        return min(self.max_tokens or 512, capacity // 4)

    def for_loading(self, **room: Any) -> LoadSettings:
        return LoadSettings(**{name: getattr(self, name) for name in names_in(PAIR)}, **room)

    def with_recommended(self, sampling: Mapping[str, float]) -> "Settings":
        """A model's own values take the place of our defaults, if they are in range."""
        settings = self
        for name, value in sampling.items() if self.model_sampling else ():
            if name not in self.given and getattr(self, name) == getattr(Settings, name):
                with contextlib.suppress(UsageError):
                    settings = settings.with_value(name, value, name)
        return settings

    def with_default(self, name: str) -> "Settings":
        return replace(self, **{name: getattr(Settings, name)}, given=self.given - {name})

    def with_given(self, **values: Any) -> "Settings":
        return replace(self, **values, given=self.given | {*values})

    def with_value(self, name: str, value: object, origin: str) -> "Settings":
        """`origin` says where the value was written, for the error message."""
        try:
            return self.with_given(**{name: OPTIONS[name]["parse"](value)})
        except ValueError as error:
            raise UsageError(f"{origin} must be {error}, not {value!r}.") from None


OPTIONS = {option.name: option.metadata for option in fields(Settings) if option.metadata}


def names_in(*groups: str) -> list[str]:
    """The options in these groups. An option's own name stands for it alone."""
    return [name for name, option in OPTIONS.items() if option["group"] in groups or name in groups]


def spelled(name: str) -> str:
    return name.replace("_", "-")
