"""Put `specchat serve` and llama-server under the same load, or soak specchat's server.

python scripts/measure/load.py [--model smollm2] [--clients 1 4 8] [--prompts FILE]
python scripts/measure/load.py --soak 1000 --model smollm2-135m

Each client sends its next request when the last has ended. The servers get the same requests and
take turns of a few seconds, each with a clock that runs only in its own turns. Total tokens/s
counts all the time from the first request to the last token.
"""

import argparse
import contextlib
import random
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from queue import SimpleQueue
from statistics import geometric_mean

import contenders
import numpy as np
from contenders import Server, Timing
from peers import SERVER_SETTINGS, server_command

from specchat.bench.cases import own_cases, read_cases
from specchat.decoding.events import Request
from specchat.loading.catalogue import describe
from specchat.loading.pair import Pair
from specchat.models.registry import load_registry
from specchat.runtime.scheduler import Scheduler
from specchat.settings.options import LoadSettings, Settings

SERVE = [sys.executable, "-m", "specchat", "serve"]
ROUTE, CONTEXT = "/v1/completions", 1024
ALONE = "specchat auto, no server"
_TURN = 2  # Seconds. A pause looks like a slow pass to specchat's pacer, so they are kept rare.
PEERS = {
    "plain": "none -fa off",
    "plain, flash attention": "none -fa on",
    "speculative": SERVER_SETTINGS["model 3 + ngram-simple 4, 15"] + " -fa off",
}


class Load:
    """One contender's way through the requests, and whose each of its tokens was."""

    def __init__(self, pair: Pair, requests: Sequence[Request], clients: int) -> None:
        self._pair, self._requests, self._clients = pair, requests, clients
        self._owners: list[int] = []

    def alone(self) -> Iterator[int]:
        for number, request in enumerate(self._requests):
            for count in contenders.specchat(
                Scheduler(self._pair).engine(self._pair.drafting(self._pair.settings)), request
            ):
                self._owners += [number] * count
                yield count

    def served(self, server: Server) -> Iterator[int]:
        """An event may hold several tokens, so its text is counted."""
        events: SimpleQueue[tuple[int, str] | None] = SimpleQueue()

        def client(number: int) -> None:
            try:
                for text in ask(server, self._requests[number]):
                    events.put((number, text))
            finally:
                events.put(None)

        with ThreadPoolExecutor(self._clients) as pool:
            calls = [pool.submit(client, number) for number in range(len(self._requests))]
            for _ in calls:
                for number, text in iter(events.get, None):
                    count = len(self._pair.tokenizer.encode_inner(text))
                    self._owners += [number] * count
                    yield from server.paused(count)
        for call in calls:
            call.result()

    def replies(self, whole: Timing) -> list[Timing]:
        """Each from its own start, which is the end of an earlier one."""
        arrivals = defaultdict(list)
        for number, arrival in zip(self._owners, whole.arrivals, strict=True):
            arrivals[number].append(arrival)
        starts = [0.0] * self._clients + sorted(own[-1] for own in arrivals.values())
        return [Timing([at - starts[n] for at in own]) for n, own in arrivals.items()]


def ask(server: Server, request: Request) -> Iterator[str]:
    """Both servers get the same call."""
    body = {"prompt": list(request.prompt), "max_tokens": request.max_tokens, "temperature": 0}
    return (event["choices"][0]["text"] for event in contenders.stream(server.port, ROUTE, body))


def compare(pair: Pair, requests: Sequence[Request], clients: int, only: str) -> None:
    files = describe(pair.name, load_registry())
    own = [*SERVE, "-m", pair.name, "--slots", clients, "--ctx-size", CONTEXT, "--draft"]
    commands = {f"specchat {draft}": [*own, draft] for draft in ("auto", "none")}
    for name, setting in PEERS.items():
        if not re.search(only, name):
            continue
        paths = str(files.target_path), str(files.draft_path)
        commands[f"llama-server {name}"] = server_command(*paths, setting, CONTEXT, clients)

    loads: dict[str, Load] = defaultdict(lambda: Load(pair, requests, clients))
    with contextlib.ExitStack() as stack:
        work = {}
        for name, command in commands.items():
            server = stack.enter_context(contenders.serving(command))
            list(ask(server, Request(pair.tokenizer.encode("One, two, three,"), max_tokens=8)))
            work[name] = loads[name].served(server)
        if clients == 1:
            work[ALONE] = loads[ALONE].alone()
        timings = contenders.take_turns(work, _TURN)

    for name, whole in timings.items():
        found = loads[name].replies(whole)
        total = len(whole.arrivals) / whole.arrivals[-1]
        each = geometric_mean(t.rate for t in found if t.arrivals[-1] > t.arrivals[0])
        first = np.percentile([timing.arrivals[0] for timing in found], [50, 95])
        gaps = np.percentile(
            [1e3 * (b - a) for t in found for a, b in pairwise(t.arrivals)], [50, 95]
        )
        waits = f"{first[0]:.1f}, {first[1]:.1f} | {gaps[0]:.0f}, {gaps[1]:.0f}"
        print(f"| {clients} | {name} | {total:.1f} | {each:.1f} | {waits} |", flush=True)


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
    with contenders.loaded(LoadSettings(options.model, ctx_size=CONTEXT)) as llm:
        pair = contenders.pair_of(llm)
        settings = Settings(max_tokens=options.max_tokens)
        cases = read_cases(options.prompts) if options.prompts else own_cases()
        bare = [
            replace(
                contenders.request_of(llm, c.as_task(settings)), heal=b"", stop=(), reference=()
            )
            for c in cases
        ]
        print(
            "| Clients | Server | Total tokens/s | Each reply's | First token, "
            "s | Between tokens, ms |"
        )
        shuffled = (random.Random(n).sample(bare, len(bare)) for n in range(options.repeats))
        requests = [request for order in shuffled for request in order]
        for clients in options.clients:
            compare(pair, requests, clients, options.only)


if __name__ == "__main__":
    main()
