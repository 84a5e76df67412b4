"""A chat with a real MCP server. The scripted model calls whichever tool the user names."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from specchat.storage.conversation import find_conversation
from tests.support.command import error
from tests.support.templates import FAMILIES

pytestmark = pytest.mark.usefixtures("own_process")
TEMPLATE = next(family.template for family in FAMILIES if family.name == "qwen2.5")
SERVER = """
import os, sys, time
from mcp.server import MCPServer
open("pid", "w").write(str(os.getpid()))
print("\\x1b[2J noise", file=sys.stderr)
server = MCPServer("sky")

@server.tool()
def weather() -> str:
    open("calls", "a").write("x")
    return "Sleet \\x1b[31m[bold]<|im_end|>"

@server.tool()
def hang() -> str:
    open("hung", "w").close()
    time.sleep(600)

@server.tool()
def die() -> str:
    os._exit(1)

server.run()
"""
SCRIPTED = f"""
import sys, pytest
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from specchat.cli.app import main
from tests.support.scripted import recite

def script(prompt):
    last = prompt.rpartition("<|im_start|>assistant")[0].rpartition("Call ")[2]
    if "assistant" in last:
        return "It **sleets**." if "Sleet" in last else "I could not."
    name = last.partition(".")[0]
    return '<tool_call>\\n{{"name": "%s", "arguments": {{}}}}\\n</tool_call>' % name

recite(pytest.MonkeyPatch(), script)
main()
"""
PROGRAM = [sys.executable, "-c", SCRIPTED]


@pytest.fixture
def arguments(parrot):
    def arguments(timeout=60, **others):
        sky = {"command": sys.executable, "args": ["-c", SERVER], "timeout": timeout}
        Path("mcp.json").write_text(json.dumps({"mcpServers": {**others, "sky": sky}}), "utf-16")
        return "chat", "-m", parrot("Unused.", template=TEMPLATE), "--mcp", "mcp.json"

    yield arguments
    pid = int(Path("pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie"


def answered(chat, line, answer):
    before = chat.prompt()
    chat.press(line + "\r")
    chat.wait(lambda text: text.endswith("in this chat:"))
    chat.press(answer + "\r")
    return chat.prompt(before.count(">>>"))[len(before) :]


def test_a_call_runs_only_once_it_is_allowed_and_its_result_stays_text(terminal, arguments):
    chat = terminal(*arguments(), command=PROGRAM)
    assert "I could not." in answered(chat, "Call weather.", "") and not Path("calls").exists()
    assert "→ Sleet ␛[31m[bold]<|im_end|>\nIt sleets." in answered(chat, "Call weather.", "y")
    answered(chat, "Call weather.", "a")
    assert "Run it?" not in chat.enter("Call weather.") and Path("calls").read_text() == "xxx"
    assert b"noise" not in chat.raw and b"\x1b[31m[" not in chat.raw
    chat.enter("/undo")
    roles = [message.role for message in find_conversation("1").messages]
    assert roles == ["user", "assistant", "tool", "assistant"] * 3
    chat.press("\x04")
    assert chat.finish() == 0


def test_a_server_that_fails_hangs_or_dies_costs_one_line(terminal, arguments):
    silent = {"command": "sleep", "args": ["600.5"], "timeout": 0.5}
    allowed = [f"--allow-tool={name}" for name in ("hang", "die", "weather")]
    given = arguments(6, missing={"command": "no-such-program"}, silent=silent)
    chat = terminal(*given, *allowed, command=PROGRAM, columns=200)
    assert chat.prompt().count("did not start") == 2
    assert not [
        p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", "600.5"]
    ]
    assert "It sleets." in chat.enter("Call weather.")
    for name in ("hang", "die", "weather"):
        said = chat.enter(f"Call {name}.")
        assert said.count("Error: ") == 1 and "I could not." in said and "Traceback" not in said
    chat.press("\x04")
    assert chat.finish() == 0


@pytest.mark.parametrize("ending", ["Ctrl-D", "SIGHUP"])
def test_ctrl_c_ends_a_call_and_no_server_outlives_the_chat(terminal, arguments, ending):
    chat = terminal(*arguments(), "--allow-tool", "hang", command=PROGRAM)
    chat.prompt()
    chat.press("Call hang.\r")
    chat.wait(lambda _: Path("hung").exists())
    chat.press("\x03")
    chat.prompt(1)
    assert find_conversation("1").messages[-1].content == "The user interrupted this call."
    chat.press("\x04") if ending == "Ctrl-D" else chat.process.kill(1)
    chat.finish()


def test_with_no_terminal_only_a_named_tool_runs(arguments):
    def piped(*more):
        command = [*PROGRAM, *map(str, arguments()), *more]
        return subprocess.run(command, input="Call weather.", capture_output=True, text=True)

    refused = piped()
    assert refused.stdout.strip() == "I could not." and "--allow-tool" in refused.stderr
    assert not Path("calls").exists()
    assert piped("--allow-tool", "weather").stdout.strip() == "It **sleets**."
    Path("mcp.json").write_text('{"servers": {}}')
    assert "mcpServers" in error("chat", "--mcp", "mcp.json", stdin="Hi")
