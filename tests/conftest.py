"""Fixtures import what they need themselves, so that the GPU tests run with PyTorch alone."""

import os
import signal
from functools import cache

import pytest

from tests.support.models.architectures import torch_folder

# A run in the background ignores Ctrl-C, and would pass that on to the commands under test.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    about = "Run each command and program through a resident process, as with 1m."
    parser.addoption("--keep-alive", default="0", help=about)


def pytest_configure(config):
    """Real models are built once, and kept between runs with pytest's own cache."""
    for name in [name for name in os.environ if name.startswith("SPECCHAT_")]:
        del os.environ[name]
    home = config.cache.mkdir("specchat")
    (home / "cache/gguf").mkdir(parents=True, exist_ok=True)
    os.environ.update(SPECCHAT_HOME=str(home), OLLAMA_MODELS=str(home / "ollama"))
    os.environ["SPECCHAT_KEEP_ALIVE"] = "0"

    if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
        # On a core of its own, a worker's threads do not wait for another's.
        cores = sorted(os.sched_getaffinity(0))
        count = min(int(os.environ["PYTEST_XDIST_WORKER_COUNT"]), len(cores))
        os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) % count :: count])


def pytest_collection_modifyitems(items):
    for item in items:
        if "real_models" in item.fixturenames:
            item.add_marker("real_models")


@pytest.fixture(scope="session")
def _shared_home(request):
    return request.config.cache.mkdir("specchat")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, request):
    """Each test has a home and a working folder of its own."""
    (tmp_path / "home/cache").mkdir(parents=True)
    monkeypatch.setenv("SPECCHAT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SPECCHAT_KEEP_ALIVE", request.config.getoption("keep_alive"))
    monkeypatch.chdir(tmp_path)
    yield tmp_path / "home"
    if request.config.getoption("keep_alive") != "0":
        from specchat.service.resident import control

        control.stop()


@pytest.fixture
def own_process(home, monkeypatch):
    """For a test that changes or inspects the process that has the model."""
    monkeypatch.setenv("SPECCHAT_KEEP_ALIVE", "0")


@pytest.fixture
def real_models(home, _shared_home):
    (home / "cache/gguf").symlink_to(_shared_home / "cache/gguf")


@pytest.fixture(scope="session")
def parrot(tmp_path_factory):
    """Makes a GGUF model that says the given text."""
    from tests.support.models.parrot import parrot_file

    @cache
    def make(text, **options):
        return parrot_file(tmp_path_factory.mktemp("parrot") / "parrot", text, **options)

    return make


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Makes a seeded model of an architecture, for a backend."""

    @cache
    def make(kind="full", backend="llamacpp", **changes):
        folder = tmp_path_factory.mktemp(kind)
        if backend == "pytorch":
            return torch_folder(folder, kind, **changes)
        from tests.support.models.gguf_models import gguf_file

        return gguf_file(folder, kind, **changes)

    return make


@pytest.fixture
def terminal():
    from tests.support.screen import Terminal

    opened = []

    def open_terminal(*arguments, **options):
        opened.append(Terminal(*arguments, **options))
        return opened[-1]

    yield open_terminal
    for each in opened:
        each.process.close(force=True)
