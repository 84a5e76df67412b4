"""Put `specchat serve` and llama-server under the same load, or soak specchat's server.

python scripts/load.py [--model smollm2] [--clients 1 4 8] [--prompts FILE]
python scripts/load.py --soak 1000 --model smollm2-135m

Each client sends its next request when the last has ended. The servers take turns on the same
requests. Total tokens/s counts all the time from the first request to the last token.
"""

import argparse
import contextlib
import random
import re
import sys
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean

import contenders
import numpy as np
from contenders import Timing
from peers import SERVER_SETTINGS, server_command

from specchat.decoding.events import Request
from specchat.models.catalogue import describe
from specchat.models.choice import Choice
from specchat.models.pair import Pair
from specchat.models.registry import load_registry
from specchat.tasks.bench.cases import own_cases, read_cases
from specchat.tasks.settings import Settings

SERVE = [sys.executable, "-m", "specchat", "serve"]
ROUTE, CONTEXT = "/v1/completions", 1024
PEERS = {
    "plain": "none -fa off",
    "plain, flash attention": "none -fa on",
    "speculative": SERVER_SETTINGS["model 3 + ngram-simple 4, 15"] + " -fa off",
}


def ask(pair: Pair, port: int, request: Request) -> Timing:
    """Both servers get the same call. An event may hold several tokens, so its text is counted."""
    body = {"prompt": list(request.prompt), "max_tokens": request.max_tokens, "temperature": 0}
    timing, events, started = Timing(), [], time.perf_counter()
    for event in contenders.stream(port, ROUTE, body):
        events.append((time.perf_counter() - started, event["choices"][0]["text"]))
    text = ""
    for arrival, part in events:
        text += part
        timing.arrivals += [arrival] * (len(pair.tokenizer.encode(text)) - len(timing.arrivals))
    return timing


def compare(pair: Pair, requests: Sequence[Request], clients: int, repeats: int, only: str) -> None:
    files = describe(pair.name, load_registry())
    own = [*SERVE, "-m", pair.name, "--slots", clients, "--ctx-size", CONTEXT, "--draft"]
    commands = {f"specchat {draft}": [*own, draft] for draft in ("auto", "none")}
    for name, setting in PEERS.items():
        if not re.search(only, name):
            continue
        paths = str(files.target_path), str(files.draft_path)
        commands[f"llama-server {name}"] = server_command(*paths, setting, CONTEXT, clients)

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(clients) as pool:
        ports = {
            name: stack.enter_context(contenders.serving(c)).port for name, c in commands.items()
        }
        field = {name: partial(ask, pair, port) for name, port in ports.items()}
        if clients == 1:
            field["specchat auto, no server"] = partial(_alone, pair)
        for call in field.values():
            call(Request(pair.tokenizer.encode("One, two, three,"), max_tokens=8))
        seconds, timings = dict.fromkeys(field, 0.0), {name: list[Timing]() for name in field}
        order = deque(field)
        for turn in range(repeats):
            mixed = random.Random(turn).sample(requests, len(requests))
            for batch in [[request] for request in mixed] if clients == 1 else [mixed]:
                order.rotate()
                for name in order:
                    started = time.perf_counter()
                    timings[name] += pool.map(field[name], batch)
                    seconds[name] += time.perf_counter() - started

    for name, found in timings.items():
        total = sum(len(timing.arrivals) for timing in found) / seconds[name]
        each = geometric_mean(timing.rate for timing in found)
        first = np.percentile([timing.arrivals[0] for timing in found], [50, 95])
        gaps = np.percentile(
            [1e3 * (b - a) for t in found for a, b in pairwise(t.arrivals)], [50, 95]
        )
        waits = f"{first[0]:.1f}, {first[1]:.1f} | {gaps[0]:.0f}, {gaps[1]:.0f}"
        print(f"| {clients} | {name} | {total:.1f} | {each:.1f} | {waits} |", flush=True)


def _alone(pair: Pair, request: Request) -> Timing:
    return contenders.race({"": partial(contenders.from_pair, pair)}, request)[""]


def soak(model: str, count: int) -> None:
    """A tenth of the requests are malformed, and a tenth are dropped after their first token."""

    def answered(port: int, n: int) -> bool:
        body = {"prompt": f"Count on: {n}, {n + 1},", "max_tokens": 6, "temperature": 0}
        if n % 10 == 0:
            with contextlib.suppress(ValueError):
                next(contenders.stream(port, ROUTE, body | {"prompt": {}}))
            return False
        if n % 10 == 1:
            next(contenders.stream(port, ROUTE, body | {"max_tokens": 500}))
            return False
        return bool(list(contenders.stream(port, ROUTE, body))[-1]["choices"][0]["finish_reason"])

    with contenders.serving([*SERVE, "-m", model]) as server, ThreadPoolExecutor(16) as pool:
        port = server.port
        for start in range(0, count, 200):
            good = sum(pool.map(partial(answered, port), range(start, start + 200)))
            (memory,) = re.findall(
                r"(?m)^specchat_memory_bytes (.*)", str(contenders.get(port, "/metrics"))
            )
            print(
                f"{start + 200} requests: {good} of 160 good ones answered, "
                f"{float(memory) / 1e6:.1f} MB"
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 4, 8])
    parser.add_argument("--prompts", type=Path)
    parser.add_argument("--max-tokens", type=int, default=96)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--only", default="", help="Run the peer settings that match this pattern.")
    parser.add_argument("--soak", type=int, metavar="REQUESTS")
    options = parser.parse_args()
    if options.soak:
        soak(options.model, options.soak)
        return
    with Pair(Choice(options.model, ctx_size=CONTEXT)) as pair:
        settings = Settings(max_tokens=options.max_tokens)
        cases = read_cases(options.prompts) if options.prompts else own_cases()
        bare = [replace(c.request(pair, settings), heal=b"", stop=(), reference=()) for c in cases]
        print(
            "| Clients | Server | Total tokens/s | Each reply's | First token, "
            "s | Between tokens, ms |"
        )
        for clients in options.clients:
            compare(pair, bare, clients, options.repeats, options.only)


if __name__ == "__main__":
    main()
