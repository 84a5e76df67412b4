"""A target that is spread over workers writes what it would write here."""

import contextlib
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import llama_cpp
import numpy as np
import psutil
import pytest

import specchat
from specchat.backends.llamacpp import INSTALLED, remote
from specchat.cli.app import run
from specchat.cli.commands import worker as action
from specchat.decoding.contracts import Feed
from specchat.decoding.tokens import as_tokens
from specchat.drafters.head import HeadDrafter
from specchat.errors import UserError
from specchat.loading.memory import WORKING_MEMORY
from specchat.runtime.worker import RunningWorker
from tests.support.command import error, output
from tests.support.models.architectures import KINDS
from tests.support.models.head_models import assistant, gemma4, pair_files
from tests.support.pairs import pair_of
from tests.support.server import serving
from tests.support.workers import needs_rpc, workers

pytestmark = needs_rpc


@pytest.fixture(scope="module")
def running():
    with workers(2) as started:
        yield started


@pytest.fixture
def rpc(running):
    return ",".join(process.address for process in running)


def reply(model, **options):
    with specchat.load(model, device="cpu", seed=1, max_tokens=30, **options) as llm:
        stream = llm.generate("Once upon a time " * 5)
        tokens = as_tokens([*stream.request.prompt, *stream.result().tokens])
        return (
            tokens.tolist(),
            pair_of(llm).context.score([Feed(tokens)])[0].copy(),
            llm.info.description,
        )


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_model_gives_the_local_reply_under_rejected_drafts(tiny, rpc, kind):
    here = reply(tiny(kind), draft="none")
    there = reply(tiny(kind), rpc=rpc, draft=tiny("full"), draft_length=3)
    assert there[0] == here[0] and rpc.replace(",", ", ") in there[2]
    np.testing.assert_allclose(there[1], here[1], atol=2e-3)


@pytest.mark.skipif(not INSTALLED.kernels, reason="It needs the kernels.")
@pytest.mark.parametrize("kind", ["full", "sliding", "experts"])
def test_workers_run_the_kernels_and_so_give_the_same_bits(tiny, rpc, kind):
    model = tiny(kind, width=256, weights="Q4_K", experts=32)
    there = reply(model, rpc=rpc, draft=tiny("full"), draft_length=3)
    np.testing.assert_array_equal(there[1], reply(model, draft="none")[1])


@pytest.mark.parametrize(
    ("kind", "weights"),
    [
        ("eagle3", None),
        ("dflash", None),
        ("mtp beside", None),
        ("mtp", None),
        ("assistant", "Q8_0"),
    ],
)
def test_a_head_guesses_as_it_would_with_no_workers_and_asks_nothing_of_them(
    running, rpc, kind, weights, tmp_path, monkeypatch
):
    target, head = pair_files(tmp_path, kind, weights=weights)
    propose, guesses = HeadDrafter.propose, []

    def with_the_workers_stopped(drafter, asks):
        with ThreadPoolExecutor(1) as aside, contextlib.ExitStack() as stopped:
            for process in running:
                process.send_signal(signal.SIGSTOP)
                stopped.callback(process.send_signal, signal.SIGCONT)
            proposals = aside.submit(propose, drafter, asks).result(20)
        guesses[-1] += [guess.token for proposal in proposals for guess in proposal.chain]
        return proposals

    def tokens(**options):
        guesses.append([])
        return reply(target, draft=head, draft_length=2, lookup=False, **options)[0]

    monkeypatch.setattr(HeadDrafter, "propose", with_the_workers_stopped)
    assert tokens() == tokens(rpc=rpc) == tokens(rpc=rpc, gpu_layers=4)
    assert guesses[0] == guesses[1] == guesses[2] != []


def test_an_assistant_whose_cache_would_be_on_a_worker_says_so(rpc, tmp_path):
    target = gemma4(tmp_path / "target.gguf", shared_layers=2)
    with pytest.raises(UserError, match="that is on a worker"):
        reply(target, rpc=rpc, draft=str(assistant(tmp_path / "head.gguf")))


def test_a_model_too_large_for_the_devices_puts_there_the_layers_that_fit(
    tiny, rpc, monkeypatch, caplog
):
    """Workers stand where GPUs would: llama.cpp treats them as such."""
    with specchat.load(tiny(), draft="none") as llm:
        footprint = pair_of(llm).weights.footprint()
    two = sum(fixed + 1024 * each for fixed, each in footprint.layers[:2])
    free = WORKING_MEMORY + footprint.on_gpu().working + two + 1000
    monkeypatch.setattr(remote.Workers, "free_memory", lambda _: free)
    tokens, _, description = reply(tiny(), rpc=rpc)
    assert "2 of 4 layers fit" in caplog.text and "2 of 4 layers on 127" in description
    assert tokens == reply(tiny())[0]
    assert "3 of 4 layers on 127" in reply(tiny(), rpc=rpc, gpu_layers=3)[2]


