"""Count the edit tasks that `specchat edit --write` gets right.

python scripts/measure/edits.py development|held_back [OPTION FOR specchat edit ...]

A task in edit_tasks/ is an instruction and its `changes`: pairs of a text that stands in
the file, and a regular expression for what must stand there afterwards. All else must stay as it
was, but for blank lines and spaces at the ends of lines. A file is given as `text`, or is one that
is `installed` with Python or a package. The tasks are model-labelled. Tune on the development
tasks only.

A write is "wrong" if it misses the pattern, and "harmful" if it also loses or changes a line that
none of the `changes` touches. The diff of either is printed.
"""

import difflib
import re
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

SPECCHAT = [sys.executable, "-m", "specchat"]


@dataclass(frozen=True)
class Task:
    name: str
    text: str
    instruction: str
    changes: dict[str, str]

    def done_by(self, result: str) -> bool:
        pattern = "".join(
            f"(?:{self.changes[part]})" if changed % 2 else re.escape(part)
            for changed, part in enumerate(self._parts)
        )
        return bool(re.fullmatch(pattern, _tidy(result)))

    def harmed_by(self, result: str) -> bool:
        marked = "".join(
            re.sub(".+", "\0", part) if changed % 2 else part
            for changed, part in enumerate(self._parts)
        )
        left = iter(_tidy(result).split("\n"))
        return not all(line in left for line in marked.split("\n") if "\0" not in line)

    @property
    def _parts(self) -> list[str]:
        """Text that must stay and text that must change, in turns."""
        return re.split(f"({'|'.join(map(re.escape, self.changes))})", _tidy(self.text))


def read_tasks(half: str) -> list[Task]:
    path = Path(__file__).with_name("edit_tasks") / f"{half}.toml"
    return [
        Task(*_name_and_text(file), task["instruction"], dict(task["changes"]))
        for file in tomllib.loads(path.read_text("utf-8"))["files"]
        for task in file["tasks"]
    ]


def _name_and_text(file: dict[str, Any]) -> tuple[str, str]:
    if "installed" not in file:
        return file["name"], file["text"]
    path = next(filter(Path.is_file, (Path(folder, file["installed"]) for folder in sys.path)))
    return path.name, path.read_text("utf-8")


def _tidy(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.splitlines() if line.strip())


def attempt(task: Task, options: list[str]) -> tuple[str, float]:
    """What became of the file, and the seconds that the command took."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, task.name)
        path.write_text(task.text, "utf-8")
        started = time.perf_counter()
        edit = [*SPECCHAT, "edit", str(path), task.instruction, "--write", *options]
        ended = subprocess.run(edit, capture_output=True, text=True)
        seconds, result = time.perf_counter() - started, path.read_text("utf-8")
        if result == task.text:
            print(ended.stderr, end="", file=sys.stderr)
            return "not written" if ended.returncode == 1 else f"exit {ended.returncode}", seconds
        subprocess.run([*SPECCHAT, "undo", str(path)], capture_output=True)
        if path.read_text("utf-8") != task.text:
            return "not undone", seconds
        if task.done_by(result):
            return "right", seconds
        diff = difflib.unified_diff(task.text.splitlines(True), result.splitlines(True), n=1)
        sys.stderr.writelines([*diff][2:])
        return "harmful" if task.harmed_by(result) else "wrong", seconds


def main() -> None:
    if sys.argv[1:2] not in (["development"], ["held_back"]):
        raise SystemExit(__doc__)
    results = []
    for task in read_tasks(sys.argv[1]):
        outcome, seconds = attempt(task, sys.argv[2:])
        results.append((outcome, seconds))
        print(f"{outcome:12} {seconds:5.1f} s  {task.name}: {task.instruction}", flush=True)
    outcomes, times = zip(*results, strict=True)
    print(*(f"{count} {outcome}" for outcome, count in Counter(outcomes).most_common()), sep=", ")
    print(f"A median of {median(times):.1f} s, and {sum(times):.0f} s in all")


if __name__ == "__main__":
    main()
