"""Measure what specchat costs around its models. Each comparison takes turns within one run.

python scripts/measure/overheads.py [--model smollm2] [NAME ...]
"""

import argparse
import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import contenders
import numpy as np
import pexpect
import psutil

import specchat
from specchat.api.stream import Stream
from specchat.decoding.contracts import Feed
from specchat.decoding.events import Request
from specchat.decoding.limits import MAX_DRAFT
from specchat.decoding.tally import Tally
from specchat.decoding.tokens import as_tokens
from specchat.loading.catalogue import describe
from specchat.loading.footprints import gguf_footprint
from specchat.loading.memory import DRAFT_CONTEXT
from specchat.machine import default_threads, used_memory
from specchat.models.registry import load_registry
from specchat.settings.options import LoadSettings
from specchat.storage.conversation import Conversation
from specchat.storage.home import cache_dir
from specchat.terminal.chat.chat import Chat
from specchat.text.messages import Message

SPECCHAT = [sys.executable, "-m", "specchat"]
ESSAY = "Write a very long guide to keeping bees, with headings, lists and a Python example."
LONG_TEXT = inspect.getsource(argparse)
PAUSE_S = 5  # In a virtual machine, memory that was just freed is quicker to get.


def in_turns(repeats: int, **ways: Callable[[], float]) -> str:
    """Each way's median, and the median of its ratios to the first way."""
    found: dict[str, list[float]] = {name: [] for name in ways}
    for turn in range(repeats):
        for name in list(ways)[:: -1 if turn % 2 else 1]:
            found[name].append(ways[name]())
    first = np.array(next(iter(found.values())))
    return ", ".join(f"{n} {median(v):.3f} ({np.median(v / first):.3f}×)" for n, v in found.items())


def first_token(model: str) -> str:
    """Seconds for a prompt of 2,000 tokens. The two take turns after each pass."""
    with contenders.loaded(LoadSettings(model, ctx_size=2048)) as llm:
        pair = contenders.pair_of(llm)
        request = Request(pair.tokenizer.encode(LONG_TEXT)[:2000], max_tokens=1)
        field = {draft: contenders.beside(llm, draft) for draft in ("none", "auto")}
        timings = contenders.race(field, request)
    return ", ".join(f"{name} {timing.arrivals[0]:.1f}" for name, timing in timings.items())


def memory(model: str) -> str:
    """Peak resident memory during a reply, in MB, with the draft model made to run."""

    def peak(draft: str) -> float:
        command = [*SPECCHAT, "-m", model, "--draft", draft, "--draft-length", "3", "--seed", "0"]
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        with subprocess.Popen([*command, "--max-tokens", "64", ESSAY], **pipes) as process:
            assert process.stdout
            watched, sizes = psutil.Process(process.pid), []
            while process.stdout.read(1):
                sizes.append(watched.memory_info().rss / 1e6)
        return float(max(sizes))

    draft = gguf_footprint(Path(str(describe(model, load_registry()).draft_path)))
    own = f"{draft.weights / 1e6:.0f} and its cache {draft.per_token * DRAFT_CONTEXT / 1e6:.0f}"
    return f"none {peak('none'):.0f}, auto {peak('auto'):.0f}; the draft's weights are {own}"


def estimate(model: str) -> str:
    """MB that loading adds, with a full context of 2,048 tokens and after the widest pass."""
    from specchat.backends.llamacpp import model as _  # noqa: F401 - The libraries' own memory is not the model's.

    before = used_memory()
    with contenders.loaded(LoadSettings(model, "none", ctx_size=2048, device="cpu")) as llm:
        pair = contenders.pair_of(llm)
        tokens = as_tokens([n % 200 for n in range(2048 - 1 - MAX_DRAFT)])
        pair.context.score([Feed(tokens)])
        pair.context.score([Feed(tokens, [1] * MAX_DRAFT)])
        used, estimated = used_memory() - before, pair.weights.footprint().needs(2048)
    return f"{used / 1e6:.0f} used, {estimated / 1e6:.0f} estimated: {estimated / used:.2f}×"


