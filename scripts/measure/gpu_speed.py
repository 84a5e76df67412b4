"""Measure the PyTorch backend on a GPU, with no network.

python scripts/measure/gpu_speed.py [--acceptance 0.75]

The models are seeded, with the shapes of Qwen2.5 7B and 0.5B. Their layers do all their work and
add little, so each token picks the next from a table. The draft's table agrees with the target's
on a chosen share of tokens, which gives specchat and transformers the same acceptance.
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import contenders
import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from specchat.backends.placement import Placement
from specchat.backends.pytorch.devices import pick_dtype
from specchat.backends.pytorch.model import prepare
from specchat.decoding.contracts import Context, Feed
from specchat.decoding.engine import Engine
from specchat.decoding.events import Request, Sampling
from specchat.decoding.sampling import Sampler
from specchat.decoding.tally import Tally
from specchat.decoding.tokens import as_tokens
from specchat.drafters.model import ModelDrafter
from specchat.runtime.machine import default_threads
from specchat.text.tokenizer import Tokenizer

# Layers, width, feed-forward width, heads, key-value heads and vocabulary: target, then draft.
REAL = ((28, 3584, 18944, 28, 4, 151936), (24, 896, 4864, 14, 2, 151936))
TINY = ((8, 256, 2048, 4, 2, 2048), (1, 128, 128, 2, 2, 2048))
PROMPT, CONTEXT = list(range(200)), 1024


def seeded(shape: tuple[int, ...], following: torch.Tensor, placement: Placement) -> Any:
    names = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads")
    sizes = dict(zip((*names, "num_key_value_heads", "vocab_size"), shape, strict=True))
    torch.manual_seed(0)
    with torch.device(placement.device), torch.no_grad():
        module = AutoModelForCausalLM.from_config(Qwen2Config(**sizes), dtype=pick_dtype(placement))
        embedding = module.model.embed_tokens.weight.normal_()
        module.lm_head.weight[following.to(embedding.device)] = embedding
        for layer in module.model.layers:
            layer.self_attn.o_proj.weight *= 1e-3
            layer.mlp.down_proj.weight *= 1e-3
    return module.eval()


def bandwidth(device: str) -> float:
    """Bytes a second, by summing a tensor that no cache can hold."""
    data, times = torch.ones(1 << (26 if device == "cpu" else 29), device=device), []
    for _ in range(7):
        started = time.perf_counter()
        data.sum().item()
        times.append(time.perf_counter() - started)
    return data.nbytes / min(times)


def pass_seconds(context: Context, width: int) -> float:
    feed, times = Feed(as_tokens(PROMPT), [0] * (width - 1), sampler=Sampler(Sampling(), 0)), []
    for _ in range(20):
        started = time.perf_counter()
        context.score([feed])
        times.append(time.perf_counter() - started)
    return median(times)


def benchmark(placement: Placement, tiny: bool, acceptance: float, tokens: int) -> None:
    shapes, luck = TINY if tiny else REAL, torch.Generator().manual_seed(0)
    size = shapes[0][-1]
    table = (torch.arange(size) + 1) % size
    wrong = torch.nonzero(torch.rand(size, generator=luck) > acceptance)[:, 0]
    guessed = table.index_put((wrong,), table[wrong].roll(1))
    theirs, ours = (
        [seeded(*pair, placement) for pair in zip(shapes, (table, guessed), strict=True)]
        for _ in range(2)
    )
    tokenizer = Tokenizer(lambda *_: [], [b"x"] * size, {}, frozenset())
    target, draft = (prepare(module, tokenizer, placement, print) for module in ours)
    contexts, speed = [target.open(CONTEXT), draft.open(CONTEXT)], bandwidth(placement.device)

    print(f"{target.setup}. Memory reads at {speed / 1e9:.0f} GB/s.")
    for name, model, context in zip(("target", "draft"), (target, draft), contexts, strict=True):
        limit = (model.weight_bytes - model.module.model.embed_tokens.weight.nbytes) / speed
        for width in (1, 2, 4, 8, 16, 32) if model is target else (1,):
            took = pass_seconds(context, width)
            print(f"{name} pass of {width}: {1e3 * took:.2f} ms, {took / limit:.2f}× the limit")

    drafter = ModelDrafter("draft", contexts[1], draft.weight_bytes / target.weight_bytes, size)
    plain, auto = Engine(contexts[0], tokenizer), Engine(contexts[0], tokenizer, [drafter])
    peers: dict[str, dict[str, Any]] = {"plain": {}}
    for n in (2, 4, 7):
        peers[f"assistant {n}"] = {
            "assistant_model": theirs[1],
            **contenders.assistant_settings(n, 0),
        }
    rates: dict[str, list[float]] = {}
    for turn in range(4):
        request = Request([*PROMPT, 300 * (turn + 1)], max_tokens=tokens)
        found: dict[str, contenders.Timing] = {}
        for name, engine in (("specchat none", plain), ("specchat auto", auto)):
            found |= contenders.race({name: partial(contenders.specchat, engine)}, request)
        for name, options in peers.items():
            found[f"transformers {name}"] = contenders.transformers(theirs[0], options, request)
        for name, timing in found.items() if turn else ():  # The first turn warms up.
            rates.setdefault(name, []).append(timing.rate)
    for name, measured in rates.items():
        print(f"{name}: {median(measured):.1f} tokens/s")
    best = max(median(measured) for name, measured in rates.items() if "assistant" in name)
    print(f"auto / the best assisted generation: {median(rates['specchat auto']) / best:.2f}×")

    tally = Tally(replace(request, prompt=PROMPT))
    for event in auto.generate(tally.request):
        tally.add(event)
    steps = {step: 1e3 * s / (len(tally.rounds) - 1) for step, s in tally.time_by_step().items()}
    print("ms in a round:", ", ".join(f"{step} {ms:.2f}" for step, ms in steps.items()))
    print(f"{tally.tokens_per_pass:.2f} tokens a pass, at an acceptance of {acceptance}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--acceptance", type=float, default=0.75)
    parser.add_argument("--max-tokens", type=int, default=256)
    parser.add_argument("--rehearse", action="store_true", help="Tiny models on the processor.")
    options = parser.parse_args()
    if not (options.rehearse or torch.cuda.is_available()):
        raise SystemExit("PyTorch finds no CUDA GPU. Install a CUDA build, or add --rehearse.")
    placement = Placement(default_threads(), "cpu" if options.rehearse else "cuda:0")
    benchmark(placement, options.rehearse, options.acceptance, options.max_tokens)


if __name__ == "__main__":
    main()
