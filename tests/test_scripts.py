"""The measuring scripts run, on tiny models."""

import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).parents[1] / "scripts"


def script(name, *arguments):
    command = [sys.executable, SCRIPTS / name, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_gpu_benchmark_rehearses_on_a_processor():
    result = script("gpu.py", "--rehearse", "--max-tokens", 16)
    assert "auto / the best assisted generation" in result.stdout, result.stderr


def test_the_peer_script_races_llama_cpp_python(parrot):
    model = parrot("la di da ", endless=True)
    options = ("--max-tokens", 16, "--ctx-size", 2048, "--only", "python lookup 3")
    result = script("peers.py", "--model", model, *options)
    assert "auto / the best peer" in result.stdout, result.stderr


def test_the_registry_check_names_what_is_missing(home, parrot):
    entries = f'[models.here]\npath = "{parrot("hello")}"\n[models.gone]\npath = "absent.gguf"'
    (home / "models.toml").write_text(entries)
    result = script("check_registry.py", "here", "gone")
    assert result.returncode == 1 and result.stdout.startswith("here: ok\ngone: there is no")
