"""Run specchat beside its peers: same weights, prompt tokens, threads and reply length.

python scripts/measure/peers.py [--model smollm2:f16] [--backend pytorch] [--prompts FILE]

On llama.cpp the peers are llama-server, which must be on the PATH, llama-cpp-python, and
ik_llama.cpp if `--ik-server` gives the path of its llama-server.
On PyTorch the peer is transformers' generate. All settings take turns within each reply,
but transformers' only between replies. `--only nothing` compares specchat with itself, and
`--beside DRAFT` adds another draft, such as the untuned one.
"""

import argparse
import contextlib
import random
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, TypeAlias

import contenders
from contenders import Contender, Timing

from specchat.bench.cases import own_cases, read_cases
from specchat.decoding.events import Request
from specchat.loading.catalogue import describe
from specchat.loading.pair import Pair
from specchat.machine import default_threads, processor_name
from specchat.models.registry import load_registry
from specchat.settings.options import LoadSettings
from specchat.tasks.task import Task, TextTask

Field: TypeAlias = Iterator[tuple[str, Contender]]
_SHORTEST = 12  # Tokens. A shorter reply cannot be timed.
_LONG = 32  # Tokens. A reply this long should never be slower for its draft.
NONE, AUTO = "specchat none", "specchat auto"


def _model(length: int, confidence: float) -> str:
    return f"--spec-draft-n-max {length} --spec-draft-p-min {confidence}"


def _ngram(kind: str, match: int, length: int) -> str:
    return f"--spec-{kind}-size-n {match} --spec-{kind}-size-m {length}"


_MOD = "--spec-ngram-mod-n-match 8 --spec-ngram-mod-n-min 3 --spec-ngram-mod-n-max 31"
SERVER_SETTINGS = {
    "plain": "none",
    "model 3": f"draft-simple {_model(3, 0)}",
    "model 7, p 0.4": f"draft-simple {_model(7, 0.4)}",
    "model 16, p 0.75": f"draft-simple {_model(16, 0.75)}",
    "ngram-simple 3, 7": f"ngram-simple {_ngram('ngram-simple', 3, 7)}",
    "ngram-map-k 4, 15": f"ngram-map-k {_ngram('ngram-map-k', 4, 15)}",
    "ngram-mod 8, 31": f"ngram-mod {_MOD}",
    "model 3 + ngram-simple 4, 15": (
        f"ngram-simple,draft-simple {_model(3, 0)} {_ngram('ngram-simple', 4, 15)}"
    ),
    "model 7, p 0.4 + ngram-mod 8, 31": f"ngram-mod,draft-simple {_model(7, 0.4)} {_MOD}",
}

_IK_MOD = "ngram-mod:n_max=31,n_min=3,ngram_size_n=8"
_IK_SIMPLE = "ngram-simple:n_max=15,ngram_size_n=4,ngram_size_m=15"
IK_SETTINGS = {
    "plain": [],
    "model 3": ["draft:n_max=3,p_min=0.0"],
    "model 7, p 0.6": ["draft:n_max=7,p_min=0.6"],
    "ngram-simple 4, 15": [_IK_SIMPLE],
    "ngram-mod 8, 31": [_IK_MOD],
    "suffix 16": ["suffix:n_max=16,n_min=2,suffix_min_match_len=3"],
    "model 3 + ngram-simple 4, 15": [_IK_SIMPLE, "draft:n_max=3,p_min=0.0"],
    "model 3, p 0.6 + ngram-mod 8, 31": [_IK_MOD, "draft:n_max=3,p_min=0.6"],
}


def ik_command(
    server: Path, target: str, draft: str, stages: list[str], context: int
) -> list[object]:
    command: list[object] = [server, "-m", target, "-t", default_threads(), "-c", context, "-rtr"]
    command += [
        "--log-disable",
        "--cache-ram",
        0,
        *(word for stage in stages for word in ("--spec-type", stage)),
    ]
    return command + ["-md", draft] * any(stage.startswith("draft") for stage in stages)


def server_command(target: str, draft: str, setting: str, context: int, slots: int) -> list[object]:
    command: list[object] = ["llama-server", "-m", target, "-t", default_threads(), "-np", slots]
    command += ["-c", context * slots, "--cache-ram", 0, "--spec-type", *setting.split()]
    return command + ["-md", draft] * ("draft-simple" in setting)


def llamacpp_peers(pair: Pair, stack: contextlib.ExitStack, only: str, ik: Path | None) -> Field:
    files, context = describe(pair.name, load_registry()), pair.context.capacity
    target, draft = str(files.target_path), str(files.draft_path)
    settings = {name: f"{flags} -fa off" for name, flags in SERVER_SETTINGS.items()}
    commands = {
        f"llama-server {name}": server_command(target, draft, setting, context, 1)
        for name, setting in {**settings, "plain, flash attention": "none -fa on"}.items()
    }
    if ik:
        for name, stages in IK_SETTINGS.items():
            commands[f"ik_llama.cpp {name}"] = ik_command(ik, target, draft, stages, context)
    for name, command in commands.items():
        if re.search(only, name):
            server = stack.enter_context(contenders.serving(command))
            yield name, partial(contenders.llama_server, server)

    options: dict[str, Any] = dict.fromkeys(("n_threads", "n_threads_batch"), default_threads())
    for length in (0, 3, 15):
        if re.search(only, name := f"llama-cpp-python {f'lookup {length}' if length else 'plain'}"):
            peer = contenders.llama_cpp_python(length, model_path=target, n_ctx=context, **options)
            yield name, stack.enter_context(peer)


