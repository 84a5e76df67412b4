"""The prompts of a benchmark."""

import json
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from specchat.decoding.events import Request
from specchat.errors import UserError
from specchat.loading.pair import Pair
from specchat.reporting import Reporter
from specchat.settings.options import Settings
from specchat.storage.files import Notice, read_file
from specchat.tasks.editing.edit import Edit
from specchat.tasks.editing.parts import Part, every_row
from specchat.tasks.running import request_for
from specchat.tasks.task import ChatTask, CompletionTask, EditTask, Task
from specchat.text.messages import Message

DEFAULT_LENGTH = 96


@dataclass(frozen=True)
class Case:
    kind: str
    task: Literal["prompt", "complete", "edit"]
    text: str
    instruction: str = ""

    def as_task(self, settings: Settings) -> Task:
        """As the matching command would build it, but greedy and seeded unless told otherwise."""
        length = settings.max_tokens or DEFAULT_LENGTH
        settings = replace(
            settings, temp=settings.temp or 0, seed=settings.seed or 0, max_tokens=length
        )
        if self.task == "complete":  # A block can be too short to time.
            return CompletionTask(replace(settings, extent="any"), self.text)
        if self.task == "edit":  # `Edit.of` would give a renaming to the parser.
            whole = Part.of("code.py", self.text, every_row(self.text))
            return EditTask(settings, Edit({whole.name: self.text}, self.instruction, [whole]))
        return ChatTask(settings, [Message("user", self.text)])


def requests_for(
    pair: Pair, settings: Settings, cases: Sequence[Case], reporter: Reporter
) -> list[tuple[str, Request]]:
    """Each with its kind. A base model can only complete code."""
    completions = [case for case in cases if case.task == "complete"]
    if not pair.tokenizer.chat_template and 0 < len(completions) < len(cases):
        reporter.notice(f"{pair.name} has no chat template, so only code completion is measured.")
        cases = completions
    return [(case.kind, request_for(pair, case.as_task(settings))) for case in cases]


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
