"""Ordinary input of every kind gets the right result, or its true cause."""

import subprocess
import time

import pytest

from specchat.machine import usable_processors
from specchat.storage.conversation import find_conversation
from tests.support.command import SPECCHAT, error, output, specchat

JAPANESE, CHINESE = "# 合計を計算して返す関数です\n", "# 这个函数计算总和并返回结果\n"


def heard():
    return find_conversation("1").messages[0].content + "\n"


@pytest.mark.parametrize(
    ("text", "encoding", "named"),
    [
        (JAPANESE, "shift_jis", "cp932"),
        (CHINESE, "gbk", "gb18030"),
        ("Größe über\n", "cp1252", "cp1252"),
    ],
)
def test_a_guessed_encoding_is_named_on_every_way_in(parrot, tmp_path, text, encoding, named):
    (path := tmp_path / "a.txt").write_bytes(data := text.encode(encoding))
    model = ("-m", parrot(f"{text}more\n```"))
    for command in (("chat",), ("complete", path), ("edit", path, "More.", "--write")):
        assert f"read as {named}" in specchat(*command, *model, stdin=data).stderr.decode()
    assert heard() == text and path.read_bytes() == f"{text}more\n".encode(encoding)
    assert specchat("chat", *model, "--encoding", encoding, stdin=data).stderr == b""


def test_a_stray_byte_in_utf_8_is_never_passed_over_in_silence(parrot):
    data, chat = "naïve café\n".encode() + b"x\xff and more\n", ("chat", "-m", parrot("ok"))
    assert b"is not valid UTF-8" in specchat(*chat, stdin=data).stderr
    assert b"first on line 2" in specchat(*chat, "--encoding", "utf-8", stdin=data).stderr
    assert heard() == "naïve café\nx\ufffd and more\n"


def test_a_pipe_that_stays_silent_gets_a_notice(parrot):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*SPECCHAT, "Hello", "-m", parrot("ok")], **pipes) as process:
        time.sleep(6)
        reply, notices = process.communicate(b"late")
    assert reply == b"ok" and notices.startswith(b"Waiting for the piped input")


def test_an_empty_pipe_gets_a_notice_and_no_pipe_gets_none(parrot):
    command = [*SPECCHAT, "Write a commit message.", "-m", parrot("ok")]
    assert b"piped input is empty" in subprocess.run(command, input=b"", capture_output=True).stderr
    assert not subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stderr


@pytest.mark.parametrize(
    "words", ["what is a monad", "list three fruits", "undo my last commit", "help me write"]
)
def test_a_sentence_at_a_terminal_is_answered(terminal, parrot, words):
    screen = terminal(*words.split(), "-m", parrot("An answer."))
    assert screen.finish() == 0 and "An answer." in screen.text


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("list", "models list"),
        ("ls", "models list"),
        ("modles list", "models"),
        ("run smollm2", "chat -m smollm2"),
        ("pull llama3:8b", "models pull llama3:8b"),
    ],
)
def test_a_slip_for_a_command_gets_a_hint(terminal, parrot, words, hint):
    screen = terminal(*words.split(), columns=200, SPECCHAT_MODEL=str(parrot("An answer.")))
    assert screen.finish() == 2 and f"Did you mean {hint}?" in screen.text


def test_more_threads_than_processors_are_lowered_with_a_notice(parrot):
    result = specchat("-m", parrot("ok"), "--threads", 1024, stdin="hi")
    assert result.stdout == b"ok" and f"lowered to {usable_processors()}," in result.stderr.decode()


def test_a_temperature_too_small_for_float32_gives_the_greedy_text(tiny):
    command = ("hi", "-m", tiny(), "--max-tokens", 8)
    assert output(*command, "--temp", "1e-50", "--top-p", 0.9) == output(*command, "--temp", 0)


@pytest.mark.parametrize("command", [("generate",), ("chat",), ("edit", "a.txt", "Fix.")])
def test_a_huge_text_is_refused_from_its_start(parrot, tmp_path, command):
    (tmp_path / "a.txt").write_text(digits := "1" * (8 << 20))
    assert "over 65536 tokens" in error(*command, "-m", parrot("ok"), stdin=digits)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("-m", "~nouser/x.gguf"), "no model at ~nouser/x.gguf"),
        (("--chat-template", "~nouser/t"), "~nouser/t. Check the path"),
        (("--ctx-size", 99999999999), "trained on 8192 tokens"),
        (("-m", "m" * 300), "300 bytes, where a file's name may have 255"),
        (("-m", "org/" + "m" * 100), "may have 96 characters"),
        (("--seed", "9" * 40), "at most 30 digits"),
        (("--encoding", "rot13"), "an encoding's name"),
    ],
)
def test_a_wrong_value_is_refused_with_its_true_cause(parrot, monkeypatch, options, cause):
    monkeypatch.setenv("SPECCHAT_MODEL", str(parrot("ok")))
    assert cause in error("hi", *options)


@pytest.mark.parametrize(("version", "cause"), [('"1"', "with no quotes"), ("2", "Upgrade")])
def test_a_wrong_version_is_told_from_a_newer_one(home, version, cause):
    (home / "settings.toml").write_text(f"version = {version}")
    assert cause in error("hi")


def test_an_image_is_refused_by_a_model_that_cannot_see(parrot, tmp_path):
    from matplotlib.image import imsave

    imsave(tmp_path / "x.png", [[0, 1], [1, 0]])
    assert "cannot see images" in error("-f", "x.png", "What?", "-m", parrot("ok"))


@pytest.mark.parametrize("command", [("list",), ("show", "smollm2")])
def test_commands_that_need_no_network_accept_offline(command):
    assert "smollm2" in output("models", *command, "--offline")
