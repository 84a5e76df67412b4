"""Time whole commands beside other work: a busy process, and a second reply.

python scripts/measure/shared_cores.py [--model smollm2] [--turns 5] [--max-tokens 64]

Each turn runs every case once, in a new process, with one prompt and seed. A first turn is not
counted. "Half" is a busy process that runs for every other two seconds.
"""

import argparse
import contextlib
import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

PROMPT = "Explain how a canal lock lifts a boat."
BUSY = "while True: pass"
HALF = "import time\nwhile True: time.sleep(0 if time.time() % 4 < 2 else 0.05)"
ONE_THREAD = ("--threads", "1")
# What runs beside the replies, how many there are at once, and their options.
CASES: dict[str, tuple[str, int, Sequence[str]]] = {
    "idle": ("", 1, ()),
    "busy": (BUSY, 1, ()),
    "busy, --threads 1": (BUSY, 1, ONE_THREAD),
    "half": (HALF, 1, ()),
    "two at once": ("", 2, ()),
}
COMPARED = (("busy", "busy, --threads 1"), ("half", "busy, --threads 1"), ("two at once", "idle"))


@contextlib.contextmanager
def running(code: str) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            yield
        finally:
            process.kill()


def replies(count: int, options: Sequence[str]) -> list[tuple[float, str]]:
    """The rate and the text of each."""
    command = [sys.executable, "-m", "specchat", "generate", "--json", "--seed", "1", *options]
    command += ["--no-recall", "--no-prompt-cache", PROMPT]
    started = [
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        for _ in range(count)
    ]
    records = [json.loads(process.communicate()[0]) for process in started]
    return [(record["tokens_per_s"], record["text"]) for record in records]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--max-tokens", default="64")
    options = parser.parse_args()
    shared = ("--model", options.model, "--max-tokens", options.max_tokens)
    rates, texts = defaultdict(list), set()
    for _ in range(1 + options.turns):
        for name, (beside, count, own) in CASES.items():
            with running(beside):
                found = replies(count, [*shared, *own])
            rates[name].append(min(rate for rate, _ in found))
            texts |= {text for _, text in found}
            print(name, rates[name][-1], file=sys.stderr)
    for name, each in rates.items():
        print(f"{name}: {median(each[1:]):.1f} tokens/s")
    for name, other in COMPARED:
        ratios = [a / b for a, b in zip(rates[name][1:], rates[other][1:], strict=True)]
        print(f"{name} ÷ {other}: {median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})")
    print(f"Different texts: {len(texts)}")


if __name__ == "__main__":
    main()
