"""When the kernels are in use, what is said when they are not, and how they are built."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from specchat.backends.llamacpp.kernels.build import (
    INSTRUCTION_SETS,
    IS_ARM,
    compile_library,
    runnable_sets,
)
from specchat.backends.llamacpp.kernels.install import BINDINGS_VERSION
from specchat.backends.llamacpp.model import LlamaModel
from specchat.backends.placement import Placement
from specchat.decoding.contracts import Feed
from specchat.decoding.tokens import as_tokens
from specchat.models.registry import load_registry
from specchat.models.store import Store
from tests.support.kernels import SANITISED, needs_kernels

pytestmark = needs_kernels

ROOT = Path(__file__).parents[3]
PROBE = """
import json, sys
import llama_cpp, psutil
{before}
from specchat.settings.options import LoadSettings
from specchat.loading.pair import Pair
from specchat.reporting import Quiet
from specchat.decoding.events import Request

class Notices(Quiet):
    heard = []
    def notice(self, text):
        self.heard.append(text)

import specchat.backends.llamacpp.model
from specchat.runtime.scheduler import Scheduler
empty = psutil.Process().memory_info().rss
with Pair(LoadSettings(sys.argv[1], "none", ctx_size=256), Notices()) as pair:
    engine = Scheduler(pair).engine(pair.drafting(pair.settings))
    rounds = list(engine.generate(Request([1, 2, 3], max_tokens=3)))
    grown = psutil.Process().memory_info().rss - empty
    print(json.dumps([pair.target.setup, Notices.heard, len(rounds), grown]))
"""


def probe(model, before="", **variables):
    """A new process's setup line, notices, and growth in memory after it has run a model."""
    command = [sys.executable, "-c", PROBE.format(before=before), model]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0 and not result.stderr, result.stderr
    setup, notices, rounds, grown = json.loads(result.stdout)
    assert rounds == 3
    return setup, notices, grown


@pytest.fixture
def model(tiny):
    return tiny("full", width=256, weights="Q4_K")


@pytest.mark.parametrize(
    ("kind", "options", "ending", "products", "attentions"),
    [
        ("full", {"width": 256, "weights": "Q4_K"}, "", 22, 3),
        ("experts", {"width": 256, "weights": "MXFP4"}, "", 25, 3),
        ("full", {"width": 256, "weights": "Q3_K"}, " except products", 0, 3),
        ("experts", {"width": 256, "weights": "Q3_K"}, " except Q3_K", 3, 3),
        ("full", {"width": 96, "weights": "Q8_0"}, " except attention", 22, 0),
        ("full", {}, " except attention", 22, 0),
    ],
)
def test_the_opening_line_reports_what_really_runs(
    tiny, kind, options, ending, products, attentions
):
    with (
        closing(LlamaModel(tiny(kind, **options), Placement(2, "cpu"))) as model,
        closing(model.open(64)) as context,
        model.kernels.profile() as ran,
    ):
        context.score([Feed(as_tokens([1, 2, 3]))])
    assert model.setup.endswith(f"own kernels on {runnable_sets()[0].name}{ending}")
    assert (ran.products, ran.attentions) == (products, attentions)


def test_they_can_be_switched_off(model):
    setup, notices, _ = probe(model, SPECCHAT_KERNELS="off")
    assert "own kernels" not in setup and not notices


def test_they_stay_out_of_another_release_of_llama_cpp(model):
    setup, (notice,), _ = probe(model, before="llama_cpp.__version__ = '0.3.99'")
    assert "own kernels" not in setup and f"llama-cpp-python {BINDINGS_VERSION}" in notice


def test_a_program_that_loaded_a_model_first_is_told_what_it_gets(model):
    setup, _, _ = probe(model, before="llama_cpp.Llama(sys.argv[1], verbose=False).close()")
    assert setup.endswith("except products")


def test_the_package_pins_the_release_that_they_know():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert f"llama-cpp-python=={BINDINGS_VERSION}" in project["dependencies"]


def test_weights_stand_in_memory_once(real_models):
    path = Store().obtain(load_registry().models["smollm2-360m"], "llamacpp")
    _, _, grown = probe(path)
    assert 0.9 < grown / path.stat().st_size < 1.4


@pytest.mark.builds
@pytest.mark.parametrize("compiler", ["c++", "/nowhere/c++", "false"])
def test_a_wheel_has_them_or_says_what_is_lost(compiler, model, tmp_path):
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "*.so"))
    shutil.copy(ROOT / ".gitignore", source)
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source]
    environment = os.environ | {"CXX": compiler}
    built = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    setup, notices, _ = probe(model, PYTHONPATH=str(tmp_path / "site"))
    if compiler == "c++":
        assert wheel.name.endswith("linux_x86_64.whl") and "own kernels" in setup and not notices
        assert len(list(tmp_path.glob("site/**/*.so"))) == len(INSTRUCTION_SETS)
    else:
        assert wheel.name.endswith("any.whl") and "is slower" in built.stdout + built.stderr
        assert "own kernels" not in setup and "C++ compiler" in notices[0]


@pytest.mark.builds
@pytest.mark.skipif(IS_ARM, reason="It is for x86.")
@pytest.mark.parametrize("form", INSTRUCTION_SETS, ids=lambda form: form.name)
def test_the_yardstick_compiles_in_forms_that_this_processor_may_lack(form, tmp_path):
    path = tmp_path / "yardstick.so"
    compile_library(path, [*form.flags, "-Werror"], [ROOT / "scripts/measure/yardstick.cpp"])
    assert b"byte_products_a_second" in path.read_bytes()


@pytest.mark.builds
@pytest.mark.parametrize("form", runnable_sets(), ids=lambda form: form.name)
def test_they_pass_under_address_sanitizer(form, tmp_path):
    path = tmp_path / form.library.name
    compile_library(path, [*form.flags, "-O1", "-w", "-fsanitize=address"])
    runtimes = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    variables = {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"}
    files = [Path(__file__).with_name(f"test_{name}.py") for name in ("products", "attention")]
    command = [sys.executable, "-m", "pytest", "-q", "-s", *files]
    environment = os.environ | variables | {SANITISED: str(path)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout + result.stderr
