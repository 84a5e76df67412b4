"""Tools that run in the client: Python's functions, and the loop that answers a reply's calls."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from specchat.api.stream import Result
from specchat.errors import UsageError
from specchat.text.messages import Message, Tool, ToolCall


@dataclass(frozen=True)
class Function:
    name: str
    description: str
    parameters: Mapping[str, Any]
    run: Callable[[Mapping[str, Any]], Message]
    """From the arguments to a message with the role "tool"."""

    @classmethod
    def of(cls, function: Callable[..., object]) -> Self:
        """Its signature is its schema. What it raises goes to the model, which may try again."""
        import pydantic
        from pydantic_core import to_json

        name = getattr(function, "__name__", "")
        try:
            checked = pydantic.TypeAdapter[object](function)  # type: ignore[arg-type]
            parameters = checked.json_schema()
        except pydantic.PydanticUserError:
            parameters = {}
        is_plain = name.isidentifier() and not inspect.iscoroutinefunction(function)
        if not (is_plain and parameters.get("type") == "object"):
            raise UsageError(
                f"{name or function} cannot be a tool. Give a `def` that takes JSON's types."
            )

        def run(arguments: Mapping[str, Any]) -> Message:
            try:
                value = checked.validate_python(arguments)
            except Exception as error:
                value = f"Error: {type(error).__name__}: {error}"
            return Message(
                "tool", value if isinstance(value, str) else to_json(value, fallback=str).decode()
            )

        return cls(name, inspect.getdoc(function) or "", parameters, run)

    @property
    def offer(self) -> Tool:
        about = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": about}


@dataclass(frozen=True)
class Transcript:
    messages: Sequence[Message]
    """Those that were given, and then each reply and each tool's result."""
    result: Result
    """Of the last reply."""

    @property
    def answer(self) -> str:
        return self.result.answer

    @property
    def is_finished(self) -> bool:
        """False if the steps ran out while the model was still calling tools."""
        return not self.result.tool_calls


def follow_calls(
    messages: Sequence[Message],
    run: Callable[[ToolCall], Message],
    reply: Callable[[Sequence[Message]], Sequence[Message]],
    steps: int,
) -> Sequence[Message]:
    """Run the last reply's calls, and have the model `reply` again, until it calls none.

    A step is one reply with its calls. `reply` gives its messages back with one more.
    """
    for left in reversed(range(steps)):
        if not (calls := messages[-1].tool_calls):
            break
        results = (replace(run(call), tool_call_id=call.id, name=call.name) for call in calls)
        messages = [*messages, *results]
        if left:
            messages = reply(messages)
    return messages