def outside_the_models(model: str) -> str:
    """All but llama_decode, at temperature 0.7, by length of context."""
    import llama_cpp

    decode, inside, found = llama_cpp.llama_decode, [], []

    def timed(*arguments: Any) -> Any:
        started, result = time.perf_counter(), decode(*arguments)
        inside.append(time.perf_counter() - started)
        return result

    llama_cpp.llama_decode = timed
    with contenders.loaded(LoadSettings(model)) as llm:
        pair = contenders.pair_of(llm)
        for length in (400, 4000):
            request = contenders.request_of(llm, llm.generate(ESSAY, seed=0, max_tokens=128).task)
            prompt = [
                *pair.tokenizer.encode(LONG_TEXT)[: length - len(request.prompt)],
                *request.prompt,
            ]
            tally, outside = Tally(request := replace(request, prompt=prompt)), []
            for event in contenders.engine_of(llm).generate(request):
                tally.add(event)
                if len(tally.rounds) > 1:
                    took = tally.rounds[-1].elapsed_s - tally.rounds[-2].elapsed_s
                    outside.append((took - sum(inside), len(tally.rounds[-1].spans)))
                inside.clear()
            each = 1e3 * median(seconds / tokens for seconds, tokens in outside)
            share = sum(seconds for seconds, _ in outside) / tally.decode_s
            found.append(
                f"{length}: median {each:.2f} ms a token, {1e3 * outside[0][0]:.0f} ms in the "
                f"round that indexes the prompt, {share:.1%} of the time in all"
            )
    llama_cpp.llama_decode = decode
    return "; ".join(found)


def start_up(model: str) -> str:
    """Seconds from launch to the first byte of output. llama-completion must be on the PATH."""

    def seconds(*command: object) -> float:
        time.sleep(PAUSE_S)
        started, quiet = time.perf_counter(), subprocess.DEVNULL
        with subprocess.Popen(
            [*map(str, command)], stdin=quiet, stdout=subprocess.PIPE, stderr=quiet
        ) as process:
            assert process.stdout and process.stdout.read(1)
            took = time.perf_counter() - started
            process.kill()
        return took

    target, prompt = describe(model, load_registry()).target_path, "The sky is blue because"
    peer = (
        "llama-completion",
        "-m",
        target,
        "-t",
        default_threads(),
        "-no-cnv",
        "--no-display-prompt",
    )
    return in_turns(
        7,
        llama_cpp=partial(seconds, *peer, "-p", prompt),
        specchat=partial(seconds, *SPECCHAT, "-m", model, "--raw", prompt),
        help=partial(seconds, *SPECCHAT, "--help"),
    )


def prompt_cache(model: str) -> str:
    """Seconds from launch to the first byte and to the exit, for prompts of about 2,000 tokens."""
    text, found = LONG_TEXT[:8200].rpartition("\n")[0], []

    def run(*arguments: object, stdin: str = "") -> tuple[float, float, bytes]:
        command = [
            *SPECCHAT,
            *map(str, arguments),
            "-m",
            model,
            "--temp",
            "0",
            "--max-tokens",
            "32",
        ]
        started, pipe = time.perf_counter(), subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as child:
            assert child.stdin and child.stdout
            child.stdin.write(stdin.encode())
            child.stdin.close()
            reply, first = child.stdout.read(1), time.perf_counter() - started
            reply += child.stdout.read()
        return first, time.perf_counter() - started, reply

    def compare(
        name: str, cold: tuple[float, float, bytes], warm: tuple[float, float, bytes]
    ) -> None:
        same = "the same" if cold[2] == warm[2] else "another"
        found.append(
            f"{name}: {cold[0]:.1f}, then {warm[0]:.2f} ({warm[0] / cold[0]:.3f}×), {same} text"
        )

    with tempfile.TemporaryDirectory() as scratch:
        models, before = cache_dir() / "gguf", dict(os.environ)
        os.environ["SPECCHAT_HOME"] = scratch
        home, path = Path(scratch), Path(scratch, "code.py")
        (home / "cache").mkdir()
        (home / "cache/gguf").symlink_to(models)
        missed = run("What does this module do?", stdin=text)
        off = run("Name its classes.", "--no-prompt-cache", stdin=text)
        compare("a second question", off, run("Name its classes.", stdin=text))
        time.sleep(PAUSE_S)
        compare("after a pause", off, run("Name its classes.", "--no-save", stdin=text))

        path.write_text(f"# One\n{text}\n\n\ndef first(items):\n")
        cold = run("complete", path)
        path.write_text(f"# One\n{text}\n\n\ndef last(items):\n")
        warm = run("complete", path)
        compare("complete", (*cold[:2], run("complete", path, "--no-prompt-cache")[2]), warm)

        cold = run("chat", stdin=f"Summarise.\n{text}")
        warm = run("chat", "-c", "--no-save", stdin="Shorter.")
        compare(
            "chat", (*cold[:2], run("chat", "-c", "--no-prompt-cache", stdin="Shorter.")[2]), warm
        )
        os.environ.clear()
        os.environ.update(before)
    return "; ".join([*found, f"to the exit: {off[1]:.1f} with it off, {missed[1]:.1f} on a miss"])


