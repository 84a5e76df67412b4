"""The measuring scripts run, on tiny models."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.kernels import needs_kernels

SCRIPTS = Path(__file__).parents[1] / "scripts"


def script(name, *arguments):
    command = [sys.executable, SCRIPTS / name, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_gpu_benchmark_rehearses_on_a_processor(monkeypatch):
    """With none of specchat's other dependencies, as on a machine that has only PyTorch."""
    absent = (
        *("accelerate", "chardet", "gguf", "llama_cpp", "llguidance", "matplotlib", "platformdirs"),
        *("prompt_toolkit", "scipy", "tomlkit", "xxhash", "pydantic", "pexpect"),
    )
    Path("sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # Some absent packages bring one.
    one = "tests/backends/test_device_path.py::test_passes_are_padded_to_a_few_shapes"
    command = [sys.executable, "-m", "pytest", "-q", one]
    tested = subprocess.run(command, cwd=SCRIPTS.parent, capture_output=True, text=True)
    assert tested.returncode == 0, tested.stdout
    result = script("gpu.py", "--rehearse", "--max-tokens", 12)
    assert result.returncode == 0, result.stderr
    rates = {name: float(n) for name, n in re.findall(r"(?m)^(.*): (\S+) tokens/s", result.stdout)}
    best = max(rate for name, rate in rates.items() if "assistant" in name)
    ratio = float(re.search(r"best assisted generation: (\S+)×", result.stdout)[1])
    assert len(rates) == 5 and ratio == pytest.approx(rates["specchat auto"] / best, abs=0.02)


def test_so_does_that_of_llama_cpp():
    result = script("measure/gpu_gguf.py", "--rehearse", "--max-tokens", 12)
    assert result.returncode == 0, result.stderr
    assert "specchat auto: " in result.stdout and "target pass of 32: " in result.stdout


def test_the_peer_script_races_llama_cpp_python(parrot):
    model = parrot("la di da ", endless=True)
    options = ("--max-tokens", 16, "--ctx-size", 2048, "--only", "python lookup 3")
    result = script("measure/peers.py", "--model", model, *options)
    assert result.returncode == 0, result.stderr
    rows = re.findall(r"(?m)^\| (.*?) \|.* \**([\d.]+)\S* \|$", result.stdout)
    means = {name.strip("*"): float(mean) for name, mean in rows}
    (peer,) = (mean for name, mean in means.items() if "python lookup 3" in name)
    assert means["auto / the best peer"] == pytest.approx(means["specchat auto"] / peer, abs=0.02)
    assert re.search(r"\b(\d+) of \1 replies equalled", result.stdout)


def test_a_recording_replays_against_the_oracle_and_without_a_rule(parrot, tmp_path):
    model, file = parrot("la di da ", endless=True), tmp_path / "recording"
    options = ("--model", model, "--draft", model, "--max-tokens", 60)
    assert script("measure/pacer/record.py", file, *options).returncode == 0
    rows = [line.split() for line in script("measure/pacer/limits.py", file).stdout.splitlines()]
    assert len(rows[3:]) == 5
    for _, agreement, auto, rule, oracle in rows[3:]:
        assert float(agreement) > 0.9 and 1 < float(auto) <= float(oracle) >= float(rule)
    table = script("measure/pacer/ablation.py", file, "backoff").stdout
    assert max(map(float, re.findall(r"([+-][\d.]+)%", table))) > 0, table


def test_the_registry_check_names_what_is_missing(home, parrot):
    entries = f'[models.here]\npath = "{parrot("hello")}"\n[models.gone]\npath = "absent.gguf"'
    (home / "models.toml").write_text(entries)
    result = script("check_registry.py", "here", "gone")
    assert result.returncode == 1 and result.stdout.startswith("here: ok\ngone: there is no")


@needs_kernels
def test_the_yardstick_times_each_part_of_a_pass_against_its_limit(tiny):
    model = tiny("full", width=256, weights="Q4_K")
    options = ("--widths", 1, 8, "--long", 600, "--turns", 1, "--compare")
    result = script("measure/yardstick.py", "--model", model, *options)
    assert result.returncode == 0, result.stderr
    rows = [line.strip("| ").split(" | ") for line in result.stdout.splitlines()[4:]]
    assert [row[0] for row in rows][2:] == [
        "1, after 600",
        "8, after 600",
        "64 of a prompt, after 256",
    ]
    for _, whole, *cells in rows:
        assert float(whole) == pytest.approx(sum(map(float, cells[:4])), abs=0.3)


def test_the_same_text_script_counts_equal_replies(parrot, tmp_path):
    (tmp_path / "prompts.txt").write_text("One\nTwo\n")
    options = ("--prompts", tmp_path / "prompts.txt", "--max-tokens", 16, "--clients", 2)
    result = script("measure/same_text.py", "--model", parrot("la di da ", endless=True), *options)
    assert "alone: 4 the same" in result.stdout, result.stderr
    assert "2 at a time: 4 the same" in result.stdout


@pytest.fixture
def edits():
    return runpy.run_path(str(SCRIPTS / "measure/edits.py"))


def test_no_edit_task_is_done_by_leaving_the_file_alone(edits):
    tasks = [task for name in edits["SETS"] for task in edits["read_tasks"](name)]
    assert len(tasks) == 111 and not any(task.done_by(task.files) for task in tasks)
    assert not any(task.harmed_by(task.files) for task in tasks)


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ("a = 2\nb = 1\n```", "right"),
        ("a = 3\nb = 1\n```", "wrong"),
        ("a = 2\nb = 2\n```", "harmful"),
        ("a = (2\nb = 1\n```", "not written"),
    ],
)
def test_the_edit_script_says_what_became_of_the_file(edits, parrot, reply, outcome):
    task = edits["Task"]({"a.py": "a = 1\nb = 1\n"}, "Raise it.", {"a = 1": "a = 2"})
    assert edits["attempt"](task, ["--model", str(parrot(reply))])[0] == outcome


def test_the_renaming_script_passes_a_module_and_would_see_a_fault():
    assert "0 differ" in script("measure/renames.py", "fnmatch").stdout
    differences = runpy.run_path(str(SCRIPTS / "measure/renames.py"))["differences"]
    code = "def f(a{}):\n    return g(a{}=a{}.a{})\nf{}(a{}=1)"
    assert not differences(
        code.format(*[""] * 6), code.format("_renamed", "", "_renamed", "", "", "_renamed")
    )
    for wrong in range(6):
        marks = ["_renamed" * (n == wrong) for n in range(6)]
        assert differences(code.format(*[""] * 6), code.format(*marks))
