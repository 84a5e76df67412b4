"""Runs specchat as a user would."""

import json
import subprocess
import sys

SPECCHAT = [sys.executable, "-m", "specchat"]
FAULTY = [
    *(sys.executable, "-c"),
    "from specchat.cli.app import main; from specchat.decoding.engine import Engine;"
    "Engine.step = lambda *_: 1 / 0; main()",
]
"""specchat with a bug in its engine."""


def specchat(*arguments, stdin=b"", **options):
    data = stdin.encode() if isinstance(stdin, str) else stdin
    command = [*SPECCHAT, *map(str, arguments)]
    return subprocess.run(command, input=data, capture_output=True, timeout=600, **options)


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
