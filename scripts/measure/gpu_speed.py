"""Measure the PyTorch backend on a GPU beside transformers, on the models of `seeded.py`."""

import argparse
import time
from functools import partial
from typing import Any

import contenders
import seeded
import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from specchat.backends.placement import Placement
from specchat.backends.pytorch.devices import pick_dtype
from specchat.backends.pytorch.model import prepare
from specchat.decoding.engine import Engine
from specchat.drafters.model import ModelDrafter
from specchat.machine import default_threads
from specchat.text.tokenizer import Tokenizer


def module_for(shape: seeded.Shape, table: seeded.Table, placement: Placement) -> Any:
    torch.manual_seed(0)
    config, size, scale = Qwen2Config(**shape._asdict()), len(table), shape.hidden_size**0.5
    with torch.device(placement.device), torch.no_grad():
        module = AutoModelForCausalLM.from_config(config, dtype=pick_dtype(placement))
        module.model.embed_tokens.weight.normal_()[:size] = scale * torch.eye(size, shape[1])
        module.lm_head.weight[:size, :size] = torch.tensor(table / scale)
        for layer in module.model.layers:
            layer.self_attn.o_proj.weight *= 1e-4
            layer.mlp.down_proj.weight *= 1e-4
    return module.eval()


def bandwidth(device: str) -> float:
    """Bytes a second, by summing a tensor that no cache can hold."""
    data, times = torch.ones(1 << (26 if device == "cpu" else 29), device=device), []
    for _ in range(7):
        started = time.perf_counter()
        data.sum().item()
        times.append(time.perf_counter() - started)
    return data.nbytes / min(times)


def benchmark(placement: Placement, given: argparse.Namespace) -> None:
    shapes = seeded.TINY if given.rehearse else seeded.REAL
    size, vocabulary = shapes[1].hidden_size, shapes[1].vocab_size
    both = [*zip(shapes, seeded.tables(size, given.acceptance), strict=True)]
    theirs, ours = ([module_for(*each, placement) for each in both] for _ in range(2))
    pieces = [b"x" if n % seeded.LINE else b"\n" for n in range(vocabulary)]
    tokenizer = Tokenizer(lambda *_: [], pieces, {}, frozenset())
    target, draft = (prepare(module, tokenizer, placement, print) for module in ours)
    contexts = [target.open(seeded.CONTEXT), draft.open(seeded.CONTEXT)]
    speed = bandwidth(placement.device)
    print(f"{target.setup}. Memory reads at {speed / 1e9:.0f} GB/s.")

    weight = draft.weight_bytes / target.weight_bytes
    drafter = ModelDrafter("draft", contexts[1], weight, vocabulary)
    plain, auto = Engine(contexts[0], tokenizer), Engine(contexts[0], tokenizer, [drafter])
    peers: dict[str, dict[str, Any]] = {"plain": {}}
    for length, confidence in ((3, 0), (7, 0.4)):
        settings = contenders.assistant_settings(length, confidence)
        peers[f"assistant {length}, p {confidence}"] = {"assistant_model": theirs[1], **settings}
    turns: list[dict[str, contenders.Timing]] = [{} for _ in range(seeded.TURNS)]
    for turn, found in enumerate(turns):
        request = seeded.request(turn, size, given)
        for name, engine in (("specchat none", plain), ("specchat auto", auto)):
            found |= contenders.race({name: partial(contenders.specchat, engine)}, request)
        for name, options in peers.items():
            found[f"transformers {name}"] = contenders.transformers(theirs[0], options, request)
    rates = seeded.report_rates(turns)
    best = max(rate for name, rate in rates.items() if "assistant" in name)
    print(f"auto / the best assisted generation: {rates['specchat auto'] / best:.2f}×")
    seeded.report_round(auto, request)

    for name, model, context in zip(("target", "draft"), (target, draft), contexts, strict=True):
        limit = (model.weight_bytes - model.module.model.embed_tokens.weight.nbytes) / speed
        for width in (1, 2, 4, 8, 16, 32) if model is target else (1,):
            took = seeded.pass_seconds(context, [width], given.temp)
            print(f"{name} pass of {width}: {1e3 * took:.2f} ms, {took / limit:.2f}× the limit")


if __name__ == "__main__":
    asked = seeded.options(__doc__)
    if not (asked.rehearse or torch.cuda.is_available()):
        raise SystemExit("PyTorch finds no CUDA GPU. Install a CUDA build, or add --rehearse.")
    benchmark(Placement(default_threads(), "cpu" if asked.rehearse else "cuda:0"), asked)
