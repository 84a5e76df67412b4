"""What a request may say. A field is honoured, or harmless, or named: in the log or a refusal."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from specchat.decoding.limits import PENALTY_WINDOW
from specchat.errors import UserError
from specchat.server.omissions import left_out
from specchat.server.parts import Part, image_in, message_of, placeholder
from specchat.server.refusals import RefusalError
from specchat.settings.options import RANGES, Settings
from specchat.text.messages import Message

_Stop = Annotated[str, Field(max_length=1000)]
Stops = Annotated[list[_Stop], Field(max_length=64)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
_Model = TypeVar("_Model", bound=BaseModel)
ToolName = Annotated[str, Field(pattern=r"^[\w.-]{1,128}$")]
_Choices = Annotated[int, Field(ge=1, le=16)]
_Top = Annotated[int, Field(ge=0, le=20)]
_HARMLESS = {
    *("model", "user", "metadata", "store", "service_tier", "safety_identifier"),
    *("prompt_cache_key", "prompt_cache_retention", "parallel_tool_calls"),
    *("cache_prompt", "id_slot", "t_max_prompt_ms", "t_max_predict_ms", "timings_per_token"),
    *("verbosity", "reasoning_format", "cache_control", "include_reasoning", "usage"),
    *("samplers", "response_fields", "return_progress"),
    # Details of llama.cpp's samplers that are refused below, unless they are off.
    *("dynatemp_exponent", "xtc_threshold", "mirostat_tau", "mirostat_eta"),
    *("dry_base", "dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers"),
}
# Fields that are not supported, or not on each route, with the values that ask for nothing.
_NEUTRAL: dict[str, list[object]] = {
    **{name: [1] for name in ("best_of", "typical_p")},
    **{name: [0] for name in ("top_logprobs", "n_probs", "mirostat")},
    **{name: [0] for name in ("dynatemp_range", "xtc_probability", "dry_multiplier")},
    **{name: [[], {}] for name in ("tools", "functions", "lora")},
    **{name: [] for name in ("grammar", "audio", "function_call", "suffix", "prediction")},
    **{name: [] for name in ("guided_json", "guided_regex", "guided_choice", "guided_grammar")},
    **{name: [False] for name in ("echo", "logprobs", "ignore_eos")},
    "repeat_last_n": [PENALTY_WINDOW],
    "tool_choice": ["none", "auto"],
    "modalities": [["text"]],
}


def _within(option: str, lower: str = "ge", **details: Any) -> Any:
    low, high = RANGES[option]
    details[lower] = low
    return Field(None, le=high, **details)


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow", allow_inf_nan=False)
    harmless: ClassVar[set[str]] = set()
    refuses: ClassVar[bool] = False
    """Whether a known field that would change the reply gets 400."""

    def check(self, where: str = "") -> None:
        """Clients forward other servers' options, and keep their own fields in the history."""
        for name, value in (self.model_extra or {}).items():
            if value is None or name in self.harmless or value in _NEUTRAL.get(name, ()):
                continue
            if name in _NEUTRAL and self.refuses:
                message = f"'{name}' is not supported. Leave it out."
                raise RefusalError(400, message, name, "unsupported_parameter")
            left_out(where + name)


class ContentPart(BaseModel):
    type: str
    text: str | None = None
    image_url: str | dict[str, Any] | None = None

    @property
    def part(self) -> Part:
        if (url := self.image_url) is not None:
            return image_in(url.get("url") if isinstance(url, dict) else url)
        return placeholder(self.type) if self.text is None else self.text


def parts_of(content: str | list[ContentPart] | None) -> list[Part]:
    return [one.part for one in content] if isinstance(content, list) else [content or ""]


class _Content(_Strict):
    content: str | list[ContentPart] | None = None


class _Invocation(BaseModel):
    name: str
    arguments: str | dict[str, Any] = ""


