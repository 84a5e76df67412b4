"""The prompts of a benchmark."""

import json
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from specchat.api.events import Request
from specchat.api.instruments import Instruments
from specchat.api.llm import LLM
from specchat.errors import UserError
from specchat.settings.options import Settings
from specchat.storage.files import Notice, read_file

DEFAULT_LENGTH = 96


@dataclass(frozen=True)
class Case:
    kind: str
    task: Literal["prompt", "complete", "edit"]
    text: str
    instruction: str = ""

    def request(self, llm: LLM, settings: Settings) -> Request:
        """As the matching command would build it, but greedy and seeded unless told otherwise."""
        length = settings.max_tokens or DEFAULT_LENGTH
        settings = replace(
            settings, temp=settings.temp or 0, seed=settings.seed or 0, max_tokens=length
        )
        llm = LLM(llm.host, settings)
        if self.task == "complete":  # A block can be too short to time.
            return llm.complete(self.text, extent="any").request
        if self.task == "edit":
            return Instruments(llm).edit_request(self.text, self.instruction)
        return llm.generate(self.text).request


def own_cases() -> list[Case]:
    records = tomllib.loads(Path(__file__).with_name("prompts.toml").read_text("utf-8"))
    return [_case(record) for record in records["prompts"]]


def read_cases(path: Path, encoding: str | None = None, notice: Notice | None = None) -> list[Case]:
    """JSON lines, a JSON list, or plain text with a prompt on each line."""
    text = read_file(path, encoding, notice).text
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        raise UserError(f"{path} has no prompts. Put one on each line.")
    if path.suffix not in (".json", ".jsonl") and not text.lstrip().startswith("{"):
        return [Case("prompts", "prompt", line) for _, line in lines]
    cases: list[Case] = []
    for number, line in [(1, text)] if text.lstrip().startswith("[") else lines:
        try:
            found = json.loads(line)
            cases += map(_case, found if isinstance(found, list) else [found])
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UserError(
                f'{path}, line {number}: expected JSON with "turns", "prompt", "complete", '
                'or "edit" and "instruction".'
            ) from None
    return cases


def _case(record: Any) -> Case:
    if "complete" in record:
        case = Case("code", "complete", record["complete"])
    elif "edit" in record:
        case = Case("edit", "edit", record["edit"], record["instruction"].strip())
    else:
        case = Case(
            "prompts", "prompt", record["turns"][0] if "turns" in record else record["prompt"]
        )
    if not case.text.strip():
        raise ValueError("empty prompt")
    return replace(case, kind=str(record.get("category", case.kind)))
