"""Measure what the resident process saves and costs. Cold and warm commands take turns.

python scripts/measure/resident.py [--model smollm2] [--commands 200]
"""

import argparse
import inspect
import json
import subprocess
import sys
import time
from statistics import median

import psutil

SPECCHAT = [sys.executable, "-m", "specchat"]
COLD, WARM = ("--keep-alive", "0", "--no-prompt-cache"), ("--keep-alive", "5m")
QUESTIONS = [f"What is the capital of {land}?" for land in ("Peru", "Mali", "Laos", "Fiji", "Chad")]
FILE = inspect.getsource(argparse)[:8000]  # About 2,000 tokens.


def run(*arguments: str, piped: str = "") -> tuple[float, bytes]:
    """Seconds from launch to the first byte, and all of the output."""
    started, pipe = time.perf_counter(), subprocess.PIPE
    with subprocess.Popen([*SPECCHAT, *arguments], stdin=pipe, stdout=pipe, stderr=pipe) as process:
        assert process.stdin and process.stdout
        process.stdin.write(piped.encode())
        process.stdin.close()
        first, seconds = process.stdout.read(1), time.perf_counter() - started
        return seconds, first + process.stdout.read()


def compare(label: str, pairs: list[list[float]]) -> None:
    cold, warm = (median(side) for side in zip(*pairs, strict=True))
    ratio = median(pair[1] / pair[0] for pair in pairs)
    print(f"{label}: cold {cold:.2f}, resident {warm:.2f} ({ratio:.3f}×)", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--commands", type=int, default=200)
    options = parser.parse_args()
    short = ("-m", options.model, "--max-tokens", "4")
    run(*short, *WARM, "Hello.")
    compare(
        "Seconds to the first byte",
        [[run(*short, *way, question)[0] for way in (COLD, WARM)] for question in QUESTIONS * 2],
    )
    run(*short, *WARM, "What does it do?", piped=FILE)
    compare(
        "The same for a second question about a file",
        [
            [run(*short, *way, question, piped=FILE)[0] for way in (COLD, WARM)]
            for question in ("Find a bug.", "Who would use this?")
        ],
    )
    essay = ("-m", options.model, "--max-tokens", "80", "--json", "How are bees kept?", "--seed")
    compare(
        "Tokens/s",
        [
            [json.loads(run(*essay, str(seed), *way)[1])["tokens_per_s"] for way in (COLD, WARM)]
            for seed in range(12)
        ],
    )
    process, sizes = psutil.Process(json.loads(run("ps", "--json")[1])["pid"]), []
    for number in range(options.commands):
        run(*short, *WARM, f"What is {number} squared?")
        sizes.append(process.memory_info().rss // 10**6)
    print("MB over the commands:", *sizes[:: max(len(sizes) // 5, 1)], sizes[-1])
    time.sleep(2)
    print(f"While idle, it takes {process.cpu_percent(5)}% of a core.")
    run(*short, "--keep-alive", "1s", "Goodbye.")
    process.wait(30)


if __name__ == "__main__":
    main()
