"""The prompt cache, as the commands use it."""

import json
import re
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from specchat.storage import prompts
from tests.support.command import as_json, error, output
from tests.support.server import serving

TEXT = "def f(x):\n    return x + 1\n\n" * 12


@pytest.fixture(autouse=True)
def model(monkeypatch, parrot):
    monkeypatch.setenv("SPECCHAT_MODEL", str(parrot("Fine, thanks.")))
    monkeypatch.setenv("SPECCHAT_PROMPT_CACHE_AFTER", "0")
    Path("a.py").write_text(TEXT)


def listed():
    return json.loads(output("cache", "--json"))


@pytest.mark.parametrize(
    "command",
    [["generate", "Why?"], ["complete", "a.py"], ["edit", "a.py", "Improve it.", "--force"]],
)
def test_each_command_restores_its_prompt_unless_told_not_to(command, parrot):
    def cached(*flags):
        reply = as_json(*command, *flags, "-m", parrot("x = 1\n```"), stdin=TEXT)
        return reply["cached_tokens"] / (reply["prompt_tokens"] - 1)

    assert [cached("--no-save"), cached("--no-prompt-cache"), cached()] == [0, 0, 0]
    assert [cached(), cached("--no-save"), cached("--no-prompt-cache")] == [1, 1, 0]


def test_a_conversation_goes_on_from_its_entry_and_takes_it_along_when_deleted():
    output("generate", "Something else entirely.")
    output("chat", "--no-save", stdin=TEXT)
    assert len(listed()) == 1
    output("chat", stdin=TEXT)
    for _ in range(2):
        assert as_json("chat", "--continue", stdin="More")["cached_tokens"] > len(TEXT)
    assert [bool(entry["conversation"]) for entry in listed()] == [True, False]
    output("conversations", "rm", "1")
    assert [entry["conversation"] for entry in listed()] == [None]


def test_the_command_shows_and_clears_it_with_what_killed_writers_left():
    output("generate", stdin=TEXT)
    (prompts.folder() / ".a.state.0123abcd.partial").write_text("half")
    (prompts.folder() / "a-b-c.state").write_text("of another version")
    assert "parrot" in output("cache") and str(listed()[0]["tokens"]) in output("cache", "list")
    output("cache", "clear")
    assert not list(prompts.folder().iterdir())
    assert output("cache", "invalidation", "explained") == "Fine, thanks."
    assert "purge" in error("cache", "purge")


def test_a_full_disk_costs_only_the_entry():
    def fill():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert output("generate", stdin=TEXT, preexec_fn=fill) == "Fine, thanks."
    assert not list(prompts.folder().iterdir())


def test_processes_that_race_leave_whole_entries_within_the_limit():
    def run(number):
        return output("generate", "--prompt-cache-size", 0.003, stdin=f"{number % 3}{TEXT}")

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(run, range(6))) == {"Fine, thanks."}
    entries = list(prompts.entries())
    assert entries and sum(entry.size for entry in entries) <= 3e6
    assert all(entry.state() for entry in entries)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_server_uses_it_across_restarts(ending):
    def cached(server, question):
        messages = [{"role": "user", "content": TEXT + question}]
        reply = server.client.chat.completions.create(model="any", messages=messages)
        assert reply.choices[0].message.content == "Fine, thanks."
        return reply.usage.prompt_tokens_details.cached_tokens

    with serving() as server:
        assert cached(server, "Why?") == 0
        deadline = time.monotonic() + 60
        while ending == signal.SIGKILL and not list(prompts.entries()):  # It stores when idle.
            assert time.monotonic() < deadline
            time.sleep(0.1)
        server.process.send_signal(ending)
        server.process.wait()
    with serving() as server:
        assert cached(server, "How?") > len(TEXT)


def test_a_chat_reads_a_file_and_the_typed_line_ahead(terminal):
    def left_to_read(last_keys):
        time.sleep(3)  # The pause that a user makes.
        before = chat.text.count(">>>")
        chat.press(last_keys + "\r")
        chat.prompt(after=before)
        total, cached = re.search(r"(\d+) tokens \((\d+)", chat.enter("/stats")).groups()
        return int(total) - int(cached)

    chat = terminal("chat", "--no-prompt-cache")
    chat.enter("/read a.py")
    assert left_to_read("Why?") < 25  # The line, and the template's end.
    chat.press("a rather long line that is then changed at its end " + "\x7f" * 4 + "close ")
    chat.wait("its close")
    assert left_to_read("?") < 25
