"""The resident process, through real commands. `pytest --keep-alive 1m` puts all tests on it."""

import json
import os
import random
import shutil
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import specchat
from specchat.service.resident import address, client, control
from specchat.settings.sources import load_settings
from specchat.storage.conversation import latest_conversation
from specchat.terminal.loading import load
from tests.support.command import SPECCHAT, as_json, error, output
from tests.support.command import specchat as run

TEXT = "def f(x):\n    return x + 1\n\n" * 30
REPLY = "Fine, thanks."
LETTER = "Dear Ann, thank you for the lovely café you showed us. We will come back in May."


@pytest.fixture(autouse=True)
def kept(home, monkeypatch, parrot):
    monkeypatch.setenv("SPECCHAT_KEEP_ALIVE", "1m")
    monkeypatch.setenv("SPECCHAT_MODEL", str(parrot(REPLY)))
    monkeypatch.setenv("SPECCHAT_PROMPT_CACHE_AFTER", "1000")  # Nothing is restored from disk.
    yield
    control.stop()
    wait_for(lambda: not residents())


def residents():
    path = str(address.socket_path())
    return [p for p in psutil.process_iter(["cmdline"]) if path in (p.info["cmdline"] or ())]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def loaded():
    return [Path(model["name"]) for model in as_json("ps")["models"]]


def is_remembered(*flags):
    return as_json("Why?", *flags, stdin=TEXT)["cached_tokens"] > len(TEXT) / 2


def started(*arguments, program=SPECCHAT):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*program, *map(str, arguments)], **pipes)


def test_commands_reply_as_they_do_without_it(tiny, parrot):
    Path("a.py").write_text("x = 0\n")
    shutil.copy(tiny(), "near.gguf")
    few = ("-m", "near.gguf", "--max-tokens", 24, "--seed", 5)
    commands = [
        ("generate", "--raw", "Once", *few),
        ("generate", "--raw", "Once", "--regex", "[a-f]{30}", *few),
        ("generate", "--raw", "Once", "--draft", "./near.gguf", "--draft-length", 3, *few),
        ("complete", "a.py", *few),
        ("generate", "--raw", TEXT, "--ctx-size", 32, *few),
        ("generate", "-m", "missing.gguf", "Hi"),
        ("generate", "--show-prompt", "Hi"),
        ("chat", "Hi"),
        ("edit", "a.py", "Set x to one.", "-m", parrot("x = 1\n```")),
    ]
    for command in commands:
        cold, warm = (run(*command, "--keep-alive", t, stdin="Hello") for t in ("0", "1m"))
        assert vars(warm) | {"args": None} == vars(cold) | {"args": None}
    assert len(residents()) == 1