class _Call(BaseModel):
    id: str = ""
    function: _Invocation


class MessageBody(_Content):
    harmless: ClassVar[set[str]] = {
        *("annotations", "parsed", "provider_specific_fields", "prefix"),
        *("reasoning_details", "cache_control", "thinking_blocks"),
    }
    role: Literal["system", "developer", "user", "assistant", "tool"]
    name: str | None = None
    reasoning_content: str | None = Field(
        None, validation_alias=AliasChoices("reasoning_content", "reasoning")
    )
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None

    @property
    def message(self) -> Message:
        role = self.role.replace("developer", "system")
        said = message_of(role, parts_of(self.content))
        return Message.of(
            self.model_dump() | {"role": role, "content": said.content, "images": said.images}
        )


class _Function(BaseModel):
    name: ToolName
    description: str | None = None
    parameters: dict[str, Any] | None = None


class FunctionTool(BaseModel):
    type: Literal["function"] = "function"
    function: _Function


class _Allowed(BaseModel):
    mode: Literal["auto", "required"]
    tools: list[FunctionTool]


class _AllowedTools(BaseModel):
    type: Literal["allowed_tools"]
    allowed_tools: _Allowed


class Reasoning(BaseModel):
    effort: Effort | None = None
    enabled: bool | None = None

    @property
    def level(self) -> str | None:
        """As `--think` takes it."""
        if self.effort == "none" or self.enabled is False:
            return "off"
        return self.effort or ("on" if self.enabled else None)


class _NamedSchema(BaseModel):
    schema_: dict[str, Any] | None = Field(None, alias="schema")


class _Format(_NamedSchema):
    """llama.cpp takes a `schema` here too."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: _NamedSchema | None = None


class _Prediction(_Content):
    type: Literal["content"]

    @property
    def text(self) -> str:
        return message_of("", parts_of(self.content), between="").content


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class Body(_Strict):
    harmless: ClassVar[set[str]] = _HARMLESS
    refuses: ClassVar[bool] = True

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
    presence_penalty: float | None = _within("presence_penalty")
    frequency_penalty: float | None = _within("frequency_penalty")
    logit_bias: dict[str, float] | list[tuple[int, float | Literal[False]]] | None = None
    max_tokens: int | None = Field(None, ge=-1)
    n_predict: int | None = Field(None, ge=-1)
    """llama.cpp's name for it. Editors send 0 to have their context read ahead."""
    n: _Choices | None = Field(None, validation_alias=AliasChoices("n", "n_cmpl"))
    response_format: _Format | None = None
    json_schema: dict[str, Any] | None = None
    stop: _Stop | Stops | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None

    @classmethod
    def parse(cls, data: bytes) -> Self:
        body = parsed(cls, data)
        body.check()
        if body.max_tokens == 0:
            message = "'max_tokens' is wrong: give 1 or more, or -1 for no limit."
            raise RefusalError(400, message, "max_tokens")
        return body

    @property
    def warming(self) -> bool:
        return self.n_predict == 0

    @property
    def limit(self) -> int | None:
        """The longest reply, unless the request sets none or lifts it with -1."""
        limit = self.max_tokens if self.n_predict in (None, -1) else self.n_predict or 1
        return None if limit == -1 else limit

    def bias(self, vocabulary: int) -> tuple[tuple[int, float], ...]:
        """OpenAI's form is an object. llama.cpp's is a list of pairs, where false bans a token."""
        given = self.logit_bias or []
        pairs = [*given.items()] if isinstance(given, dict) else given
        for token, bias in pairs:
            if (
                not (re.fullmatch(r"[0-9]{1,9}", str(token)) and int(token) < vocabulary)
                or abs(bias) > 100
            ):
                message = f"'logit_bias' takes ids from 0 to {vocabulary - 1}, and -100 to 100."
                raise RefusalError(400, message, "logit_bias")
        return tuple((int(token), -math.inf if bias is False else bias) for token, bias in pairs)

    def over(self, defaults: Settings) -> Settings:
        stop = [self.stop] if isinstance(self.stop, str) else self.stop
        given: dict[str, Any] = {
            "temp": self.temperature,
            "top_p": self.top_p,
            "top_k": self.top_k and max(self.top_k, 0),
            "min_p": self.min_p,
            "repeat_penalty": self.repeat_penalty,
            "presence_penalty": self.presence_penalty,
            "frequency_penalty": self.frequency_penalty,
            "seed": self.seed,
            "max_tokens": self.limit,
            "stop": None if stop is None else tuple(filter(None, stop)),
        }
        values = {key: value for key, value in given.items() if value is not None}
        return self._shaped(defaults.with_given(**values))

    def _shaped(self, settings: Settings) -> Settings:
        schema, asked = self.json_schema, self.response_format
        if asked and asked.type != "text":
            schema = (asked.json_schema or asked).schema_
            settings = replace(settings, format="json")
        field = "response_format" if asked else "json_schema"
        try:
            return settings if schema is None else settings.with_value("schema", schema, field)
        except UserError as error:
            raise RefusalError(400, f"'{field}': {error}", field) from None


