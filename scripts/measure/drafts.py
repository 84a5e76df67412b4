"""Measure drafts at their worst and at their best. Contenders take turns within each reply.

python scripts/measure/drafts.py useless|loose|close [--model smollm2] [--temp 0]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import contenders
import gguf
import numpy as np

from specchat.models.registry import load_registry
from specchat.models.store import Store
from specchat.models.weights.convert_vocabulary import add_vocabulary
from specchat.models.weights.gguf_file import read_header
from specchat.settings.options import LoadSettings
from specchat.storage.recall import recalled_texts

ESSAY = "Write a very long guide to keeping bees, with headings, lists and a Python example."
# A request with a gap, what filled it in an earlier conversation, and what fills it now.
LOOSE = (
    ("Write an email that asks {} for Friday off.", "my manager Ann", "my manager Tom"),
    ("Write a Python function that finds the {} word in a file.", "longest", "shortest"),
    ("Give me a recipe for {} pancakes.", "banana", "blueberry"),
    ("Write a product description for a {} steel water bottle.", "blue", "red"),
    ("Explain step by step how to install {} on Ubuntu.", "nginx", "redis"),
)
# Here only a name or a number changes, so most of the reply can stay.
CLOSE = (
    ("Write a Dockerfile for a Flask app that listens on port {}.", "5000", "8080"),
    ("Write a bash script that deletes log files older than {} days.", "7", "30"),
    ("Write a Python dataclass named {} with a title, a price and a str method.", "Book", "Album"),
    ("Write an out-of-office reply. I am back on {} March.", "3", "17"),
)


def useless(model: str, temp: float) -> None:
    """Speed against no draft in a 256-token reply, with lookup off."""
    choice = LoadSettings(model, "none", lookup=False, ctx_size=512)
    source = Store().obtain(load_registry().models["smollm2-135m"], "pytorch")
    with tempfile.TemporaryDirectory() as scratch, contenders.loaded(choice) as llm:
        pair = contenders.pair_of(llm)
        drafts = {
            "none": "none",
            "random model": f"{_random_model(source, Path(scratch))}:q4_0",
            "random head": str(_random_head(source, pair.weights.path, Path(scratch, "head.gguf"))),
            "itself": model,
            "shallow": "shallow",
        }
        field = {name: contenders.beside(llm, draft) for name, draft in drafts.items()}
        request = contenders.request_of(
            llm, llm.generate(ESSAY, temp=temp, seed=0, max_tokens=256).task
        )
        timings = contenders.race(field, request)
    print(", ".join(f"{name} {t.rate / timings['none'].rate:.3f}×" for name, t in timings.items()))


def recall(variations: Sequence[tuple[str, str, str]], model: str, temp: float) -> None:
    """Speed with the earlier replies remembered, over that without, for up to 128 tokens."""
    with (
        tempfile.TemporaryDirectory() as home,
        contenders.loaded(LoadSettings(model, ctx_size=512)) as llm,
    ):
        pair = contenders.pair_of(llm)
        os.environ["SPECCHAT_HOME"] = home
        chat = [sys.executable, "-m", "specchat", "chat", "-m", str(pair.weights.path)]
        for request, then, _ in variations:
            options = ["--temp", str(temp), "--max-tokens", "160", "--seed", "1"]
            asked = request.format(then).encode()
            subprocess.run([*chat, *options], input=asked, check=True, capture_output=True)
        empty, recalling = (contenders.beside(llm, "auto") for _ in range(2))
        llm.recalled, ratios = recalled_texts(), []
        for request, _, now in variations:
            stream = llm.generate(request.format(now), temp=temp, seed=2, max_tokens=128)
            own = contenders.request_of(llm, stream.task)
            work = {"empty": empty(replace(own, recalled=b"")), "recalling": recalling(own)}
            timings = contenders.take_turns(work)
            ratios.append(timings["recalling"].rate / timings["empty"].rate)
            print(f"{ratios[-1]:.2f}×  {request.format(now)}", flush=True)
    print(f"{geometric_mean(ratios):.2f}× on average")


def _random_model(source: Path, folder: Path) -> Path:
    from transformers import AutoConfig, AutoModelForCausalLM

    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(source)).save_pretrained(folder)
    for path in source.glob("tokenizer*"):
        shutil.copy(path, folder)
    return folder


def _random_head(tokenizer: Path, target: Path, path: Path) -> Path:
    """An EAGLE-3 head in Q4_0, with a layer of the target's size."""
    header, writer = read_header(target), gguf.GGUFWriter(path, "eagle3")
    n, wide = header.of_model("embedding_length"), header.of_model("feed_forward_length")
    add_vocabulary(writer, tokenizer, {"vocab_size": header.vocabulary})
    for key in (
        "context_length",
        "embedding_length",
        "feed_forward_length",
        "attention.head_count",
    ):
        writer.add_uint32(f"eagle3.{key}", header.of_model(key))
    writer.add_block_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_uint32("eagle3.target_hidden_size", n)
    writer.add_array(
        "eagle3.target_layers", [header.of_model("block_count") * k // 4 for k in (1, 2, 3)]
    )
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.attn_norm_2", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(n, np.float32))
    shapes = {f"blk.0.attn_{part}": (n, 2 * n) for part in "qkv"} | {"blk.0.attn_output": (n, n)}
    shapes |= {"blk.0.ffn_gate": (wide, n), "blk.0.ffn_up": (wide, n), "blk.0.ffn_down": (n, wide)}
    luck, kind = np.random.default_rng(0), gguf.GGMLQuantizationType.Q4_0
    for name, shape in (shapes | {"fc": (n, 3 * n)}).items():
        values = luck.standard_normal(shape, np.float32) / np.float32(shape[1] ** 0.5)
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", choices=["useless", "loose", "close"])
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--temp", type=float, default=0)
    options = parser.parse_args()
    if options.measure == "useless":
        useless(options.model, options.temp)
    else:
        recall(LOOSE if options.measure == "loose" else CLOSE, options.model, options.temp)


if __name__ == "__main__":
    main()
