"""Compare our conversion of a model with that of llama.cpp's own converter.

python scripts/measure/conversion.py CONVERTER TEXT [TEXT ...] [--model smollm3-3b] [--type q4_k_m]

CONVERTER is `convert_hf_to_gguf.py`, which llama-cpp-python's sdist has. Both files are quantised
by the same routine. Each TEXT is tokenised whole, and its start is scored. A difference exits 1.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from divergence import TOKENS, log_probabilities
from tokenizers import Tokenizer

from specchat.backends.llamacpp.library import quantise
from specchat.decoding.tokens import Logits, as_tokens
from specchat.loading.pair import Pair
from specchat.models.names import resolve
from specchat.models.registry import load_registry
from specchat.models.store import Store
from specchat.settings.options import LoadSettings


def their_file(converter: Path, folder: Path, kind: str, scratch: Path) -> Path:
    whole, result = scratch / "f16.gguf", scratch / f"{kind}.gguf"
    command = [sys.executable, converter, folder, "--outtype", "f16", "--outfile", whole]
    subprocess.run([*map(str, command)], check=True, stdout=sys.stderr)
    if kind != "f16":
        quantise(whole, result, kind)
    return result


def unequal_tensors(ours: Path, theirs: Path) -> tuple[list[str], int]:
    """Their names, and how many tensors there are in all."""
    one, other = ({t.name: t.data for t in gguf.GGUFReader(p).tensors} for p in (ours, theirs))
    names = sorted({*one, *other})
    return [n for n in names if not np.array_equal(one.get(n, ()), other.get(n, ()))], len(names)


def reading(path: Path, texts: list[str]) -> tuple[list[list[int]], Logits]:
    with Pair(LoadSettings(str(path), "none", ctx_size=512)) as pair:
        tokens = [pair.tokenizer.encode(text) for text in texts]
        return tokens, log_probabilities(pair.context, [as_tokens(t[:TOKENS]) for t in tokens])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("converter", type=Path)
    parser.add_argument("texts", nargs="+", type=Path)
    parser.add_argument("--model", default="smollm3-3b")
    parser.add_argument("--type", default="q4_k_m")
    options = parser.parse_args()
    source, store = resolve(f"{options.model}:{options.type}", load_registry()), Store()
    ours, folder = store.obtain(source, "llamacpp"), store.obtain(source, "pytorch")
    texts = [path.read_text("utf-8") for path in options.texts]
    with tempfile.TemporaryDirectory() as scratch:
        theirs = their_file(options.converter, folder, options.type, Path(scratch))
        unequal, tensors = unequal_tensors(ours, theirs)
        (tokens, scores), (their_tokens, their_scores) = (reading(p, texts) for p in (ours, theirs))

    print(f"{len(unequal)} of {tensors} tensors differ", *unequal[:5])
    original = Tokenizer.from_file(str(folder / "tokenizer.json"))
    for path, text, own, other in zip(options.texts, texts, tokens, their_tokens, strict=True):
        print(
            f"{path.name}: {len(own)} tokens; equal to theirs: {own == other}, "
            f"and to tokenizer.json's: {own == original.encode(text).ids}"
        )
    apart = np.abs(scores - their_scores).max() if scores.shape == their_scores.shape else np.inf
    print(f"Log probabilities at {len(scores)} positions differ by at most {apart:g}")
    raise SystemExit(bool(unequal or apart) or tokens != their_tokens)


if __name__ == "__main__":
    main()
