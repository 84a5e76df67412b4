"""Installs the checkout into the running Python, and compiles llama.cpp beside the rest.

python scripts/install/install.py EXTRAS [REQUIREMENT ...] [-- ARGUMENT FOR specchat ...]

SPECCHAT_BUILD compiles it even if it is installed, for one of `gpus.KINDS`.
If the arguments need a model, it is downloaded meanwhile. This file runs before anything is
installed, so at first it imports only the standard library.
"""

import contextlib
import hashlib
import importlib
import importlib.metadata
import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import tomllib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpus

ROOT = Path(__file__).resolve().parents[2]
RECIPE = Path(__file__).resolve().with_name("llama.cmake")
BINDINGS = "llama-cpp-python"
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
_AN_ERROR = r"CMake Error|(?i:error):|undefined reference"


class Board:
    """One line for all that is under way. Where it cannot be redrawn, a line for each quarter."""

    def __init__(self) -> None:
        self._shares: dict[str, float | None] = {}
        self._lock = threading.Lock()
        self._redraws = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"

    def notice(self, text: str) -> None:
        with self._lock:
            self._draw(f"{text}\n")

    @contextlib.contextmanager
    def progress(self, label: str) -> Iterator[Callable[[float], None]]:
        def report(share: float | None) -> None:
            with self._lock:
                before, self._shares[label] = self._shares.get(label) or 0, share
                lasts = share and not self._redraws and time.monotonic() - started > 2
                if share and lasts and int(4 * share) > int(4 * before):
                    self._draw(f"{label}: {int(100 * share)}%\n")
                elif share is None or int(100 * share) != int(100 * before):
                    self._draw()

        started = time.monotonic()
        report(None)
        try:
            yield report
        finally:
            with self._lock:
                del self._shares[label]
                self._draw()

    def _draw(self, finished: str = "") -> None:
        if self._redraws:
            parts = (n if s is None else f"{s:.0%} {n}" for n, s in self._shares.items())
            line = " | ".join(parts)[: shutil.get_terminal_size().columns - 1]
            finished = f"\r\x1b[K{finished}{line}"
        print(finished, end="", file=sys.stderr, flush=True)


class PipError(Exception):
    """Has the end of what pip printed, and the first line that names an error."""


def pip(
    *arguments: object, report: Callable[[float], None] = lambda _: None, **variables: str
) -> None:
    """Quiet unless it fails. `report` hears how far a compilation is."""
    command, last = [*PIP, *map(str, arguments)], deque[str](maxlen=25)
    error: list[str] = []
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env=os.environ | variables,
    ) as process:
        for line in process.stdout or ():
            last.append(line[:300].rstrip())
            # CMake gives its reason on the lines after a colon.
            if error[-1].endswith(":") if error else re.search(_AN_ERROR, line):
                error += filter(None, [last[-1].strip()])
            if step := re.match(r"\s*\[ *(\d+)(?:/(\d+)|%)\]", line):  # Ninja's, or make's.
                report(int(step[1]) / int(step[2] or 100))
    if process.returncode:
        cause = " ".join(error) or "pip failed"
        told = ["", *last, f"pip {arguments[0]} failed. Its first error was: {cause}"]
        raise PipError("\n".join(told), cause)


def instruction_sets() -> bytes:
    """llama.cpp is compiled for all that the processor has. Machines may share a home folder."""
    path = Path("/proc/cpuinfo")
    found = path.exists() and re.search(rb"(?m)^(flags|Features)\s*:.*", path.read_bytes())
    return found[0] if found else b""


def compile_or_fall_back(requirement: str, wheels: str, board: Board, kind: str) -> None:
    """A build that the user has named must succeed as it is."""
    build = gpus.choose(kind)
    is_for_processor = build.flags == gpus.PROCESSOR.flags
    wait = "about 3 minutes" if is_for_processor else "up to an hour"
    board.notice(f"Compiling llama.cpp for {build.name}, once. That takes {wait} on two cores.")
    if build.notice:
        board.notice(build.notice)
    try:
        compile_bindings(requirement, wheels, board, build.flags)
    except PipError as error:
        if kind != "auto" or is_for_processor:
            raise
        board.notice(
            f"The {build.name} build failed ({error.args[1]}), so llama.cpp is compiled for the "
            f"processor. `scripts/rebuild {build.name.lower()}` tries again, and shows more."
        )
        compile_bindings(requirement, wheels, board, gpus.PROCESSOR.flags)


def compile_bindings(requirement: str, wheels: str, board: Board, flags: Sequence[str]) -> None:
    """pip keeps a wheel whatever its options and processor were, so each gets its own cache."""
    cmake = " ".join([*flags, os.environ.get("CMAKE_ARGS", "")]).strip()
    options = RECIPE.read_bytes() + cmake.encode() + instruction_sets()
    found = subprocess.run([*PIP, "cache", "dir"], capture_output=True, text=True)
    cache = Path(
        found.stdout.strip() or wheels, f"specchat-{hashlib.sha256(options).hexdigest()[:8]}"
    )
    recipe = f"--config-settings=cmake.define.CMAKE_PROJECT_llama_cpp_INCLUDE={RECIPE}"
    with board.progress("Compiling llama.cpp") as report:
        where = ("--cache-dir", cache, "--wheel-dir", wheels)
        pip(
            "wheel",
            "--verbose",
            "--no-deps",
            recipe,
            *where,
            requirement,
            report=report,
            CMAKE_ARGS=cmake,
        )


def download(arguments: Sequence[str], board: Board) -> None:
    site.addsitedir(sysconfig.get_path("purelib"))  # Where pip has just put specchat.
    importlib.invalidate_caches()
    from specchat.cli.ahead import download_for

    download_for(arguments, board)


def is_installed(requirement: str) -> bool:
    """A GPU build, or a prebuilt wheel, is left as it is."""
    try:
        return requirement.endswith(f"=={importlib.metadata.version(BINDINGS)}")
    except importlib.metadata.PackageNotFoundError:
        return False


def main(extras: str, *words: str) -> None:
    end = words.index("--") if "--" in words else len(words)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    wanted = [*words[:end], *project["dependencies"]]
    for extra in filter(None, extras.split(",")):
        wanted += project["optional-dependencies"][extra]
    (bindings,) = (name for name in wanted if name.startswith(BINDINGS))
    wanted.remove(bindings)

    if (kind := os.environ.get("SPECCHAT_BUILD")) and kind not in gpus.KINDS:
        raise SystemExit(f"There is no build for {kind}. Use one of {', '.join(gpus.KINDS)}.")
    board = Board()
    with tempfile.TemporaryDirectory() as wheels, ThreadPoolExecutor(1) as aside:
        compiling = None
        if kind or not is_installed(bindings):
            compiling = aside.submit(compile_or_fall_back, bindings, wheels, board, kind or "auto")
        with board.progress("Installing packages"):
            pip("install", "--no-compile", *wanted)  # Python compiles what is used, when it is.
            pip("install", "--no-deps", "--editable", ROOT)
        if compiling:
            if end < len(words) and not compiling.done():
                download(words[end + 1 :], board)
            compiling.result()
            (wheel,) = Path(wheels).glob("*.whl")
            pip("install", "--force-reinstall", "--no-deps", wheel)
            pip("install", wheel)  # Now with what it depends on.


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except PipError as failure:
        sys.exit(failure.args[0])
    except KeyboardInterrupt:
        sys.exit(130)
