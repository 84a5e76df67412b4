"""What a request may say. A field is honoured, or harmless, or refused by name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from specchat.server.refusals import RefusalError
from specchat.settings.options import RANGES, Settings

_Stop = Annotated[str, Field(max_length=1000)]
_HARMLESS = {
    *("model", "user", "metadata", "store", "service_tier", "safety_identifier"),
    *("prompt_cache_key", "prompt_cache_retention", "parallel_tool_calls"),
    *("cache_prompt", "id_slot", "t_max_prompt_ms"),
}
# Fields that are not supported, with the values at which they ask for nothing.
_NEUTRAL: dict[str, list[object]] = {
    **{name: [1] for name in ("n", "best_of", "n_cmpl", "typical_p")},
    **{name: [0] for name in ("frequency_penalty", "presence_penalty", "top_logprobs", "n_probs")},
    **{name: [[], {}] for name in ("logit_bias", "tools", "functions", "lora", "tool_calls")},
    "echo": [False],
    "tool_choice": ["none", "auto"],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
}


def _within(option: str, lower: str = "ge", **details: Any) -> Any:
    low, high = RANGES[option]
    details[lower] = low
    return Field(None, le=high, **details)


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow", allow_inf_nan=False)
    harmless: ClassVar[set[str]] = set()

    def check(self, where: str = "") -> None:
        for name, value in (self.model_extra or {}).items():
            unasked = value is None or (name == "logprobs" and value is False)
            if not (unasked or name in self.harmless or value in _NEUTRAL.get(name, ())):
                field = where + name[:100]
                message = f"'{field}' is not supported. Leave it out."
                raise RefusalError(400, message, field, "unsupported_parameter")


class _Part(BaseModel):
    type: Literal["text"]
    text: str


class _Content(_Strict):
    separator: ClassVar[str] = "\n"
    content: str | list[_Part]

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return self.separator.join(part.text for part in self.content)


class _Message(_Content):
    harmless: ClassVar[set[str]] = {"name", "annotations", "reasoning_content"}
    role: Literal["system", "developer", "user", "assistant"]


class _Prediction(_Content):
    separator: ClassVar[str] = ""
    type: Literal["content"]


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class Body(_Strict):
    harmless: ClassVar[set[str]] = _HARMLESS

    temperature: float | None = _within("temp")
    top_p: float | None = _within("top_p")
    top_k: int | None = Field(None, ge=-1)
    min_p: float | None = _within("min_p")
    repeat_penalty: float | None = _within(
        "repeat_penalty",
        "gt",
        validation_alias=AliasChoices("repeat_penalty", "repetition_penalty"),
    )
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    max_tokens: int | None = Field(None, ge=1)
    stop: _Stop | Annotated[list[_Stop], Field(max_length=64)] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None

    @classmethod
    def parse(cls, data: bytes) -> Self:
        try:
            body = cls.model_validate_json(data)
        except ValidationError as invalid:
            raise _explained(invalid) from None
        body.check()
        return body

    def over(self, defaults: Settings) -> Settings:
        stop = [self.stop] if isinstance(self.stop, str) else self.stop
        given: dict[str, Any] = {
            "temp": self.temperature,
            "top_p": self.top_p,
            "top_k": self.top_k and max(self.top_k, 0),
            "min_p": self.min_p,
            "repeat_penalty": self.repeat_penalty,
            "seed": self.seed,
            "max_tokens": self.max_tokens,
            "stop": None if stop is None else tuple(filter(None, stop)),
        }
        return replace(
            defaults, **{key: value for key, value in given.items() if value is not None}
        )


class ChatBody(Body):
    messages: list[_Message] = Field(min_length=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    prediction: _Prediction | None = None

    def check(self, where: str = "") -> None:
        super().check()
        for index, message in enumerate(self.messages):
            message.check(f"messages.{index}.")


class CompletionBody(Body):
    prompt: str | list[int] | Annotated[list[str], Field(min_length=1, max_length=1)]
    suffix: str | None = None
    prediction: _Prediction | None = None


class _Extra(BaseModel):
    filename: str = ""
    text: str


class InfillBody(Body):
    input_prefix: str
    input_suffix: str
    input_extra: list[_Extra] | None = None
    prompt: str = ""
    n_predict: int | None = Field(None, ge=-1)
    n_indent: int = 0
    t_max_predict_ms: float = 0
    samplers: list[Literal["top_k", "top_p", "min_p", "temperature", "infill"]] | None = None
    response_fields: list[str] | None = None


def _explained(invalid: ValidationError) -> RefusalError:
    """Of a union's complaints, the deepest is about what the client meant."""
    problem = max(
        invalid.errors(),
        key=lambda error: len(error["loc"]) + ("literal" in error["type"]) + _fits_type(error),
    )
    path = [str(step) for step in problem["loc"] if _is_key(step)]
    if not path:
        return RefusalError(400, f"The body must be a JSON object: {problem['msg']}.")
    field = ".".join(path)
    return RefusalError(400, f"'{field}' is wrong or not supported: {problem['msg']}.", field)


def _fits_type(error: Mapping[str, Any]) -> bool:
    """Whether a value has this branch's type, and breaks only its limits."""
    return not error["type"].endswith("_type")


def _is_key(step: str | int) -> bool:
    """As against the name of a union's branch."""
    return isinstance(step, int) or (step.isidentifier() and step != "str")
