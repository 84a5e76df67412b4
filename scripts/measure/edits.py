"""Count the edit tasks that `specchat edit --write` gets right.

python scripts/measure/edits.py development|held_back [OPTION FOR specchat edit ...]

A task in edit_tasks/ is an instruction and its `changes`: pairs of a text that stands in
the file, and a regular expression for what must stand there afterwards. All else must stay as it
was, but for blank lines and spaces at the ends of lines. The tasks are model-labelled.
Tune on the development tasks only.
"""

import re
import subprocess
import sys
import tempfile
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path
from statistics import median

SPECCHAT = [sys.executable, "-m", "specchat"]


@dataclass(frozen=True)
class Task:
    name: str
    text: str
    instruction: str
    changes: dict[str, str]

    def done_by(self, result: str) -> bool:
        parts = re.split(f"({'|'.join(map(re.escape, self.changes))})", _tidy(self.text))
        pattern = "".join(
            f"(?:{self.changes[part]})" if changed % 2 else re.escape(part)
            for changed, part in enumerate(parts)
        )
        return bool(re.fullmatch(pattern, _tidy(result)))


def read_tasks(half: str) -> list[Task]:
    path = Path(__file__).with_name("edit_tasks") / f"{half}.toml"
    return [
        Task(file["name"], file["text"], task["instruction"], dict(task["changes"]))
        for file in tomllib.loads(path.read_text("utf-8"))["files"]
        for task in file["tasks"]
    ]


def _tidy(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.splitlines() if line.strip())


def attempt(task: Task, options: list[str]) -> tuple[str, float]:
    """What became of the file, and the seconds that the command took."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, task.name)
        path.write_text(task.text, "utf-8")
        started = time.perf_counter()
        edit = [*SPECCHAT, "edit", str(path), task.instruction, "--write", *options]
        failed = subprocess.run(edit, capture_output=True).returncode
        seconds, result = time.perf_counter() - started, path.read_text("utf-8")
        if result == task.text:
            return "refused" if failed else "unchanged", seconds
        subprocess.run([*SPECCHAT, "undo", str(path)], capture_output=True)
        if task.done_by(result):
            return "right", seconds
        return "wrong, undone" if path.read_text("utf-8") == task.text else "wrong, lost", seconds


def main() -> None:
    if sys.argv[1:2] not in (["development"], ["held_back"]):
        raise SystemExit(__doc__)
    results = []
    for task in read_tasks(sys.argv[1]):
        outcome, seconds = attempt(task, sys.argv[2:])
        results.append((outcome, seconds))
        print(f"{outcome:14} {seconds:5.1f} s  {task.name}: {task.instruction}", flush=True)
    outcomes, times = zip(*results, strict=True)
    print(
        f"{outcomes.count('right')} of {len(results)} right, in a median of {median(times):.1f} s"
    )


if __name__ == "__main__":
    main()
