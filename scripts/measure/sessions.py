"""Drive real coding agents through long sessions, and count what comes from the cache.

unshare -rn sh -c 'ip link set lo up; python scripts/measure/sessions.py [--template FILE] AGENT…'

The agents must be on the PATH, and SmolLM3 downloaded. They run with every permission, so the
script will not start where there is a network. The server is real, and `specchat launch` finds it.
Its model is a tiny seeded one with SmolLM3's vocabulary, whose tokens are scripted: it reads files,
and uses an MCP server, a sub-agent and an image if the agent offers them. It is interrupted once,
and the files fill its context. With --template, the model is a hybrid with Qwen3.5's architecture.
"""

import argparse
import importlib
import inspect
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from huggingface_hub import snapshot_download
from PIL import Image

from specchat.decoding.events import Request
from specchat.decoding.tokens import Tokens, as_tokens, shared_prefix
from specchat.loading.pair import Pair
from specchat.models.weights.convert_vocabulary import add_vocabulary
from specchat.reporting import Quiet
from specchat.server import access, listening
from specchat.server.app import make_app
from specchat.server.models import Models
from specchat.server.traffic import Traffic
from specchat.settings.options import Settings
from specchat.storage.servers import announced
from specchat.tasks import running
from specchat.tasks.task import ChatTask

VOCABULARY, FILES = 128_256, 40
MCP_SERVER = '''
from mcp.server import MCPServer
server = MCPServer("sky")
@server.tool()
def weather(city: str) -> str:
    """The weather in a city."""
    return f"Sleet in {city} \\U0001f328"
server.run()
'''
FIRST = {
    "claude": "-p --dangerously-skip-permissions --mcp-config=mcp.json",
    "codex": "exec --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox",
    "opencode": "run --auto",
}
LATER = {"claude": "--continue", "codex": "resume --last", "opencode": "--continue"}
ASKS_FOR_SUMMARY = r"(?i)detailed summary|checkpoint compaction|anchored summary|\*briefly\* summ"
Call = tuple[str, dict[str, Any]]


class Script:
    """Stands for the model's choices. A question gets some calls, and then an answer."""

    def __init__(self, folder: Path, as_tags: bool) -> None:
        self.folder, self.as_tags, self.calls = folder, as_tags, iter(list[str]())
        self.agent: subprocess.Popen[bytes] | None = None
        self.seen, self._files, self._is_new = set[str](), iter(range(FILES)), True
        self._request_for, self._prompts = running.request_for, list[Tokens]()
        self.requests: dict[int, tuple[str, int]] = {}
        """By a prompt's length: its kind, and how much of it an earlier prompt had."""

    def request_for(self, pair: Pair, task: ChatTask) -> Request:
        request = self._request_for(pair, task)
        last, whole = task.messages[-1].content, "".join(m.content for m in task.messages)
        marks = {"MCP": "Sleet in", "image": "[An image", "sub-agent": "The helper is done"}
        self.seen |= {name for name, mark in marks.items() if mark in whole}
        kind, text = "turn", "That is done."
        if re.search(ASKS_FOR_SUMMARY, last if task.tools else whole):
            kind, text = "compaction", "<summary>Question: the files were read.</summary>"
        elif "Look round" in whole and "Question" not in whole:
            kind, text = "sub-agent", "The helper is done."
        elif "Question" not in whole or (not task.tools and "title" in whole[:500]):
            kind = "aside"
        elif (step := next(self.calls, "")) == "interrupt" and self.agent:
            kind, text = "interrupt", "On and on. " * 600
            os.killpg(self.agent.pid, signal.SIGINT)
        elif step and (call := self._call(step, task) or self._call("read", task)):
            text = self._spelled(*call)
        if kind == "turn" and self._is_new:
            kind = "first"
        self._is_new = kind == "compaction" or (self._is_new and kind != "first")
        prompt = as_tokens(request.prompt)
        known = max((shared_prefix(prompt, one) for one in self._prompts), default=0)
        self._prompts.append(prompt)
        self.requests[len(prompt)] = kind, min(known, len(prompt) - 1)
        if task.is_bound:
            return replace(request, max_tokens=40)
        is_open = pair.tokenizer.decode(request.prompt[-2:]).endswith("<think>\n")
        thought = "<think>\n" * (not is_open) + "I will see.\n</think>\n\n"
        script = pair.tokenizer.split_inner(f"{thought * task.thinks}{text}<|im_end|>", True)
        return replace(request, forced=script)

    def _call(self, step: str, task: ChatTask) -> Call | None:
        path = str(self.folder / (f"{next(self._files)}.py" if step == "read" else "shot.png"))
        helper = {"description": "Look", "prompt": "Look round."}
        reads = {"Read": {"file_path": path}, "read": {"filePath": path}}
        ways: dict[str, dict[str, dict[str, Any]]] = {
            "read": reads | {"exec_command": {"cmd": f"cat {path}"}},
            "image": reads | {"view_image": {"path": path}},
            "search": {"ToolSearch": {"query": "select:mcp__sky__weather"}},
            "MCP": {".*sky.*weather": {"city": "Oslo"}},
            "sub-agent": {
                "Agent": helper | {"subagent_type": "general-purpose"},
                "task": helper | {"subagent_type": "general"},
            },
        }
        for tool in (tool["function"] for tool in task.tools):
            for pattern, given in ways[step].items():
                if re.fullmatch(pattern, tool["name"]):
                    known = tool["parameters"]["properties"]
                    return tool["name"], {key: given[key] for key in known if key in given}
        return None

    def _spelled(self, name: str, arguments: dict[str, Any]) -> str:
        tags = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments.items())
        as_json = json.dumps({"name": name, "arguments": arguments})
        call = f"<function={name}>\n{tags}</function>" if self.as_tags else as_json
        return f"<tool_call>\n{call}\n</tool_call>"


