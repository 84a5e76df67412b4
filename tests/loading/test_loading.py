import hashlib
import json
import shutil

import pytest

import specchat
from specchat import machine
from specchat.errors import UserError
from specchat.loading import memory
from specchat.loading.memory import WORKING_MEMORY, Footprint
from specchat.loading.pair import Pair
from specchat.settings.options import LoadSettings
from tests.support.command import error, output
from tests.support.models import head_models
from tests.support.models.gguf_models import gguf_file
from tests.support.models.parrot import parrot_folder
from tests.support.pairs import described, pair_of

DAMAGE = {
    "is empty": lambda data: b"",
    "an HTML page": lambda data: b"<!DOCTYPE html><html>Not found</html>",
    "a Git LFS pointer": lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "cut short or": lambda data: data[:300],
    "cut short": lambda data: data[:-100],
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_is_named_with_its_cause(parrot, tmp_path, cause):
    folder = parrot_folder(tmp_path / "folder", "hello")
    file = shutil.copy(parrot("hello"), tmp_path / "model.gguf")
    for model, path in ((file, file), (folder, folder / "model.safetensors")):
        path.write_bytes(DAMAGE[cause](path.read_bytes()))
        with pytest.raises(UserError, match=f"{path.name}.*{cause}"):
            Pair(LoadSettings(str(model)))
    assert cause in error("-m", parrot("hello"), "--draft", file, "hi")


def test_a_split_file_opens_by_any_part_and_a_missing_one_is_named(tmp_path):
    parts = sorted(
        gguf_file(tmp_path / "split", "full", split_max_tensors=12).parent.glob("*.gguf")
    )
    with Pair(LoadSettings(str(parts[1]))) as pair:
        assert pair.weights.path == parts[0]
    parts[2].unlink()
    with pytest.raises(UserError, match=r"00003-of-00003\.gguf is missing"):
        Pair(LoadSettings(str(parts[0])))


def test_ollamas_models_are_used_in_place_and_never_removed(parrot, tmp_path, monkeypatch):
    manifest = tmp_path / "ollama/manifests/registry.ollama.ai/library/bird/2b"
    blob = tmp_path / "ollama/blobs/sha256-abc"
    for path in (manifest, blob):
        path.parent.mkdir(parents=True)
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:abc"}
    manifest.write_text(json.dumps({"layers": [layer]}))
    shutil.copy(parrot("hello"), blob)
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    assert output("-m", "bird:2b", "hi") == output("-m", "ollama:bird:2b", "hi") == "hello"
    assert "ollama pull bird" in error("-m", "ollama:bird", "hi")
    output("models", "rm", "bird:2b")
    assert blob.exists()


def test_a_models_own_code_runs_only_when_asked(tmp_path, monkeypatch):
    folder, mark = parrot_folder(tmp_path / "custom", "hello"), tmp_path / "ran"
    (folder / "custom.py").write_text(
        f"open({str(mark)!r}, 'w').close()\n"
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        "class Config(LlamaConfig): model_type = 'custom'\n"
        "class Model(LlamaForCausalLM): config_class = Config\n"
    )
    classes = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "custom", "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(config))
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    assert "--trust-remote-code" in error("-m", folder, "hi")
    assert not mark.exists()
    assert output("-m", folder, "--trust-remote-code", "hi") == "hello"


def test_pickled_weights_are_refused(tmp_path):
    folder = parrot_folder(tmp_path / "old", "hello")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="pickled weights"):
        Pair(LoadSettings(str(folder)))


@pytest.mark.parametrize(
    ("spare", "context", "with_draft"),
    [(2000, 8192, True), (1700, 4096, True), (1300, 2048, False), (1060, 512, False)],
)
def test_the_context_shrinks_and_then_the_draft_goes(spare, context, with_draft):
    target, draft = Footprint(1000_000_000, 100_000, 32768), Footprint(100_000_000, 10_000, 8192)
    fit = memory.fit(target, draft, WORKING_MEMORY + spare * 1_000_000, None)
    assert (fit.context, fit.with_draft) == (context, with_draft)
    assert (fit.notice is None) == (context == 8192)


def test_a_target_that_cannot_fit_is_refused_with_what_would(parrot, monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: WORKING_MEMORY + 24_000_000)
    with pytest.raises(UserError, match=r"needs 2\d\d MB.*224 MB is free.*--ctx-size 2\d+ would"):
        Pair(LoadSettings(str(parrot("hello")), ctx_size=8192, device="cpu"))
    monkeypatch.setattr(machine, "free_memory", lambda: 1000)
    with pytest.raises(UserError, match="Free some"):
        Pair(LoadSettings(str(parrot("hello")), device="cpu"))


