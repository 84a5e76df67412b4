"""Local generation with speculative decoding: exact, and paced by measurement.

    with specchat.load() as llm:
        for text in llm.generate("Why is the sky blue?"):
            print(text, end="")

The Python API is what `__all__` lists. Its parts are imported when they are first used.
"""

import importlib
from typing import TYPE_CHECKING

from specchat.errors import PromptTooLongError, UsageError, UserError

if TYPE_CHECKING:
    from specchat.api.completions import CompletionStream
    from specchat.api.edits import EditStream
    from specchat.api.llm import LLM, load
    from specchat.api.stream import Result, Stream
    from specchat.api.tools import Transcript
    from specchat.decoding.events import Reading, Round
    from specchat.text.messages import Delta, Message, ToolCall

__version__ = "0.3.0"
__all__ = [
    "LLM",
    "CompletionStream",
    "Delta",
    "EditStream",
    "Message",
    "PromptTooLongError",
    "Reading",
    "Result",
    "Round",
    "Stream",
    "ToolCall",
    "Transcript",
    "UsageError",
    "UserError",
    "load",
]

_HOMES = {
    "api.llm": ("LLM", "load"),
    "api.stream": ("Result", "Stream"),
    "api.tools": ("Transcript",),
    "api.completions": ("CompletionStream",),
    "api.edits": ("EditStream",),
    "decoding.events": ("Reading", "Round"),
    "text.messages": ("Delta", "Message", "ToolCall"),
}

if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