class AgentBody(Body):
    """An agent's user cannot change what it sends."""

    refuses: ClassVar[bool] = False


class ChatBody(Body):
    messages: list[MessageBody] = Field(min_length=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    prediction: _Prediction | None = None
    logprobs: bool | None = None
    top_logprobs: _Top | None = None
    tools: Annotated[list[FunctionTool], Field(max_length=1024)] | None = None
    tool_choice: Literal["none", "auto", "required"] | FunctionTool | _AllowedTools | None = None
    parallel_tool_calls: bool | None = None
    reasoning_effort: Effort | None = None
    reasoning: Reasoning | None = None
    chat_template_kwargs: dict[str, Any] | None = None

    def check(self, where: str = "") -> None:
        super().check()
        for index, message in enumerate(self.messages):
            message.check("messages.")
            if message.content is None and message.role in ("system", "developer", "user"):
                field = f"messages.{index}.content"
                raise RefusalError(400, f"'{field}' is missing. Give the message's text.", field)

    def over(self, defaults: Settings) -> Settings:
        think = (self.reasoning or Reasoning()).level or defaults.think
        think = Reasoning(effort=self.reasoning_effort).level or think
        return replace(super().over(defaults), think=think)

    @property
    def names_a_tool(self) -> bool:
        return isinstance(self.tool_choice, FunctionTool)

    @property
    def tool_mode(self) -> tuple[str, list[str]]:
        """Whether a call is ruled out, free or required, and the tools that it is limited to."""
        if isinstance(choice := self.tool_choice or "auto", _AllowedTools):
            return choice.allowed_tools.mode, [t.function.name for t in choice.allowed_tools.tools]
        return (choice, []) if isinstance(choice, str) else ("required", [choice.function.name])


class CompletionBody(Body):
    prompt: str | list[int] | Annotated[list[str], Field(min_length=1, max_length=1)]
    suffix: str | None = None
    prediction: _Prediction | None = None
    logprobs: _Top | Literal[False] | None = None


class _Extra(BaseModel):
    filename: str = ""
    text: str


class NativeBody(Body):
    """For llama.cpp's own routes."""

    prompt: str = ""
    n_indent: int = 0
    t_max_predict_ms: float = 0
    response_fields: list[str] | None = None

    def over(self, defaults: Settings) -> Settings:
        self.seed = None if self.seed == -1 else self.seed
        return super().over(defaults)


class InfillBody(NativeBody):
    input_prefix: str
    input_suffix: str
    input_extra: list[_Extra] | None = None


def parsed(model: type[_Model], data: bytes) -> _Model:
    try:
        return model.model_validate_json(data)
    except ValidationError as invalid:
        raise _explained(invalid) from None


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
