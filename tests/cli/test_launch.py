"""A small program stands in for each agent: it calls the server as it has been told to."""

import json
import os
import re
import sys

import pytest

from specchat.cli.agents import AGENTS
from tests.support.command import as_json, error, output, specchat
from tests.support.server import serving

AGENT = f"""#!{sys.executable}
import json, os, re, sys, urllib.request
own = [f"{{k}}={{v}}" for k, v in os.environ.items() if re.match("ANTH|CLAUDE|OPENC", k)]
told = " ".join([*sys.argv, *own])
told += "".join(open(word.partition("=")[2]).read() for word in sys.argv if "metadata" in word)
url = re.search(r"http://127.0.0.1:\\d+", told)[0]
body = json.dumps({{"messages": [{{"role": "user", "content": "Hi"}}]}}).encode()
opener = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))
reply = json.load(opener.open(url + "/v1/chat/completions", body))["choices"][0]["message"]
print(json.dumps({{"url": url, "told": told, "said": reply["content"], "last": sys.argv[-1]}}))
sys.exit(7)
"""


@pytest.fixture
def agents(tmp_path):
    for name in AGENTS:
        (tmp_path / name).write_text(AGENT)
        (tmp_path / name).chmod(0o755)
    (home := tmp_path / "user").mkdir()
    own = {k: v for k, v in os.environ.items() if not re.match("ANTH|CLAUDE|OPENC", k)}
    yield own | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(home)}
    assert not [*home.iterdir()]


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("claude", "CLAUDE_CODE_MAX_CONTEXT_TOKENS=4096"),
        ("codex", "model_context_window=4096"),
        ("opencode", '"limit": {"context": 4096, "output": 512}'),
        ("aider", '"max_input_tokens": 3584'),
    ],
)
def test_an_agent_gets_a_server_and_its_true_context(parrot, agents, name, limit):
    options = "-m", parrot("Sleet."), "--ctx-size", 4096
    result = specchat("launch", name, *options, "--", "--own", env=agents)
    found = json.loads(result.stdout)
    assert (result.returncode, found["said"], found["last"]) == (7, "Sleet.", "--own")
    assert limit in found["told"] and f"{name} needs a context of about" in result.stderr.decode()
    assert b"POST" not in result.stderr and as_json("ps")["servers"] == []


def test_a_running_server_is_listed_and_used_until_it_is_killed(parrot, agents):
    with serving("-m", parrot("Hail.")) as server:
        (listed,) = as_json("ps")["servers"]
        url = f"http://127.0.0.1:{server.port}"
        assert (listed["url"], listed["pid"], listed["context"]) == (url, server.process.pid, 8192)
        assert url in output("ps")
        assert json.loads(specchat("launch", "codex", env=agents).stdout)["url"] == url
        other = specchat("launch", "codex", "-m", parrot("Sleet."), env=agents)
        assert json.loads(other.stdout)["said"] == "Sleet."
    assert as_json("ps")["servers"] == []


def test_a_missing_or_unknown_agent_is_refused_before_any_load(tmp_path):
    bare = os.environ | {"PATH": str(tmp_path)}
    assert "npm install -g @openai/codex" in error("launch", "codex", env=bare)
    assert "claude, codex, opencode, aider" in error("launch", "cursor")
