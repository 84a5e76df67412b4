"""Downloads, against a local stand-in for the hub."""

import resource
import signal
import subprocess
import sys
import time

import pytest
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

from specchat.service.resident import control
from tests.support.command import SPECCHAT, as_json, error, output, specchat
from tests.support.models.gguf_models import gguf_file
from tests.support.models.head_models import eagle3, qwen3

ASK = ("generate", "-m", "org/parrot", "hi")


def start(*arguments):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*SPECCHAT, *arguments], **pipes)


def scraps(folder):
    return [p for p in folder.rglob("*") if ".partial" in p.name or p.suffix == ".incomplete"]


def test_a_first_run_downloads_and_converts_and_later_ones_ask_nothing(hub, tmp_path):
    first = specchat(*ASK)
    assert first.stdout == b"Hello there."
    assert b"Converting parrot to Q8_0" in first.stderr
    assert list(tmp_path.glob("hf/hub/models--org--parrot/snapshots/*/model.safetensors"))
    hub.requests.clear()
    assert output(*ASK) == output(*ASK, "--backend", "pytorch") == "Hello there."
    assert hub.requests == []


def test_a_large_download_is_announced_with_its_size(hub):
    hub.repositories["org/big-GGUF"] = {"big-Q4_0.gguf": bytes(30_000_000)}
    assert b"Downloading org/big-GGUF: 30 MB" in specchat("models", "pull", "org/big-GGUF").stderr


@pytest.mark.parametrize("lists_files", [True, False])
def test_a_ready_gguf_is_picked_by_its_type(hub, parrot, lists_files):
    files = {f"bird-{kind}.gguf": parrot(kind).read_bytes() for kind in ("Q4_K_M", "Q8_0")}
    hub.repositories["org/bird-GGUF"], hub.lists_files = files, lists_files
    assert output("-m", "org/bird-GGUF:Q8_0", "hi") == "Q8_0"
    assert output("-m", "org/bird-GGUF:q4_k_m", "hi") == "Q4_K_M"
    assert "org/bird-GGUF" in error("-m", "org/bird-GGUF:Q6_K", "hi")


@pytest.mark.parametrize("kind", ["Q4_K_S", "IQ4_XS", "UD-Q4_K_XL", "MXFP4_MOE"])
def test_any_file_of_four_bits_comes_before_one_of_eight(hub, parrot, kind):
    files = {f"bird-{name}.gguf": parrot(name).read_bytes() for name in ("Q8_0", kind)}
    hub.repositories["org/bird-GGUF"] = files
    assert output("-m", "org/bird-GGUF", "hi") == kind


def test_every_part_of_a_split_gguf_is_fetched(hub, tmp_path):
    folder = gguf_file(tmp_path / "split", "full", split_max_tensors=12).parent
    hub.publish("org/split", folder.glob("*.gguf"))
    assert len(hub.repositories["org/split"]) == 3
    assert len(as_json("-m", "org/split", "--max-tokens", 3, "--temp", 0, "hi")["tokens"]) == 3


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_the_next_run_recovers_from_a_stopped_download(hub, tmp_path, stop):
    hub.flowing.clear()
    with start(*ASK) as process:
        assert hub.stalled.wait(60)
        process.send_signal(stop)
        assert b"Traceback" not in process.communicate()[1]
    assert not as_json("models", "show", "org/parrot", "--backend", "pytorch")["downloaded"]
    hub.flowing.set()
    assert output(*ASK) == "Hello there."
    assert not scraps(tmp_path)


def test_the_next_run_recovers_from_a_killed_conversion(hub, home, tmp_path):
    output("models", "pull", "org/parrot", "--backend", "pytorch")
    with start(*ASK) as process:
        while not scraps(home) and process.poll() is None:
            time.sleep(0.001)
        process.kill()
    assert scraps(home) and not list(home.rglob("*.gguf"))
    assert output(*ASK) == "Hello there."
    assert not scraps(tmp_path)


@pytest.mark.parametrize("downloaded", [False, True], ids=["download", "conversion"])
def test_a_full_disk_leaves_nothing_that_looks_complete(hub, home, downloaded):
    if downloaded:
        output("models", "pull", "org/parrot", "--backend", "pytorch")
    full = specchat(
        *ASK, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99_999,) * 2)
    )
    assert full.returncode == 1 and b"space" in full.stderr.splitlines()[-1]
    assert not list(home.rglob("*.gguf"))
    assert output(*ASK) == "Hello there."


def test_racing_processes_convert_once(hub):
    results = [process.communicate() for process in [start(*ASK) for _ in range(3)]]
    assert [text for text, _ in results] == [b"Hello there."] * 3
    assert sum(b"Converting" in said for _, said in results) == 1


def test_failures_are_told_apart(hub, monkeypatch):
    assert "no public repository org/absent" in error("-m", "org/absent", "hi")
    assert "is offline" in error(*ASK, "--offline")
    hub.token = "secret"
    assert "org/parrot is gated" in error(*ASK)
    hub.refusal = (429, {})
    assert "limiting your requests" in error(*ASK)
    hub.shutdown()
    hub.server_close()
    assert "Cannot reach the hub" in error(*ASK)


def test_the_hubs_own_variables_are_respected(hub, monkeypatch):
    hub.token = "secret"
    monkeypatch.setenv("HF_TOKEN", "secret")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "is offline" in error(*ASK) and not hub.requests
    monkeypatch.delenv("HF_HUB_OFFLINE")
    assert output(*ASK) == "Hello there."


