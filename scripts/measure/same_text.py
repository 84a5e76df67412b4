"""Count the replies that equal plain decoding's: drafted alone, and among others in the server.

python scripts/measure/same_text.py [--model smollm2] [--prompts FILE] [--clients 8]

Each prompt is answered greedily, and at temperature 0.7 with a seed of its own.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import contenders
from load import CONTEXT, ROUTE, SERVE

from specchat.bench.cases import own_cases, read_cases
from specchat.bench.runs import Mode, run_once
from specchat.decoding.events import Request
from specchat.decoding.tally import Tally
from specchat.loading.pair import Pair
from specchat.runtime.scheduler import Scheduler
from specchat.settings.options import LoadSettings, Settings
from specchat.tasks.running import request_for


def served(port: int, request: Request) -> str:
    body = {"prompt": list(request.prompt), "max_tokens": request.max_tokens, "seed": request.seed}
    events = contenders.stream(port, ROUTE, body | {"temperature": request.sampling.temp})
    return "".join(event["choices"][0]["text"] for event in events)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--prompts", type=Path)
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument("--clients", type=int, default=8)
    options = parser.parse_args()
    cases = read_cases(options.prompts) if options.prompts else own_cases()
    with Pair(LoadSettings(options.model, ctx_size=CONTEXT)) as pair:
        scheduler = Scheduler(pair)
        print(pair.describe(pair.drafting(pair.settings)))
        requests = [
            request_for(
                pair, case.as_task(Settings(temp=temp, seed=seed, max_tokens=options.max_tokens))
            )
            for seed, case in enumerate(cases)
            for temp in (0, 0.7)
        ]
        requests = [replace(request, heal=b"", stop=()) for request in requests]

        def replies(draft: str) -> list[Tally]:
            return [run_once(scheduler, request, Mode(draft)).tally for request in requests]

        plain, drafted = replies("none"), replies("auto")
    whole = sum(len(tally.tokens) == options.max_tokens for tally in plain)
    print(f"{len(plain)} replies, of which {whole} ran to {options.max_tokens} tokens")
    same = sum(one.tokens == other.tokens for one, other in zip(plain, drafted, strict=True))
    print(f"Drafted alone: {same} the same, with {sum(t.accepted for t in drafted)} accepted")

    command = [*SERVE, "-m", options.model, "--slots", options.clients, "--ctx-size", CONTEXT]
    with contenders.serving(command) as server, ThreadPoolExecutor(options.clients) as pool:
        texts = list(pool.map(partial(served, server.port), requests))
    same = sum(tally.text == text for tally, text in zip(plain, texts, strict=True))
    print(f"From the server, {options.clients} at a time: {same} the same")


if __name__ == "__main__":
    main()
