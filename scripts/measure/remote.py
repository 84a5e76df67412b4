"""Measure chat over two workers on loopback, with a delay added by a relay.

python scripts/measure/remote.py [--delay 20] [--prompts FILE] [--only PATTERN]

A worker serves one client, so each contender gets two of its own, and all take turns within each
reply. llama-server must be on the PATH, and built with RPC.
"""

import argparse
import asyncio
import contextlib
import re
import subprocess
import sys
import threading
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import contenders
import peers

from specchat.bench.cases import own_cases, read_cases
from specchat.loading.catalogue import describe
from specchat.models.registry import load_registry
from specchat.settings.options import LoadSettings, Settings


class Relay:
    """Holds each chunk back for half of `round_trip_s`, in each direction."""

    def __init__(self) -> None:
        self.round_trip_s = 0.0
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def to(self, port: int) -> str:
        starting = asyncio.start_server(partial(self._join, port), "127.0.0.1", 0, limit=1 << 22)
        server = asyncio.run_coroutine_threadsafe(starting, self._loop).result()
        return f"127.0.0.1:{server.sockets[0].getsockname()[1]}"

    async def _join(
        self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        back, on = await asyncio.open_connection("127.0.0.1", port, limit=1 << 22)
        await asyncio.gather(self._carry(reader, on), self._carry(back, writer))

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        held: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(256)

        async def deliver() -> None:
            with contextlib.suppress(OSError), contextlib.closing(writer):
                while (chunk := await held.get())[1]:
                    await asyncio.sleep(chunk[0] - time.monotonic())
                    writer.write(chunk[1])
                    await writer.drain()

        delivering = asyncio.create_task(deliver())
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 22):
                await held.put((time.monotonic() + self.round_trip_s / 2, data))
        await held.put((0, b""))
        await delivering


def two_workers(relay: Relay, stack: contextlib.ExitStack) -> tuple[str, ...]:
    addresses = []
    for _ in range(2):
        command = [sys.executable, "-m", "specchat", "worker", "--port", "0"]
        process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        line = next(line for line in process.stderr or () if line.startswith("Listening"))
        addresses.append(relay.to(int(line.rpartition(":")[2])))
    return tuple(addresses)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--delay", type=float, nargs="+", default=[20], help="Ms for a round trip.")
    parser.add_argument("--prompts", type=Path, help="Default: the benchmark's own for chat.")
    parser.add_argument("--max-tokens", type=int, default=96)
    parser.add_argument("--only", default="", help="A pattern for llama-server's settings.")
    options = parser.parse_args()
    cases = (
        read_cases(options.prompts)
        if options.prompts
        else [c for c in own_cases() if c.kind == "chat"]
    )
    files, relay = describe(options.model, load_registry()), Relay()
    with contextlib.ExitStack() as stack:
        field: dict[str, contenders.Contender] = {}
        for draft in ("none", "auto"):
            choice = LoadSettings(
                options.model, draft, ctx_size=1024, rpc=two_workers(relay, stack)
            )
            llm = stack.enter_context(contenders.loaded(choice))
            field[f"specchat {draft}"] = partial(contenders.from_llm, llm)
        for name, flags in peers.SERVER_SETTINGS.items():
            if re.search(options.only, name):
                command = peers.server_command(
                    str(files.target_path), str(files.draft_path), flags, 1024, 1
                )
                command += [
                    "--rpc",
                    ",".join(two_workers(relay, stack)),
                    "-ngl",
                    99,
                    "-devd",
                    "none",
                ]
                server = stack.enter_context(contenders.serving(command))
                field[f"llama-server {name}"] = partial(contenders.llama_server, server)
        settings = Settings(temp=0, max_tokens=options.max_tokens)
        for delay in options.delay:
            relay.round_trip_s, rates = delay / 1e3, defaultdict(list)
            for case in cases:
                for name, timing in contenders.race(
                    field, contenders.request_of(llm, case.as_task(settings))
                ).items():
                    rates[name].append(timing.rate)
            for name, found in rates.items():
                each = " ".join(f"{rate:.1f}" for rate in found)
                print(
                    f"{delay:g} ms, {name}: {geometric_mean(found):.2f} tokens/s ({each})",
                    flush=True,
                )


if __name__ == "__main__":
    main()