def test_each_of_two_workers_holds_under_three_fifths_of_a_real_model(real_models):
    ask = ("-m", "smollm2-135m", "--dtype", "float32", "--ctx-size", 256, "--temp", 0)
    ask += ("--max-tokens", 12, "Why is the sky blue?")
    with workers(2) as started:
        before = [psutil.Process(p.pid).memory_info().rss for p in started]
        addresses = [process.address for process in started]
        with specchat.load("smollm2-135m", dtype="float32", ctx_size=256, rpc=addresses) as llm:
            text = llm.generate(ask[-1], temp=0, max_tokens=12).text
            after = [psutil.Process(p.pid).memory_info().rss for p in started]
            shares = np.subtract(after, before) / pair_of(llm).target.weight_bytes
    assert text == output(*ask) and 0.3 < shares.min() <= shares.max() < 0.6


def test_the_draft_runs_on_the_thread_of_the_target(tiny, rpc, monkeypatch):
    decode, passes = llama_cpp.llama_decode, set()

    def noted(context, batch):
        passes.add((context, threading.get_ident()))
        return decode(context, batch)

    monkeypatch.setattr(llama_cpp, "llama_decode", noted)
    reply(tiny(), rpc=rpc, draft=tiny("full"), draft_length=2)
    contexts, threads = map(set, zip(*passes, strict=True))
    assert (len(contexts), len(threads)) == (2, 1)


def test_the_pacer_does_not_time_the_first_pass_of_a_width(tiny, rpc, monkeypatch):
    with specchat.load(tiny(), rpc=rpc, draft="none", temp=0, max_tokens=6) as llm:
        timed = []
        monkeypatch.setattr(
            llm.service.scheduler(llm.settings).pacer,
            "observe_pass",
            lambda *pass_: timed.append(pass_),
        )
        rounds = llm.generate("Once upon a time").result().rounds
    assert len(timed) == len(rounds) - 2 > 0  # The first round reads the prompt.


def test_a_worker_that_is_missing_busy_or_something_else_gets_one_line(tiny, rpc, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "Cannot listen" in error("worker", "--port", port)
    assert "Cannot reach the worker" in error("-m", tiny(), "--rpc", f"127.0.0.1:{port}", "hi")
    assert "addresses" in error("--rpc", "nowhere", "hi")
    assert "No GPU is in use" in error("-m", tiny(), "--device", "cpu", "--gpu-layers", 2, "hi")
    monkeypatch.setattr(remote, "_GREETING", 0.5)
    with workers(1) as (busy,):
        host, _, port = busy.address.partition(":")
        client = socket.create_connection((host, int(port)))
        with contextlib.closing(client), pytest.raises(UserError, match="one client at a time"):
            specchat.load(tiny(), rpc=busy.address)
        busy.send_signal(signal.SIGINT)
        assert (busy.wait(), busy.stderr.read()) == (0, "")


def test_a_worker_that_dies_costs_one_line_and_no_conversation(terminal, parrot):
    with workers(2) as (first, second):
        rpc = f"{first.address},{second.address}"
        chat = terminal("chat", "-m", parrot("la di da ", endless=True), "--rpc", rpc, columns=200)
        chat.prompt()
        chat.press("Sing\r")
        chat.wait("la di da la di da")
        first.kill()
        assert chat.finish() == 1
    assert chat.lines[len(chat.text.splitlines()) - 1].startswith(
        f"Error: The connection to {first.address} was lost"
    )
    assert not chat.screen.cursor.hidden
    assert "Sing\n\n## Assistant\n\nla di da la di da" in output("conversations", "export")


def test_a_server_that_loses_a_worker_answers_and_then_ends_with_one_line(tmp_path):
    body, (model, _) = {"prompt": "Once", "max_tokens": 4}, pair_files(tmp_path, "mtp")
    with workers(1) as (worker,), serving("-m", model, "--rpc", worker.address) as server:
        assert server.call("/v1/completions", body)[0] == 200
        worker.kill()
        status, answer = server.call("/v1/completions", body)
        assert status == 500 and "was lost" in answer["error"]["message"]
        assert server.process.wait(60) == 1
        said = server.process.stderr.read()
    assert "Traceback" not in said
    assert said.splitlines()[-1].startswith(f"Error: The connection to {worker.address} was lost")


def test_a_process_that_has_lost_a_worker_says_so_each_time(parrot):
    program = """
import os, signal, sys, specchat
model, pid, dying, healthy = sys.argv[1:]
stream = specchat.load(model, rpc=dying).generate("Sing")
next(iter(stream))
os.kill(int(pid), signal.SIGKILL)
for use in (stream.result, lambda: stream.text, lambda: specchat.load(model, rpc=healthy)):
    try:
        use()
    except specchat.UserError as error:
        print(error)
"""
    with workers(2) as (first, second):
        arguments = (parrot("la di da ", endless=True), first.pid, first.address, second.address)
        said = subprocess.check_output([sys.executable, "-c", program, *map(str, arguments)])
    lost, again, later = said.decode().splitlines()
    assert "was lost" in lost and again == lost and "Restart the process" in later


@pytest.mark.parametrize(("host", "warns"), [("0.0.0.0", True), ("127.0.0.1", False)])
def test_a_worker_beyond_loopback_warns(monkeypatch, capsys, host, warns):
    """Nothing listens here, since anyone who reached such a worker could run code."""
    (ended := Future()).set_result(None)
    monkeypatch.setattr(action, "start_worker", lambda *_: RunningWorker(host, 1, "", ended))
    assert run(["worker", "--host", host, "--port", "0"]) == 0
    assert ("no authentication" in capsys.readouterr().err) == warns
