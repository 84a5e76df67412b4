"""Measure drafting on a mixture of experts, where a wide pass reads more weights than a narrow one.

python scripts/measure/mixture.py FILE [--layers 16]

FILE is written if it does not exist: layers of Qwen3-30B-A3B's shape, with 128 experts of which 8
are active, in Q4_0, with random weights and SmolLM2's vocabulary. Its tokens choose their experts
at random, so they share fewer than a trained model's. It cannot follow an instruction, so the
original of an edit is its own plain reply, with a few tokens changed.
"""

import argparse
import random
import time
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median

import contenders
import gguf
import numpy as np

from specchat.api.llm import LLM
from specchat.decoding.contracts import Feed
from specchat.decoding.tokens import as_tokens
from specchat.models.registry import load_registry
from specchat.models.store import Store
from specchat.models.weights.convert_vocabulary import add_vocabulary
from specchat.settings.options import LoadSettings

WIDTH, HEAD, HEADS, KEY_HEADS, EXPERTS, ACTIVE, HIDDEN = 2048, 128, 32, 4, 128, 8, 768
VOCABULARY = 49152
Q4_0 = gguf.GGMLQuantizationType.Q4_0


def write(path: Path, layers: int) -> None:
    writer, luck = gguf.GGUFWriter(path, "qwen3moe"), np.random.default_rng(0)
    tokenizer = Store().obtain(load_registry().models["smollm2-135m"], "pytorch")
    add_vocabulary(writer, tokenizer, {"vocab_size": VOCABULARY})
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_layer_norm_rms_eps(1e-6)
    sizes = {"block_count": layers, "context_length": 8192, "embedding_length": WIDTH}
    sizes |= {"attention.head_count": HEADS, "attention.head_count_kv": KEY_HEADS}
    sizes |= {"attention.key_length": HEAD, "attention.value_length": HEAD}
    sizes |= {"expert_count": EXPERTS, "expert_used_count": ACTIVE}
    sizes |= {"expert_feed_forward_length": HIDDEN, "feed_forward_length": ACTIVE * HIDDEN}
    for key, size in sizes.items():
        writer.add_uint32(f"qwen3moe.{key}", size)

    def matrix(name: str, *shape: int, deviation: float = 0) -> None:
        blocks = luck.integers(0, 256, (*shape[:-1], shape[-1] // 32, 18), np.uint8)
        scale = (deviation or 0.3 / shape[-1] ** 0.5) / 4.6  # Four random bits deviate by 4.6.
        scales = luck.choice(np.array([-scale, scale], np.float16), (*blocks.shape[:-1], 1))
        blocks[..., :2] = scales.view(np.uint8)
        writer.add_tensor(f"{name}.weight", blocks.reshape(*shape[:-1], -1), raw_dtype=Q4_0)

    matrix("token_embd", VOCABULARY, WIDTH, deviation=1)
    matrix("output", VOCABULARY, WIDTH, deviation=3 / WIDTH**0.5)
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    for at in (f"blk.{layer}" for layer in range(layers)):
        for name, size in {"attn": WIDTH, "ffn": WIDTH, "attn_q": HEAD, "attn_k": HEAD}.items():
            writer.add_tensor(f"{at}.{name}_norm.weight", np.ones(size, np.float32))
        for name, heads in {"q": HEADS, "k": KEY_HEADS, "v": KEY_HEADS}.items():
            matrix(f"{at}.attn_{name}", heads * HEAD, WIDTH)
        matrix(f"{at}.attn_output", WIDTH, HEADS * HEAD)
        router = luck.standard_normal((EXPERTS, WIDTH), np.float32) / np.float32(WIDTH**0.5)
        writer.add_tensor(f"{at}.ffn_gate_inp.weight", router)
        matrix(f"{at}.ffn_gate_exps", EXPERTS, HIDDEN, WIDTH)
        matrix(f"{at}.ffn_up_exps", EXPERTS, HIDDEN, WIDTH)
        matrix(f"{at}.ffn_down_exps", EXPERTS, WIDTH, HIDDEN)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def pass_costs(llm: LLM) -> str:
    seconds: dict[int, list[float]] = {width: [] for width in (1, 2, 4, 8, 16, 32)}
    luck = random.Random(0)
    for width in [*seconds] * 7:
        tokens, started = luck.choices(range(VOCABULARY), k=width), time.perf_counter()
        contenders.pair_of(llm).context.score([Feed(as_tokens(tokens[:1]), tokens[1:])])
        seconds[width].append(time.perf_counter() - started)
    return ", ".join(f"{width}: {1000 * median(each):.0f} ms" for width, each in seconds.items())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", type=Path)
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--replies", type=int, default=5)
    options = parser.parse_args()
    if not options.file.exists():
        write(options.file, options.layers)
    choice = LoadSettings(str(options.file), "none", lookup=False, ctx_size=1024)
    with contenders.loaded(choice) as llm:
        print(
            contenders.pair_of(llm).target.setup,
            "\nA pass, by its tokens:",
            pass_costs(llm),
            flush=True,
        )
        written: dict[str, list[int]] = {name: [] for name in ("plain", "useless", "edit")}
        plain = contenders.beside(llm, "none", written["plain"])
        useless = contenders.beside(llm, "smollm2-135m:q4_0", written["useless"])
        edit = contenders.beside(llm, "lookup", written["edit"])
        ratios: dict[str, list[float]] = {"useless": [], "edit": []}
        for seed in range(options.replies):
            stream = llm.generate(f"Story {seed}:", raw=True, temp=0.7, seed=seed, max_tokens=256)
            request = contenders.request_of(llm, stream.task)
            original: list[int] = []
            for _ in contenders.from_llm(llm, request, original):
                pass
            for at in random.Random(seed).sample(range(len(original)), len(original) // 40):
                original[at] = (original[at] + 1) % VOCABULARY
            editing = edit(replace(request, reference=original))
            work = {"plain": plain(request), "useless": useless(request), "edit": editing}
            timings = contenders.take_turns(work)
            for name, found in ratios.items():
                found.append(timings[name].rate / timings["plain"].rate)
    for name, found in ratios.items():
        same = "the same" if written[name] == written["plain"] else "another"
        each = " ".join(f"{ratio:.3f}" for ratio in found)
        print(f"{name}: {geometric_mean(found):.3f}× ({each}), with {same} text")


if __name__ == "__main__":
    main()