@pytest.mark.parametrize("ours", [True, False])
def test_rm_deletes_only_what_specchat_fetched_or_made(hub, home, tmp_path, ours):
    output(*ASK)
    if not ours:  # Without its receipt, the download is as another program's.
        next(home.glob("cache/fetched/*.json")).unlink()
    output("models", "rm", "org/parrot")
    assert not list(home.rglob("*.gguf"))
    assert bool(list(tmp_path.glob("hf/hub/*/blobs/*"))) != ours


def test_a_file_stays_usable_after_the_repository_has_moved_on(hub, parrot):
    files = {f"bird-{kind}.gguf": parrot(kind).read_bytes() for kind in ("Q4_K_M", "Q8_0")}
    hub.repositories["org/bird-GGUF"] = files
    for kind, hub.commit in (("Q8_0", "a" * 40), ("Q4_K_M", "b" * 40)):
        output("models", "pull", f"org/bird-GGUF:{kind}")
    for kind in ("Q8_0", "Q4_K_M"):
        assert output("-m", f"org/bird-GGUF:{kind}", "--offline", "hi") == kind


def test_a_download_that_was_begun_before_the_repository_moved_on_ends_whole(hub):
    weights = hub.repositories["org/parrot"].pop("model.safetensors")
    assert specchat(*ASK).returncode == 1
    hub.repositories["org/parrot"]["model.safetensors"], hub.commit = weights, "b" * 40
    assert output(*ASK) == "Hello there."


def test_removing_a_model_spares_a_blob_that_another_repository_shares(hub, parrot, tmp_path):
    for name in ("one", "two"):
        hub.repositories[f"org/{name}-GGUF"] = {f"{name}-Q8_0.gguf": parrot("same").read_bytes()}
        output("models", "pull", f"org/{name}-GGUF")
    cache = tmp_path / "hf/hub"
    for blob in [*cache.glob("models--*/blobs/*")]:  # As after a download from Xet storage.
        assert publish_blob_to_shared_store(
            blob_path=str(blob),
            xet_hash="c" * 64,
            cache_dir=cache,
            expected_size=blob.stat().st_size,
        )
    output("models", "rm", "org/one-GGUF")
    assert not list(cache.glob("**/one-Q8_0.gguf"))
    assert output("-m", "org/two-GGUF", "--offline", "hi") == "same"


def test_a_repositorys_head_is_the_draft_and_never_the_model(hub, tmp_path):
    files = {
        "tiny-MXFP4.gguf": qwen3(tmp_path / "target.gguf").read_bytes(),
        "eagle3-tiny-Q8_0.gguf": eagle3(tmp_path / "head.gguf").read_bytes(),
        **dict.fromkeys(("dflash-tiny-Q8_0.gguf", "imatrix.gguf", "mmproj-tiny-Q8_0.gguf"), b"?"),
    }
    hub.repositories["org/tiny-GGUF"] = files
    ask = ("hi", "-m", "org/tiny-GGUF", "--max-tokens", 6, "--draft-length", 2, "--no-lookup")
    for _ in ("the first run", "and a later one"):
        hub.requests.clear()
        assert as_json(*ask)["rounds"][1]["drafter"] == "eagle3-tiny-Q8_0"
    assert hub.requests == [] and len(list(tmp_path.glob("hf/**/snapshots/*/*.gguf"))) == 2


def test_a_head_that_the_registry_names_comes_with_no_listing(hub, home, tmp_path):
    hub.lists_files = False
    hub.repositories["ggml-org/gpt-oss-20b-GGUF"] = {
        "gpt-oss-20b-MXFP4.gguf": qwen3(tmp_path / "target.gguf").read_bytes(),
        "eagle3-gpt-oss-20b-Q8_0.gguf": eagle3(tmp_path / "head.gguf").read_bytes(),
    }
    ask = ("hi", "-m", "gpt-oss", "--max-tokens", 6, "--draft-length", 2, "--no-lookup")
    assert as_json(*ask, "--temp", 0)["rounds"][1]["drafter"] == "eagle3-gpt-oss-20b-Q8_0"
    hub.requests.clear()
    assert as_json(*ask) and hub.requests == []


def test_the_first_use_of_the_default_says_that_it_is_small(hub):
    assert b"The default model is a small one" in specchat("hi").stderr
    assert b"small" not in specchat(*ASK).stderr


def test_the_installer_downloads_what_its_command_will_need_and_no_more(hub, tmp_path):
    def download(*arguments):
        code = (
            "import sys; from specchat.cli.ahead import download_for;"
            "from specchat.reporting import Quiet; download_for(sys.argv[1:], Quiet());"
            "assert 'llama_cpp' not in sys.modules"
        )
        subprocess.run([sys.executable, "-c", code, *arguments], check=True, input=b"")
        return [path.name for path in tmp_path.glob("hf/**/snapshots/*/*.safetensors")]

    for needless in (
        ["--help"],
        [*ASK, "--help"],
        ["models", "list"],
        [*ASK, "--offline"],
        ["--oops"],
    ):
        assert download(*needless) == []
    assert download(*ASK) == ["model.safetensors"]
    assert output(*ASK, "--offline") == "Hello there."


@pytest.mark.parametrize("first", [["--offline"], []])
def test_each_commands_own_offline_holds_in_the_resident_process(hub, parrot, first):
    kept = ("-m", parrot("Hello there."), "--keep-alive", "1m", "hi")
    try:
        assert output(*kept, *first) == "Hello there."
        assert "offline" in error(*kept, "--draft", "org/parrot", "--offline")
        assert output(*kept, "--draft", "org/parrot") == "Hello there."
    finally:
        control.stop()