def fresh_memory(_: str) -> str:
    """Seconds for one thread to write a new GB, as loading must: after a pause, and at once."""

    def seconds() -> float:
        started = time.perf_counter()
        np.ones(10**9, np.uint8)
        return time.perf_counter() - started

    found = []
    for _turn in range(5):
        time.sleep(PAUSE_S)
        found.append((seconds(), seconds()))
    return "{:.2f}, then {:.2f}".format(*np.median(found, axis=0))


def storing(model: str) -> str:
    """Closing a pair, which stores 2,000 tokens. Two whole runs' noise would hide it."""
    started = time.perf_counter()
    with specchat.load(model, prompt_cache=True, max_tokens=32, temp=0) as llm:
        llm.generate(f"{time.time()}\n{LONG_TEXT[:8200]}").result()
        replied = time.perf_counter()
    took = time.perf_counter() - replied
    return f"{took:.2f} s after {replied - started:.1f} s: {took / (replied - started):.1%}"


def read_ahead(model: str) -> str:
    """Seconds to a chat's first token: a short line, alone and after `/read` of 1,000 tokens."""

    def first_token(path: Path | None) -> float:
        command = [*SPECCHAT, "chat", "-m", model, "--no-save", "--stats", "--max-tokens", "2"]
        chat = pexpect.spawn(
            command[0], command[1:], env={**os.environ, "TERM": "dumb"}, timeout=300
        )
        chat.expect(">>> ")
        if path:
            chat.sendline(f"/read {path}")
        time.sleep(3)
        while psutil.Process(chat.pid).cpu_percent(1) > 20:  # The user's pause.
            pass
        chat.sendline("What is this for?")
        chat.expect(r"first token +([\d.]+) s")
        chat.close(force=True)
        return float(chat.match[1])

    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "code.py")).write_text(LONG_TEXT[:4200])
        return in_turns(2, short=partial(first_token, None), read=partial(first_token, path))


def panel(model: str) -> str:
    """Tokens/s of a reply of up to 1,000 tokens, piped and with the panel and Markdown on."""
    command = [*SPECCHAT, "-m", model, "--seed", "1", "--max-tokens", "1000", "--stats", ESSAY]

    def rate(on_terminal: bool) -> float:
        if on_terminal:
            said = pexpect.spawn(
                command[0], command[1:], env={**os.environ, "TERM": "xterm"}, timeout=900
            ).read()
        else:
            said = subprocess.run(command, input=b"", capture_output=True).stderr
        tokens, speed = re.findall(rb"(?s)(\d+) tokens, ended.*?([\d.]+) tokens/s after", said)[0]
        between = re.findall(rb"other ([\d.]+%)", said)[0].decode()
        print(f"  {int(tokens)} tokens, {between} of the time between rounds, where drawing is")
        return float(speed)

    return in_turns(1, piped=partial(rate, False), terminal=partial(rate, True))


def edit(model: str) -> str:
    """Seconds of decoding for a small change to a function of Python's own library."""
    source, texts = textwrap.dedent(inspect.getsource(textwrap.dedent)), set()

    def seconds(path: Path, draft: str) -> float:
        command = [*SPECCHAT, "edit", str(path), "Rename the function to unindent.", "--json"]
        reply = json.loads(subprocess.check_output([*command, "-m", model, "--draft", draft]))
        texts.add(reply["text"])
        return float(reply["rounds"][-1]["elapsed_s"] - reply["ttft_s"])

    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "code.py")).write_text(source)
        times = in_turns(3, **{draft: partial(seconds, path, draft) for draft in ("none", "auto")})
    return f"{len(source.splitlines())} lines: {times}; {len(texts)} distinct text(s)"


def long_chat(model: str) -> str:
    """Resident MB every 50 turns, on the small pair with a context of 1,024 tokens."""
    with contenders.loaded(LoadSettings("smollm2-small", ctx_size=1024)) as llm:
        llm.use(replace(llm.settings, max_tokens=8))
        chat = Chat(llm, Conversation(""), saving=False, as_json=False)
        messages, found = [], []
        for turn in range(1, 201):
            messages.append(Message("user", f"Tell me about the number {turn}."))
            messages.append(Message("assistant", Stream(llm, chat.task(messages)).text))
            found += [f"{used_memory() / 1e6:.0f}"] * (turn % 50 == 0)
    return ", ".join(found)


def main() -> None:
    every = (
        memory,
        estimate,
        start_up,
        prompt_cache,
        fresh_memory,
        storing,
        read_ahead,
        first_token,
        outside_the_models,
        panel,
        edit,
        long_chat,
    )
    measures = {measure.__name__: measure for measure in every}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(measures))
    parser.add_argument("--model", default="smollm2")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # As scripts/run does.
    for name in options.names or measures:
        print(f"{name}: {measures[name].__doc__}\n  {measures[name](options.model)}", flush=True)


if __name__ == "__main__":
    main()
