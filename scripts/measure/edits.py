"""Count the edit tasks that `specchat edit --write` gets right.

python scripts/measure/edits.py development|held_back|varied [OPTION FOR specchat edit ...]

A task in edit_tasks/ is an instruction for a file, which is given as `text`, or is `installed` with
Python or a package. Files `beside` it are edited too, and an empty one does not exist yet. The
tasks are model-labelled. Tune on the development tasks only.

A task is judged in one of two ways. Its `changes` are pairs of a text that stands in the file, and
a regular expression for what must stand there afterwards; all else must stay as it was, but for
blank lines and spaces at the ends of lines. Or its `check` runs the result, and `about` lists texts
in the lines that may change. The check is Python that runs what the model wrote, with no sandbox.

A wrong write is "harmful" if a line is gone that lies outside what the task is about: the lines
with those texts, and the definitions round them. A rewrite that a guard holds back is judged too.
If it is right, it was "blocked", unless the task is a deletion, for which it "asks first".
"""

import difflib
import json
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

from specchat.tasks.syntax.definitions import definitions

SPECCHAT = [sys.executable, "-m", "specchat"]
SETS = ("development", "held_back", "varied")
_FOR_CHECKS = """
import importlib, json, subprocess
from pathlib import Path
def text(name): return Path(name).read_text("utf-8")
def run(name): return importlib.import_module(Path(name).stem)
def node(js): return json.loads(subprocess.check_output(["node", "-p", f"JSON.stringify({js})"]))
"""

Files = dict[str, str]


@dataclass(frozen=True)
class Task:
    files: Files
    instruction: str
    changes: dict[str, str]
    about: tuple[str, ...] = ()
    check: str = ""

    @property
    def is_deletion(self) -> bool:
        return bool(self.changes) and not any(self.changes.values())

    def done_by(self, result: Files) -> bool:
        if self.check:
            return not self.harmed_by(result) and _passes(self.check, result)
        ((name, text),) = self.files.items()
        parts = re.split(f"({'|'.join(map(re.escape, self.changes))})", _tidy(text))
        pattern = "".join(
            f"(?:{self.changes[part]})" if changed % 2 else re.escape(part)
            for changed, part in enumerate(parts)
        )
        return bool(re.fullmatch(pattern, _tidy(result[name])))

    def harmed_by(self, result: Files) -> bool:
        kept = (Counter(self._outside(name)) - _lines(result[name]) for name in self.files)
        return any(kept)

    def _outside(self, name: str) -> list[str]:
        text, inside = self.files[name], set[int]()
        defined = [range(d.first - 1, d.last) for d in definitions(name, text)]
        for marker in (*self.changes, *self.about):
            for match in re.finditer(re.escape(marker.strip()), text):
                first = text.count("\n", 0, match.start())
                inside |= {*range(first, first + match[0].count("\n") + 1)}
                inside |= {*min((rows for rows in defined if first in rows), key=len, default=())}
        rows = (row.strip() for n, row in enumerate(text.split("\n")) if n not in inside)
        return [*filter(None, rows)]


def read_tasks(name: str) -> list[Task]:
    path = Path(__file__).with_name("edit_tasks") / f"{name}.toml"
    return [
        Task(
            _first_file(file) | file.get("beside", {}),
            task["instruction"],
            dict(task.get("changes", ())),
            tuple(task.get("about", ())),
            task.get("check", ""),
        )
        for file in tomllib.loads(path.read_text("utf-8"))["files"]
        for task in file["tasks"]
    ]


def _first_file(file: dict[str, Any]) -> Files:
    if "installed" not in file:
        return {file["name"]: file["text"]}
    path = next(filter(Path.is_file, (Path(folder, file["installed"]) for folder in sys.path)))
    return {path.name: path.read_text("utf-8")}


def _tidy(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.splitlines() if line.strip())


def _lines(text: str) -> Counter[str]:
    return Counter(line.strip() for line in text.split("\n"))


def _put(files: Files, folder: str) -> None:
    for name, text in files.items():
        if text:
            Path(folder, name).write_text(text, "utf-8")


def _found(files: Files, folder: str) -> Files:
    paths = (Path(folder, name) for name in files)
    return {path.name: path.read_text("utf-8") if path.exists() else "" for path in paths}


def _passes(check: str, files: Files) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        _put(files, folder)
        command = [sys.executable, "-c", _FOR_CHECKS + check]
        try:
            return not subprocess.run(
                command, cwd=folder, capture_output=True, timeout=20
            ).returncode
        except subprocess.TimeoutExpired:
            return False


def attempt(task: Task, options: list[str]) -> tuple[str, float]:
    """What became of the files, and the seconds that the command took."""
    with tempfile.TemporaryDirectory() as folder:
        _put(task.files, folder)
        started = time.perf_counter()
        edit = [*SPECCHAT, "edit", *task.files, task.instruction, "--write", "--json", *options]
        ended = subprocess.run(edit, cwd=folder, capture_output=True, text=True)
        seconds, result = time.perf_counter() - started, _found(task.files, folder)
        if written := result != task.files:
            subprocess.run([*SPECCHAT, "undo"], capture_output=True)
            if _found(task.files, folder) != task.files:
                return "not undone", seconds
        elif ended.stdout:
            result = {file["path"]: file["text"] for file in json.loads(ended.stdout)["files"]}
    right = task.done_by(result)
    if not (written and right):
        for name, text in task.files.items():
            diff = difflib.unified_diff(text.splitlines(True), result[name].splitlines(True), n=1)
            sys.stderr.writelines([*diff][2:])
        print(*ended.stderr.splitlines()[-1:], file=sys.stderr)
    if written:
        return "right" if right else "harmful" if task.harmed_by(result) else "wrong", seconds
    if right:
        return "asks first" if task.is_deletion else "blocked", seconds
    return "not written" if ended.returncode == 1 else f"exit {ended.returncode}", seconds


def main() -> None:
    if not sys.argv[1:] or sys.argv[1] not in SETS:
        raise SystemExit(__doc__)
    results = []
    for task in read_tasks(sys.argv[1]):
        outcome, seconds = attempt(task, sys.argv[2:])
        results.append((outcome, seconds))
        names = " ".join(task.files)
        print(f"{outcome:12} {seconds:5.1f} s  {names}: {task.instruction}", flush=True)
    outcomes, times = zip(*results, strict=True)
    print(*(f"{count} {outcome}" for outcome, count in Counter(outcomes).most_common()), sep=", ")
    print(f"A median of {median(times):.1f} s, and {sum(times):.0f} s in all")


if __name__ == "__main__":
    main()
