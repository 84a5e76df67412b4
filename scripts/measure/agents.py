"""Measure what a coding agent asks of a model.

python scripts/measure/agents.py rewrite|cache [--model NAME]

`rewrite` times the model's own call that writes 60 to 70 lines of Python's library back with one
change. llama-server, which must be on the PATH, gets the same prompt tokens. A small model copies
loosely, so `--scripted` puts the right call in the place of its draws, with no peer. The passes
are real, and no drafter sees that script. `cache` compares the 8-bit KV cache with F16 after a
long prompt. All take turns.
"""

import argparse
import ast
import bisect
import contextlib
import inspect
import json
import re
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from statistics import median

import contenders
import numpy as np
import peers
from divergence import log_probabilities

from specchat.decoding.contracts import Feed
from specchat.decoding.tokens import as_tokens
from specchat.loading.catalogue import describe
from specchat.loading.pair import Pair
from specchat.models.registry import load_registry
from specchat.settings.options import LoadSettings
from specchat.text.messages import Message, ToolCall

CHANGE = "ValueError", "IndexError"
TEXT = {"type": "string"}
TOOLS = [
    {"name": name, "parameters": {"type": "object", "properties": fields, "required": [*fields]}}
    for name, fields in (("read", {"path": TEXT}), ("write", {"path": TEXT, "content": TEXT}))
]


def rewrite(options: argparse.Namespace) -> None:
    settings = LoadSettings(options.model, ctx_size=2048)
    with contenders.loaded(settings) as llm, contextlib.ExitStack() as stack:
        llm.generate("Explain tides.", max_tokens=60).result()  # The pacer learns the costs.
        written: list[int] = []
        field = {peers.NONE: contenders.beside(llm, "none")}
        field[peers.AUTO] = partial(contenders.from_llm, llm, written=written)
        files = describe(options.model, load_registry())
        for name, flags in peers.SERVER_SETTINGS.items():
            if re.search(options.only, name) and not options.scripted:
                paths = str(files.target_path), str(files.draft_path)
                command = peers.server_command(*paths, f"{flags} -fa off", 2048, 1)
                server = stack.enter_context(contenders.serving(command))
                field[f"llama-server {name}"] = partial(contenders.llama_server, server)
        source = inspect.getsource(bisect)
        ends = (statement.end_lineno or 0 for statement in ast.parse(source).body)
        text = "\n".join(source.splitlines()[: next(end for end in ends if end >= 60)])
        asked = f"In a.py: Raise {CHANGE[1]} in place of {CHANGE[0]}. Write the whole file back."
        messages = [
            Message("user", asked),
            Message("assistant", "", tool_calls=(ToolCall("read", {"path": "a.py"}, "1"),)),
            Message("tool", text, tool_call_id="1"),
        ]
        request = contenders.request_of(
            llm, llm.chat(messages, tools=TOOLS, think=False, temp=0, max_tokens=900).task
        )
        if options.scripted:
            call = {
                "name": "write",
                "arguments": {"path": "a.py", "content": text.replace(*CHANGE)},
            }
            script = contenders.pair_of(llm).tokenizer.split(
                f"<tool_call>\n{json.dumps(call)}\n</tool_call>", True
            )
            request = replace(request, forced=script, max_tokens=len(script))
        for name, timing in contenders.race(field, request).items():
            print(f"{name}: {len(timing.arrivals)} tokens at {timing.rate:.1f} a second")
        print(contenders.pair_of(llm).tokenizer.decode(written))


def cache(options: argparse.Namespace) -> None:
    with contextlib.ExitStack() as stack:
        size = options.tokens + 64
        pairs = {
            kind: stack.enter_context(
                Pair(LoadSettings(options.model, "none", ctx_size=size, kv_type=kind))
            )
            for kind in ("f16", "q8_0")
        }
        text = as_tokens(pairs["f16"].tokenizer.encode(inspect.getsource(argparse)))
        text = text[: options.tokens]
        truth, found = (log_probabilities(p.context, [text], last=384) for p in pairs.values())
        print(f"Mean KL {(np.exp(truth) * (truth - found)).sum(axis=1).mean():.4f}", end=", ")
        print(f"same top token {(truth.argmax(axis=1) == found.argmax(axis=1)).mean():.1%}")
        for width in (1, 4, 16):
            times = defaultdict(list)
            for kind, pair in [*pairs.items()] * 15:
                started = time.perf_counter()
                pair.context.score([Feed(text, [int(text[-1])] * (width - 1))])
                times[kind].append(1000 * (time.perf_counter() - started))
            print(f"Width {width}:", *(f"{k} {median(ms):.1f} ms" for k, ms in times.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=("rewrite", "cache"))
    parser.add_argument("--model", default="smollm3")
    parser.add_argument("--only", default="ngram", help="A pattern for llama-server's settings.")
    parser.add_argument("--tokens", type=int, default=2048, help="Of the prompt, for `cache`.")
    parser.add_argument("--scripted", action="store_true")
    given = parser.parse_args()
    {"rewrite": rewrite, "cache": cache}[given.what](given)