def pytorch_peers(pair: Pair, only: str) -> dict[str, Callable[[Request], Timing]]:
    from transformers import AutoModelForCausalLM

    files, ours = describe(pair.name, load_registry(), "pytorch"), vars(pair.target)["module"]
    target, draft = (
        AutoModelForCausalLM.from_pretrained(path, dtype=ours.dtype).to(ours.device)
        for path in (files.target_path, files.draft_path)
    )
    settings: dict[str, dict[str, Any]] = {"plain": {}}
    for length, confidence in ((3, 0), (7, 0), (20, 0.4)):
        assisted = contenders.assistant_settings(length, confidence)
        settings[f"assistant {length}, p {confidence}"] = {"assistant_model": draft, **assisted}
    for length in (10, 30):
        settings[f"lookup {length}"] = {"prompt_lookup_num_tokens": length}
    for layers in (pair.target.layers // 4, pair.target.layers - 2):
        settings[f"early exit {layers}"] = {"assistant_early_exit": layers}
    return {
        f"transformers {name}": partial(contenders.transformers, target, options)
        for name, options in settings.items()
        if re.search(only, f"transformers {name}")
    }


def report(rates: dict[str, dict[str, list[float]]]) -> None:
    """`rates` is by kind of work, then by contender."""
    table = {kind: {n: geometric_mean(r) for n, r in row.items()} for kind, row in rates.items()}
    names = list(next(iter(table.values())))
    table["mean"] = {name: geometric_mean(row[name] for row in table.values()) for name in names}

    def line(label: str, cells: list[str]) -> None:
        print(f"| {label} | {' | '.join(cells)} |")

    line("Tokens/s", [*(f"{kind} ({len(row[AUTO])})" for kind, row in rates.items()), "mean"])
    line("---", ["---:"] * len(table))
    for name in names:
        line(name, [f"{row[name]:.1f}" for row in table.values()])
    peers = [name for name in names if not name.startswith("specchat")]
    ours = {name.split(" ", 1)[1]: [name] for name in names if name not in (AUTO, *peers)}
    for label, others in (ours | ({"the best peer": peers} if peers else {})).items():
        ratios = (row[AUTO] / max(row[name] for name in others) for row in table.values())
        line(f"**auto / {label}**", [f"**{ratio:.2f}×**" for ratio in ratios])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--backend", choices=["llamacpp", "pytorch"], default="llamacpp")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--ik-server", type=Path, metavar="PATH")
    parser.add_argument("--beside", metavar="DRAFT", action="append", default=[])
    parser.add_argument("--prompts", type=Path)
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument("--temp", type=float, default=0)
    parser.add_argument("--think", choices=["on", "off"])
    parser.add_argument("--ctx-size", type=int, default=1024)
    parser.add_argument("--only", default="", help="Run the peer settings that match this pattern.")
    options = parser.parse_args()
    choice = LoadSettings(
        options.model, backend=options.backend, dtype=options.dtype, ctx_size=options.ctx_size
    )
    rates: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    written: dict[str, list[int]] = {NONE: [], AUTO: []}
    same, gains = [], []

    with contenders.loaded(choice) as llm, contextlib.ExitStack() as stack:
        pair = contenders.pair_of(llm)
        given = {name: vars(options)[name] for name in ("temp", "max_tokens", "think")}
        settings = replace(llm.settings, **given)
        field = {NONE: contenders.beside(llm, "none", written[NONE])}
        field |= {f"specchat {draft}": contenders.beside(llm, draft) for draft in options.beside}
        whole = {}
        if options.backend == "pytorch":
            folder = str(describe(pair.name, load_registry(), "pytorch").draft_path)
            field["specchat auto, draft on PyTorch"] = contenders.beside(llm, folder)
            whole = pytorch_peers(pair, options.only)
        else:
            field.update(llamacpp_peers(pair, stack, options.only, options.ik_server))

        def timed(task: Task) -> dict[str, Timing]:
            for tokens in written.values():
                tokens.clear()
            request = contenders.request_of(llm, task)
            pair.forget()
            peers = {name: whole[name](request) for name in random.sample(list(whole), len(whole))}
            work = {name: contender(request) for name, contender in field.items()}
            work[AUTO] = contenders.from_api(llm, task, written[AUTO])
            if whole:  # PyTorch's threads slow down if passes run on two of ours.
                work[AUTO] = contenders.from_llm(llm, request, written[AUTO])
            return contenders.take_turns({NONE: work[NONE], AUTO: work[AUTO]} | work) | dict(
                sorted(peers.items())
            )

        timed(TextTask(replace(settings, max_tokens=4), "One, two, three,"))
        print(f"{llm.info.description}, on {processor_name()}")
        for seed, case in enumerate(
            read_cases(options.prompts) if options.prompts else own_cases()
        ):
            timings = timed(case.as_task(replace(settings, seed=seed)))
            same.append(written[AUTO] == written[NONE])
            if len(timings[AUTO].arrivals) >= _LONG:
                gains.append((timings[AUTO].rate / timings[NONE].rate, case.kind))
            if min(len(timing.arrivals) for timing in timings.values()) >= _SHORTEST:
                for name, timing in timings.items():
                    rates[case.kind][name].append(timing.rate)
                    print(case.kind, name, len(timing.arrivals), timing.rate, file=sys.stderr)
    report(rates)
    print(f"{sum(same)} of {len(same)} replies equalled plain decoding's, token for token.")
    if gains:
        gain, kind = min(gains)
        print(f"The slowest of the {len(gains)} with {_LONG} tokens or more: {gain:.2f}× ({kind})")


if __name__ == "__main__":
    main()
