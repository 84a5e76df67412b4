"""Record the target's replies, the drafters' guesses along them, and this machine's costs.

python scripts/measure/pacer/record.py FILE [--model smollm2] [--prompts FILE] [--temp 0]

`limits.py` and `ablation.py` replay the file, with no model loaded.
"""

import argparse
import pickle
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
from replay import Machine, Recording, Trace

from specchat.backends.cache import PrefixCache
from specchat.bench.cases import own_cases, read_cases
from specchat.bench.runs import Mode, run_once
from specchat.decoding.contracts import Ask, Drafter, Feed
from specchat.decoding.events import Request
from specchat.decoding.sampling import Sampler
from specchat.decoding.tokens import as_tokens
from specchat.drafters.lookup import LookupDrafter
from specchat.loading.drafts import LoadedDraft
from specchat.loading.pair import Pair
from specchat.runtime.instruments import pass_costs
from specchat.runtime.scheduler import Scheduler
from specchat.settings.options import LoadSettings, Settings
from specchat.tasks.running import request_for


def record(kind: str, request: Request, reply: list[int], model: Drafter) -> Trace:
    sequence, origin = as_tokens([*request.prompt, *reply]), len(request.prompt)
    sampler, lookup = Sampler(request.sampling, request.seed, origin), LookupDrafter()
    asks = [
        Ask(sequence[: origin + n], (), sampler, 0, request.reference) for n in range(len(reply))
    ]
    modelled, looked_up = ([d.propose([ask])[0] for ask in asks] for d in (model, lookup))
    return Trace(kind, replace(request, stop=(), rules=(), heal=b""), reply, modelled, looked_up)


def measure(pair: Pair, trace: Trace, draft: LoadedDraft) -> Machine:
    """Steps are timed along a reply, between plain passes, so the caches are as cold as in use."""
    request, origin = trace.request, len(trace.request.prompt)
    sequence = as_tokens([*request.prompt, *trace.reply])
    sampler, clocks = Sampler(request.sampling, request.seed, origin), []
    for end in range(origin, len(sequence)):
        started = time.perf_counter()
        pair.context.score([Feed(sequence[:end])])
        between = time.perf_counter()
        draft.drafter.propose([Ask(sequence[:end], (), sampler)])
        clocks.append((between - started, time.perf_counter() - between))
    # The mean, since a step across vocabularies may take several passes of the draft model.
    plain, step = np.mean(clocks[1:], axis=0).tolist()
    assert isinstance(draft.context, PrefixCache)
    reading = []
    for width in [1, 32] * 5:
        started = time.perf_counter()
        draft.context.score([Feed(as_tokens([1] * 32), [2] * (width - 1), rows=1)])
        reading.append(time.perf_counter() - started)
    read = (median(reading[1::2]) - median(reading[::2])) / 31
    passes = pass_costs(pair.context, as_tokens(request.prompt), 32, 5)
    return Machine({n: s / passes[1] for n, s in passes.items()}, step / plain, read / plain)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--draft", default="auto")
    parser.add_argument("--backend", choices=["llamacpp", "pytorch"])
    parser.add_argument("--prompts", type=Path)
    parser.add_argument("--max-tokens", type=int)
    parser.add_argument("--temp", type=float, default=0)
    parser.add_argument("--think", choices=["on", "off"])
    options = parser.parse_args()
    with Pair(LoadSettings(options.model, options.draft, backend=options.backend)) as pair:
        scheduler, draft, traces = Scheduler(pair), next(iter(pair.drafts.values()), None), []
        if draft is None or not isinstance(draft.context, PrefixCache):
            raise SystemExit("Name a draft model. A head's guesses cannot be recorded this way.")
        settings = Settings(max_tokens=options.max_tokens, temp=options.temp, think=options.think)
        for seed, case in enumerate(
            read_cases(options.prompts) if options.prompts else own_cases()
        ):
            request = request_for(pair, case.as_task(replace(settings, seed=seed)))
            reply = run_once(scheduler, request, Mode(options.draft), cold=False).tally.tokens
            traces += [record(case.kind, request, reply, draft.drafter)] if len(reply) > 1 else []
        typical = sorted(traces, key=lambda trace: len(trace.request.prompt) + len(trace.reply))
        machine = measure(pair, typical[len(typical) // 2], draft)
        recording = Recording(traces, machine, pair.tokenizer.pieces, pair.tokenizer.ends)
    options.file.write_bytes(pickle.dumps(recording))


if __name__ == "__main__":
    main()