def test_the_draft_model_is_released_when_memory_runs_short(parrot, monkeypatch, caplog):
    with specchat.load(parrot("hello"), draft=parrot("hello")) as llm:
        assert described(pair_of(llm)).endswith("drafted by parrot and lookup")
        with monkeypatch.context() as short:
            short.setattr(machine, "free_memory", lambda: 1000)
            assert llm.generate("Hi").text == llm.generate("Again").text == "hello"
            assert described(pair_of(llm)).endswith("drafted by lookup")
        assert described(pair_of(llm)).endswith("drafted by parrot and lookup")
    assert len(caplog.messages) == 1 and "released" in caplog.messages[0]


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/box",
            "sys/fs/cgroup/pod/box/cpu.max": "max 100000",
            "sys/fs/cgroup/pod/cpu.max": "250000 100000",
            "sys/fs/cgroup/pod/memory.max": "5000",
            "sys/fs/cgroup/pod/memory.current": "3000",
            "sys/fs/cgroup/pod/memory.stat": "anon 2000\ninactive_file 1000",
        },
        {
            "proc/self/cgroup": "3:cpu,cpuacct:/\n2:memory:/",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "200000",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "2000",
        },
    ],
    ids=["cgroup 2", "cgroup 1"],
)
def test_threads_and_memory_follow_the_container(files, tmp_path, monkeypatch):
    monkeypatch.setattr(machine.psutil, "cpu_count", lambda logical: 64)
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert machine.default_threads(tmp_path) == 8
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert (machine.default_threads(tmp_path), machine.free_memory(tmp_path)) == (2, 3000)


def test_efficiency_cores_get_no_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(machine.psutil, "cpu_count", lambda logical: 14)
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(20), raising=False)
    files = {"cpu_core/cpus": "0-11\n"}
    for n in range(12):
        files[f"system/cpu/cpu{n}/topology/thread_siblings_list"] = f"{n & ~1}-{n | 1}"
    for name, content in files.items():
        (path := tmp_path / "sys/devices" / name).parent.mkdir(parents=True)
        path.write_text(content)
    assert machine.default_threads(tmp_path) == 6


def test_a_new_pair_is_sized_after_the_old_one_has_made_room(parrot, monkeypatch):
    freed = []
    monkeypatch.setattr(machine, "free_memory", lambda: sum(freed))
    with Pair(LoadSettings(str(parrot("hello"))), make_room=lambda _: freed.append(10**10)) as pair:
        assert pair.context.capacity == 8192


@pytest.fixture
def ollama(tmp_path, monkeypatch):
    """Stores a model as newer releases of Ollama do: a link to a list of manifests."""
    store = tmp_path / "ollama"
    monkeypatch.setenv("OLLAMA_MODELS", str(store))
    (store / "blobs").mkdir(parents=True)

    def blob(data):
        digest = hashlib.sha256(data).hexdigest()
        (store / "blobs" / f"sha256-{digest}").write_bytes(data)
        return f"sha256:{digest}"

    def add(name, path, kind="model"):
        layers = [
            {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": blob(path.read_bytes())}
        ]
        listed = [
            {"digest": "sha256:absent"},
            {"digest": blob(json.dumps({"layers": layers}).encode())},
        ]
        link = store / "manifests-v2/ollama.com/library" / name / "2b"
        link.parent.mkdir(parents=True)
        link.symlink_to(
            store / "blobs" / blob(json.dumps({"manifests": listed}).encode()).replace(":", "-")
        )

    return add


def test_ollamas_newer_store_is_read_and_what_only_it_can_run_is_named(ollama, parrot, tmp_path):
    ollama("bird", parrot("hello"))
    assert output("-m", "bird:2b", "hi") == "hello"
    ollama("go", parrot("hello", template=None))
    assert "Go templates" in (line := error("-m", "go:2b", "hi")) and "-m llama3" in line
    assert output("-m", "go:2b", "--raw", "hi") == "hello"
    ollama(
        "own", head_models.write(tmp_path / "own.gguf", "gptoss", {"block_count": 1}, {"a": (32,)})
    )
    assert "only Ollama can load. Use -m gpt-oss" in error("-m", "own:2b", "hi")
    ollama("mlx", parrot("hello"), "tensor")
    assert "no GGUF file" in error("-m", "mlx:2b", "hi")