def test_a_command_imports_no_models_code():
    output("Hi")
    imports = run("Hi", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr.decode()
    assert "rich" in imports and not {"numpy", "llama_cpp", "jinja2"} & {*imports.split()}


def test_it_is_on_at_a_terminal_and_off_in_a_script(terminal, monkeypatch):
    monkeypatch.delenv("SPECCHAT_KEEP_ALIVE")
    with specchat.load() as llm:
        assert output("Hi") == llm.generate("Hi").text == REPLY and not residents()
    assert terminal("Hi", "--keep-alive", 0).finish() == 0 and not residents()
    screens = []
    for word in ("Hi", "Hi", "ps"):  # In turn, or `ps` may find the model in use.
        screens.append(terminal(word, columns=200))
        assert screens[-1].finish() == 0
    assert "stays loaded" in screens[0].text and "stays loaded" not in screens[1].text
    assert REPLY in screens[1].text and "5 more min" in screens[2].text


def test_it_ends_by_itself_and_is_idle_until_then():
    assert output("Hi") == REPLY
    (process,) = residents()
    wait_for(lambda: process.cpu_percent(0.5) == 0)
    assert {os.readlink(f"/proc/{process.pid}/fd/{n}") for n in range(2)} == {os.devnull}
    assert stat.S_IMODE(address.socket_path().parent.stat().st_mode) == 0o700
    output("Hi", "--keep-alive", "0.2s")
    wait_for(lambda: not residents())
    assert not address.socket_path().exists() and loaded() == []


def test_it_keeps_what_it_has_read_unless_told_to_forget():
    assert [is_remembered("--no-save"), is_remembered(), is_remembered()] == [False, False, True]
    output("Something else")
    assert is_remembered()
    output("cache", "clear")
    assert not is_remembered("--save")
    output("conversations", "rm", "1")
    assert not is_remembered()


def test_it_holds_several_models_and_frees_one_by_name(parrot):
    first, second = parrot(REPLY), parrot("Another.")
    assert [output("Hi"), output("Hi", "-m", second)] == [REPLY, "Another."]
    assert loaded() == [first, second]
    output("stop", first)
    assert loaded() == [second] and "is not loaded" in error("stop", first)
    output("stop")
    wait_for(lambda: not residents())
    assert output("stop the war") == output("stop", "the", "war") == REPLY


def test_what_is_stale_is_replaced(parrot, monkeypatch):
    shutil.copy(parrot(REPLY), "model.gguf")
    monkeypatch.setenv("SPECCHAT_MODEL", "model.gguf")
    assert output("Hi") == REPLY
    shutil.copy(parrot("Another."), "model.gguf")
    assert output("Hi") == output("Hi", "--ctx-size", 512) == "Another."
    status = as_json("ps")
    assert [model["context"] for model in status["models"]] == [512]

    with specchat.load(ctx_size=512) as older:
        monkeypatch.setenv("SPECCHAT_KERNELS", "off")  # As with an upgrade, its identity differs.
        assert output("Hi") == older.generate("Hi").text == "Another."
        assert as_json("ps")["pid"] != status["pid"] and len(residents()) == 2
    wait_for(lambda: len(residents()) == 1)


def test_an_upgrade_changes_its_identity(tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    monkeypatch.setattr(address, "PACKAGE", tmp_path / "code")
    before = address.identity()
    (tmp_path / "code/new.py").touch()
    assert address.identity() == address.identity() != before


def test_twenty_commands_at_once_start_one_and_get_their_own_texts(tiny):
    with specchat.load(tiny(), keep_alive=0, max_tokens=32) as llm:
        solo = [llm.generate(f"Number {n}", raw=True, seed=n).text for n in range(20)]
    same = ("-m", tiny(), "--raw", "--max-tokens", 32)
    commands = [started(f"Number {n}", "--seed", n, *same) for n in range(20)]
    assert [command.communicate(timeout=120)[0].decode() for command in commands] == solo
    assert len(residents()) == len(loaded()) == 1


def test_a_kill_of_either_side_leaves_no_hang_and_loses_no_conversation(parrot):
    chance, model = random.Random(26), parrot("On and on. ", endless=True)
    output("--save", "First")
    for turn in range(8):
        before = latest_conversation().messages
        command = started("-c", "-m", model, "--max-tokens", 400, "--draft", "none", f"Turn {turn}")
        if turn % 4 < 2:
            command.stdout.read(1)
        else:
            time.sleep(chance.uniform(0, 0.6))
        for process in [command] if turn % 2 else residents():
            process.kill()
        said = command.communicate(timeout=60)[1].decode()
        if command.returncode == 1:
            assert said.count("\n") == 2 and "the reply was cut" in said.splitlines()[-1]
        else:
            assert command.returncode == (-9 if turn % 2 else 0) or not command.returncode
        now = latest_conversation().messages
        assert now[: len(before) - 1] == before[:-1]
        assert now[len(before) - 1].content.startswith(before[-1].content)
    assert output("Hi") == REPLY
    wait_for(lambda: not any(model["users"] for model in as_json("ps")["models"]))


def test_a_chat_outlives_it_and_can_be_interrupted(terminal, parrot):
    chat = terminal("chat")
    assert REPLY in chat.enter("Hi")
    output("stop")
    assert REPLY in chat.enter("Again") and "The texts are the same" in chat.enter("/compare")
    chat.enter(f"/model {parrot('On and on. ', endless=True)}")
    chat.press("Go\r")
    chat.wait("On and on")
    chat.press("\x03")
    assert "by lookup" not in chat.enter("/draft none") and len(loaded()) == 2


def test_a_hung_one_is_ended_and_the_command_loads_the_model_itself(monkeypatch):
    output("Hi")
    residents()[0].send_signal(signal.SIGSTOP)
    monkeypatch.setattr(address, "PATIENCE", 0.5)
    with load(load_settings({}), "memory") as llm:
        assert llm.info.pid == os.getpid() and llm.generate("Hi").text == REPLY
    wait_for(lambda: not residents())


def test_a_folder_that_others_can_enter_is_not_used(monkeypatch, tmp_path):
    (tmp_path / "open").mkdir(0o755)
    with monkeypatch.context() as patched:
        patched.setattr(address, "Path", lambda _: tmp_path / "open")
        with pytest.raises(PermissionError):
            address.socket_path()


def test_a_program_can_use_it_from_several_threads(tiny):
    def texts(llm):
        ask = lambda n: llm.generate("Once", raw=True, seed=n, max_tokens=20).text  # noqa: E731
        return [*ThreadPoolExecutor(4).map(ask, range(12))]

    with specchat.load(tiny(), keep_alive=0) as own, specchat.load(tiny()) as shared:
        assert texts(shared) == texts(own)
        with pytest.raises(specchat.PromptTooLongError):
            shared.generate(TEXT * 20, raw=True)
        assert json.loads(output("ps", "--json"))["models"][0]["users"] == 1
    with pytest.raises(specchat.UserError, match="has been closed"):
        shared.generate("Hi")


def test_each_commands_own_draft_and_recall_hold(parrot):
    def drafters(*options):
        reply = as_json("Hi", "--draft-length", 4, *options)
        return {name for round_ in reply["rounds"] for name in (round_["drafter"] or "").split("+")}

    shutil.copy(parrot(LETTER), "twin.gguf")
    model = ("-m", parrot(LETTER))
    output("Hi", "--save", "--draft", "none", *model)
    with specchat.load(parrot(LETTER), draft="twin.gguf", draft_length=2, lookup=False) as other:
        assert "recall" in drafters(*model)
        assert "recall" not in drafters("--no-recall", *model)
        assert drafters("--draft", "none", *model) == {""}
        assert {round_.drafter for round_ in other.generate("Hi").result().rounds} == {None, "twin"}
    assert len(loaded()) == 1


def test_a_suspended_command_harms_no_other_and_goes_on_afterwards(parrot):
    model = ("-m", parrot("On and on. ", endless=True), "--draft", "none", "Go", "--max-tokens")
    expected = output(*model, 3000)
    impatient = (
        "from specchat.service.resident import address; address.PATIENCE = 1;"
        "from specchat.cli.app import main; main()"
    )
    command = started(*model, 3000, program=[sys.executable, "-c", impatient])
    first, (process,) = command.stdout.read(1), residents()
    command.send_signal(signal.SIGSTOP)
    assert output(*model, 300) == expected[: len(output(*model, 300))]
    time.sleep(1.5)
    command.send_signal(signal.SIGCONT)
    assert (first + command.stdout.read()).decode() == expected
    assert command.wait() == 0 and residents() == [process]


def test_of_twenty_commands_a_killed_and_a_stopped_one_harm_no_other(parrot):
    same = ("-m", parrot("On and on. ", endless=True), "--draft", "none", "--max-tokens")
    expected = output("Go", *same, 200).encode()
    killed, stopped = (started("Go", *same, 7000) for _ in range(2))
    assert killed.stdout.read(1) == stopped.stdout.read(1) == b"O"
    stopped.send_signal(signal.SIGSTOP)
    others = [started("Go", *same, 200) for _ in range(18)]
    killed.kill()
    assert [command.communicate(timeout=120)[0] for command in others] == [expected] * 18
    stopped.kill()
    assert killed.wait() == stopped.wait() == -9 and len(residents()) == 1


def test_ctrl_c_in_one_stream_leaves_the_other(parrot, monkeypatch):
    with specchat.load(parrot("On and on. ", endless=True), max_tokens=60, draft="none") as llm:
        kept, broken = llm.generate("One"), llm.generate("Two")
        assert next(iter(kept)) == next(iter(broken))
        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(client, "is_answered", lambda _: signal.raise_signal(signal.SIGINT))
            broken.result()
        assert len(kept.result().tokens) == 60 and broken.result().finish_reason is None


def test_a_program_may_make_any_number_of_streams_before_it_reads_one():
    with specchat.load() as llm:
        streams = [llm.generate(f"Number {n}") for n in range(150)]
        assert psutil.Process(llm.info.pid).num_threads() < 100
        assert {stream.text for stream in streams} == {REPLY}


def test_a_failure_that_no_one_foresaw_is_in_a_log_that_the_message_names():
    with specchat.load() as llm:
        with pytest.raises(specchat.UserError, match=r"TypeError.*traceback is in") as failure:
            llm.service.tokenize(llm.settings, None)
        assert "in far_over" in Path(str(failure.value).split()[-1].rstrip(".")).read_text()
        assert llm.generate("Hi").text == REPLY
