"""Cut holes in real code, fill them, and count the results that parse and that are the original.

python scripts/measure/holes.py FOLDER... [--model NAME] [--count 100] [--against CHECKOUT]

Each folder gives an equal share of the holes. A hole is the rest of a line, a line, or the whole
body of a function of 6 to 30 lines. That stands alone in its file, unless `--whole-files` is given.
Half of the files are for reporting, and with `--choosing` the other half, for choosing the rules.
The baseline has the file's name and the code below in its prompt, ends with its line, and samples
four more tries if that does not parse.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import textwrap
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import specchat

KINDS = ("rest of a line", "line", "body")
_LONG = 2000  # Lines.
_FUNCTIONS = {
    ".py": "(function_definition)",
    ".js": "(function_declaration)",
    ".go": "[(function_declaration) (method_declaration)]",
    ".rs": "(function_item)",
}


class Hole(NamedTuple):
    kind: str
    name: str
    before: str
    cut: str
    after: str


def holes_in(folder: Path, given: argparse.Namespace) -> Iterator[Hole]:
    """One in each file, of each kind in turn."""
    from specchat.tasks.syntax import parsing

    paths = sorted(path for path in folder.rglob("*") if path.suffix in _FUNCTIONS)
    paths = [p for p in paths if zlib.crc32(p.name.encode()) % 2 == given.choosing and p.is_file()]
    paths = [p for p in paths if "test" not in str(p.relative_to(folder))]
    luck, count = random.Random(given.seed), 0
    luck.shuffle(paths)
    for path in paths:
        text = path.read_text("utf-8", "replace")
        functions = parsing.matching(path.name, text, _FUNCTIONS[path.suffix])
        fitting = [f for f in functions if 6 <= len(parsing.rows_of(f)) <= 30]
        if given.long:
            fitting = [f for f in fitting if f.start_point.row >= _LONG][:1]
        if not fitting:
            continue
        rows, lines = parsing.rows_of(function := luck.choice(fitting)), text.split("\n")
        body = function.child_by_field_name("body")
        code = (
            [
                n
                for n in body.named_children
                if not parsing.is_comment(n.children[0] if n.children else n)
            ]
            if body
            else []
        )
        if not code or parsing.rows_of(code[0])[0] == rows[0]:
            continue
        inner = range(parsing.rows_of(code[0])[0], parsing.rows_of(code[-1]).stop)
        if given.long:
            lines = [*lines[: rows.stop], ""]
        elif not given.whole_files:
            lines = textwrap.dedent("\n".join(lines[rows.start : rows.stop]) + "\n").split("\n")
            inner = range(inner.start - rows.start, inner.stop - rows.start)
        hole = _cut(
            "body" if given.long else KINDS[count % len(KINDS)], path.name, lines, inner, luck
        )
        if hole and parses(hole, hole.cut):
            count += 1
            yield hole


def _cut(kind: str, name: str, lines: list[str], body: range, luck: random.Random) -> Hole | None:
    from specchat.tasks.syntax.parsing import is_comment_row

    text = "\n".join(lines)
    rows = [n for n in body if len(lines[n].strip()) > 5 and not is_comment_row(name, text, n)]
    if not rows:
        return None
    first, last = (body[0], body[-1]) if kind == "body" else [luck.choice(rows)] * 2
    column = len(lines[first]) - len(lines[first].lstrip())
    if kind == "rest of a line":
        column = luck.randrange(column + 1, len(lines[first].rstrip()) - 1)
    start = sum(len(line) + 1 for line in lines[:first]) + column
    end = sum(len(line) + 1 for line in lines[: last + 1]) - 1
    return Hole(kind, name, text[:start], text[start:end], text[end:])


def parses(hole: Hole, filling: str) -> bool:
    from specchat.tasks.syntax.parsing import syntax_broken

    return not syntax_broken(hole.name, "", hole.before + filling + hole.after)


def is_original(hole: Hole, filling: str) -> bool:
    """By its syntax tree, without comments."""
    from specchat.tasks.syntax.parsing import COMMENTS, parse, text_of, walk

    def tree(middle: str) -> list[str]:
        root = parse(hole.name, hole.before + middle + hole.after)
        assert root is not None
        nodes = (node for node in walk(root) if node.type not in COMMENTS)
        return [node.type if node.children else text_of(node) for node in nodes]

    return parses(hole, filling) and tree(filling) == tree(hole.cut)


def complete(llm: Any, hole: Hole) -> str:
    return str(llm.complete(hole.before, suffix=hole.after, name=hole.name).text)


def baseline(llm: Any, hole: Hole) -> str:
    mark = "#" if hole.name.endswith(".py") else "//"
    below = f"{mark} The code below the cursor:{hole.after}\n{mark} {hole.name}\n"
    tries = []
    for seed in range(5):
        options = {"extent": "any", "window": 1 << 20, "temp": 0.7 * bool(seed), "seed": seed}
        tries.append(llm.complete(below + hole.before, stop="\n", max_tokens=64, **options).text)
        if parses(hole, tries[-1]):
            return str(tries[-1])
    return str(tries[0])


def filled(fill: Callable[[Hole], str], holes: list[Hole]) -> list[tuple[str, float]]:
    """With the seconds that each took."""
    found = []
    for hole in holes:
        started = time.perf_counter()
        found.append((fill(hole), time.perf_counter() - started))
    return found


def report(label: str, holes: list[Hole], found: list[tuple[str, float]]) -> None:
    for group in (*KINDS, *_FUNCTIONS):
        own = [
            (h, *f)
            for h, f in zip(holes, found, strict=True)
            if group in (h.kind, Path(h.name).suffix)
        ]
        if own:
            shares = [sum(check(h, text) for h, text, _ in own) for check in (parses, is_original)]
            seconds = sum(each[2] for each in own) / len(own)
            print(
                f"{label}, {group}: of {len(own)}, {shares[0]} parse and {shares[1]} are the "
                f"original, in {seconds:.1f} s each",
                flush=True,
            )


def main(given: argparse.Namespace) -> None:
    share = -(-given.count // len(given.folders)) * len(KINDS)
    holes = [hole for folder in given.folders for hole in islice(holes_in(folder, given), share)]
    lines = [hole for hole in holes if hole.kind != "body"]
    with specchat.load(given.model) as llm:
        report("specchat", holes, filled(partial(complete, llm), holes))
        report("baseline", lines, filled(partial(baseline, llm), lines))
    if given.against:
        command = [sys.executable, __file__, "--model", given.model, "--fill"]
        environment = os.environ | {"PYTHONPATH": str(given.against.resolve())}
        found = subprocess.check_output(command, input=json.dumps(holes).encode(), env=environment)
        report(given.against.name, holes, json.loads(found))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folders", nargs="*", type=Path, help="Of Python, JavaScript, Go or Rust.")
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--count", type=int, default=100, help="Holes of each kind.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--choosing", action="store_true")
    parser.add_argument("--whole-files", action="store_true")
    parser.add_argument("--long", action="store_true", help="Only bodies that end 2,000 lines.")
    parser.add_argument(
        "--against", type=Path, help="A checkout of another release, with its kernels."
    )
    parser.add_argument("--fill", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.fill:  # This is the other release, with the holes on stdin.
        if not Path(specchat.__file__).is_relative_to(os.environ["PYTHONPATH"]):
            raise SystemExit(f"{os.environ['PYTHONPATH']} is no checkout of specchat.")
        with specchat.load(asked.model) as other:
            json.dump(
                filled(partial(complete, other), [Hole(*h) for h in json.load(sys.stdin)]),
                sys.stdout,
            )
    elif asked.folders:
        main(asked)
    else:
        parser.error("name a folder of code")
