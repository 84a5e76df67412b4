"""Measure how far each GGUF type strays from the original, on our kernels and on llama.cpp's.

python scripts/measure/divergence.py TEXT [TEXT ...] [--model smollm2] [--types q4_0 q8_0 f16]
"""

import argparse
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from specchat.decoding.contracts import Context, Feed
from specchat.decoding.tokens import Logits, Tokens, as_tokens
from specchat.loading.pair import Pair
from specchat.reporting import Quiet
from specchat.settings.options import LoadSettings

TOKENS = 384


def log_probabilities(context: Context, texts: list[Tokens], last: int = TOKENS) -> Logits:
    """At the `last` positions of each text."""
    rows = [
        context.score([Feed(text[: end + 32], rows=32)])[0].copy()
        for text in texts
        for end in range(max(len(text) - last, 0), len(text) - 31, 32)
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

    with Pair(LoadSettings(options.model, "none", backend="pytorch", dtype="float32")) as original:
        texts = [
            as_tokens(original.tokenizer.encode(p.read_text())[:TOKENS]) for p in options.texts
        ]
        truth = log_probabilities(original.context, texts)

    def distance(context: Context) -> str:
        found = log_probabilities(context, texts)
        divergence = (np.exp(truth) * (truth - found)).sum(axis=1).mean()
        return f"{divergence:.5f} | {(truth.argmax(axis=1) == found.argmax(axis=1)).mean():.1%}"

    print(f"{len(truth)} positions.")
    print("| Type | GB | Mean KL | Same top token | Mean KL, llama.cpp's | Same top token |")
    for kind in options.types:
        with Pair(LoadSettings(f"{options.model}:{kind}", "none", ctx_size=512)) as pair:
            placement = replace(pair.weights.placement, own_kernels=False)
            other = replace(pair.weights, placement=placement).load(Quiet())
            with closing(other), closing(other.open(512)) as theirs:
                cells = f"{distance(pair.context)} | {distance(theirs)}"
            print(f"| {kind} | {pair.target.weight_bytes / 1e9:.2f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
