"""Runs specchat as a user would."""

import json
import os
import subprocess
import sys

from tests.support.forked import run_forked

SPECCHAT = [sys.executable, "-m", "specchat"]
FAULTY = [
    *(sys.executable, "-c"),
    "from specchat.cli.app import main; from specchat.decoding.engine import Engine;"
    "Engine.step = lambda *_: 1 / 0; main()",
]
"""specchat with a bug in its engine."""


def specchat(*arguments, stdin=b"", **options):
    data = stdin.encode() if isinstance(stdin, str) else stdin
    arguments = [*map(str, arguments)]
    if options or _read_on_import() != _AT_START:
        command = [*SPECCHAT, *arguments]
        return subprocess.run(command, input=data, capture_output=True, timeout=600, **options)
    return run_forked(arguments, data)


def _read_on_import():
    return {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}


_AT_START = _read_on_import()


def output(*arguments, **options):
    result = specchat(*arguments, **options)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode()


def as_json(*arguments, **options):
    return json.loads(output(*arguments, "--json", **options))


def error(*arguments, **options):
    """The one line of a command that must fail."""
    result = specchat(*arguments, **options)
    lines = result.stderr.decode().splitlines()
    assert result.returncode in (1, 2), (result.returncode, lines)
    assert (result.stdout, len(lines)) == (b"", 1), lines
    assert lines[0].startswith("Error: ")
    return lines[0]
