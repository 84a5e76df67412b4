"""Measure how far each GGUF type strays from the original model, and what a pass costs on it.

python scripts/divergence.py TEXT [TEXT ...] [--model smollm2] [--types q4_0 q8_0 f16]
"""

import argparse
import statistics
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from specchat.decoding.contracts import Feed
from specchat.decoding.tokens import Logits, Tokens, as_tokens
from specchat.models.choice import Choice
from specchat.models.pair import Pair

TOKENS = 384
WIDTHS = (1, 2, 3, 4, 8, 16, 32)


def log_probabilities(pair: Pair, texts: list[Tokens]) -> Logits:
    rows = [
        pair.context.score([Feed(text[: end + 32], rows=32)])[0].copy()
        for text in texts
        for end in range(0, len(text) - 31, 32)
    ]
    logits = np.concatenate(rows)
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="+", type=Path)
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--types", nargs="+", default=["q4_0", "iq4_nl", "q4_k_m", "q8_0", "f16"])
    options = parser.parse_args()

    with Pair(Choice(options.model, "none", backend="pytorch", dtype="float32")) as original:
        texts = [
            as_tokens(original.tokenizer.encode(p.read_text())[:TOKENS]) for p in options.texts
        ]
        truth = log_probabilities(original, texts)
    pairs = {t: Pair(Choice(f"{options.model}:{t}", "none", ctx_size=512)) for t in options.types}
    found = {kind: log_probabilities(pair, texts) for kind, pair in pairs.items()}
    times: dict[tuple[str, int], list[float]] = defaultdict(list)
    for _ in range(5):
        for kind, pair in pairs.items():
            pair.context.score([Feed(texts[-1][:256])])  # The first pass on a model is slow.
            for width in WIDTHS:
                started = time.perf_counter()
                pair.context.score([Feed(texts[-1][: 256 + width], rows=width)])
                times[kind, width].append(time.perf_counter() - started)

    print(f"{len(truth)} positions. Passes follow 256 tokens; median of 5, interleaved.")
    print("type, GB, mean KL, same top token, T(1) in ms, then T(n)/T(1) for n in", WIDTHS[1:])
    for kind, pair in pairs.items():
        divergence = (np.exp(truth) * (truth - found[kind])).sum(axis=1).mean()
        same = (truth.argmax(axis=1) == found[kind].argmax(axis=1)).mean()
        plain, *wider = (statistics.median(times[kind, width]) for width in WIDTHS)
        ratios = " ".join(f"{seconds / plain:.2f}" for seconds in wider)
        size = pair.target.weight_bytes / 1e9
        print(f"{kind:7} {size:.2f} {divergence:.4f} {same:.1%} {1e3 * plain:.0f} {ratios}")


if __name__ == "__main__":
    main()