def tiny_model(folder: Path, hybrid: bool) -> Path:
    sys.path.insert(0, str(Path(__file__).parents[2]))
    models = importlib.import_module("tests.support.models.head_models")
    real = Path(
        snapshot_download("HuggingFaceTB/SmolLM3-3B", allow_patterns="*.j*", local_files_only=True)
    )
    write = models.write
    with mock.patch.multiple(
        models,
        VOCABULARY=VOCABULARY,
        add_vocabulary=lambda writer, _, config: add_vocabulary(writer, real, config),
        write=lambda path, name, keys, *rest, **options: write(
            path, name, keys | {"context_length": 1 << 17}, *rest, **options
        ),
    ):
        path = folder / "tiny.gguf"
        models.qwen35(path, mtp=False, weights="F16") if hybrid else models.qwen3(
            path, weights="F16"
        )
    return path


def furnish(folder: Path) -> dict[str, str]:
    """A project, and a home with each agent's own settings. Gives the agent's environment."""
    lines = inspect.getsource(argparse).splitlines(True) * 2
    for number in range(FILES):
        (folder / f"{number}.py").write_text("".join(lines[100 * number :][:100]))
    Image.effect_noise((1200, 900), 99).convert("RGB").save(folder / "shot.png")
    (folder / "sky.py").write_text(MCP_SERVER)
    command, arguments = sys.executable, [str(folder / "sky.py")]
    sky = {"command": command, "args": arguments}
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"sky": sky}}))
    local = {"type": "local", "command": [command, *arguments]}
    (folder / "opencode.json").write_text(json.dumps({"mcp": {"sky": local}}))
    (home := folder.with_suffix(".home") / ".codex").mkdir(parents=True)
    (home / "config.toml").write_text(f"[mcp_servers.sky]\n{command=}\nargs={arguments}\n")
    kept = {name: os.environ[name] for name in ("PATH", "SPECCHAT_HOME")}
    return kept | {"HOME": str(home.parent), "IS_SANDBOX": "1", "PWD": str(folder)}


def questions(agent: str) -> Iterator[tuple[list[str], str, list[str]]]:
    """Each run's arguments and input, with the steps of the model."""
    if agent == "aider":
        options = "--no-git --yes-always --no-check-update --no-analytics --no-fancy-input"
        asked = "".join(f"Question {number}.\n" for number in range(22))
        yield [*options.split(), "0.py"], asked, []
        return
    plans = (
        ["search", "MCP", "read", "image", "read", "read"],
        ["read", "sub-agent", "read", "read", "read", "interrupt"],
        ["read"] * 8,
        ["read"] * 20,
    )
    for number, steps in enumerate(plans):
        later = LATER[agent].split() if number else []
        yield [*FIRST[agent].split(), *later, f"Question {number}."], "", steps


def session(agent: str, folder: Path, settings: Settings) -> None:
    environment, lines = furnish(folder), list[str]()
    script, models = Script(folder, bool(settings.chat_template)), Models(settings, 4, Quiet())
    with (
        mock.patch.object(running, "request_for", script.request_for),
        mock.patch.object(access.LOG, "log", lambda _, __, line: lines.append(line)),
        listening.open_port("127.0.0.1", 0, None) as listener,
        models.loaded() as llm,
        announced(listening.record(listener, llm, None)),
        listening.in_background(listener, make_app(models, Traffic(4, 64), None, ())),
    ):
        for arguments, typed, steps in questions(agent):
            script.calls = iter(steps)
            command = [sys.executable, "-m", "specchat", "launch", agent, "--", *arguments]
            with (folder.with_suffix(".log")).open("ab") as log:
                script.agent = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    cwd=folder,
                    env=environment,
                    start_new_session=True,
                )
                script.agent.communicate(typed.encode(), timeout=300)
    report(agent, script, lines)


def report(agent: str, script: Script, lines: list[str]) -> None:
    """The first turn, a compaction and the first turn after it are not counted."""
    failed = [line for line in lines if re.match(r"POST \S+ [45]", line)]
    found = re.findall(r"prompt (\d+) \((\d+) cached", "\n".join(lines))
    rows = [(*script.requests[int(size)], int(size), int(cached)) for size, cached in found]
    counted = [row[1:] for row in rows if row[0] not in ("first", "compaction")]
    known, total, cached = map(sum, zip(*counted, strict=True))
    again = sum(max(known - cached, 0) for known, _, cached in counted)
    had = script.seen | {row[0] for row in rows} & {"interrupt", "compaction"}
    print(f"{agent}: {len(rows)} requests, {len(failed)} failed, with {', '.join(sorted(had))}")
    print(f"  Cached {cached / total:.1%}. Sent before {known / total:.1%}. Read again {again}.")
    print(*(f"  {line}\n" for line in failed), sep="", end="")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("agents", nargs="+", choices=(*FIRST, "aider"))
    parser.add_argument(
        "--template", type=Path, help="Qwen3.5's, from llama.cpp's models/templates."
    )
    parser.add_argument("--ctx-size", type=int, default=49_152)
    given = parser.parse_args()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("There is a network here. See --help.")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SPECCHAT_HOME"] = scratch
        model = str(tiny_model(Path(scratch), bool(given.template)))
        settings = Settings(
            model=model,
            draft="lookup",
            ctx_size=given.ctx_size,
            prompt_cache=False,
            chat_template=given.template,
        )
        for name in given.agents:
            (project := Path(scratch, name)).mkdir()
            session(name, project, settings)
