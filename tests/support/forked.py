"""Runs the command in a new process with real pipes, but spares it the time to import libraries."""

import contextlib
import importlib
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        *("specchat.cli.app", "specchat.api.llm", "specchat.terminal.chat.repl"),
        *("specchat.models.weights.convert", "llama_cpp", "chardet", "tomlkit", __name__),
    ]
)


def run_forked(arguments, data):
    (stdin, feed), (out, stdout), (err, stderr) = (_FORKS.Pipe(duplex=False) for _ in range(3))
    streams = (stdin, stdout, stderr)
    process = _FORKS.Process(target=_main, args=(arguments, dict(os.environ), streams))
    process.start()
    for stream in streams:
        stream.close()
    with ThreadPoolExecutor(2) as pool:
        printed = pool.map(_read, (out, err))
        with contextlib.suppress(BrokenPipeError), feed, _opened(feed, "wb") as file:
            file.write(data)
        process.join(600)
        process.kill()
        return subprocess.CompletedProcess(arguments, process.exitcode, *printed)


def _opened(pipe, mode):
    return open(pipe.fileno(), mode, closefd=False)


def _read(pipe):
    with pipe, _opened(pipe, "rb") as file:
        return file.read()


def _main(arguments, environment, streams):
    if any(
        name.startswith("HF_") and os.environ.get(name) != environment[name] for name in environment
    ):
        for name in [n for n in sys.modules if n.startswith(("huggingface_hub", "specchat"))]:
            del sys.modules[name]  # The hub's client reads its variables when it is imported.
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    os.environ.clear()
    os.environ.update(environment)
    with open(0, closefd=False) as sys.stdin, open(1, "w", closefd=False) as sys.stdout:
        sys.stderr = open(2, "w", buffering=1, closefd=False)  # noqa: SIM115 - For a traceback too.
        sys.argv = ["specchat", *arguments]
        importlib.import_module("specchat.cli.app").main()
