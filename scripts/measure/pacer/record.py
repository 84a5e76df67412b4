"""Record the target's replies, the drafters' guesses along them, and this machine's costs.

python scripts/measure/pacer/record.py FILE [--model smollm2] [--prompts FILE] [--max-tokens N]

`limits.py` and `ablation.py` replay the file, with no model loaded.
"""

import argparse
import pickle
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

from replay import Machine, Recording, Trace

from specchat.backends.cache import PrefixCache
from specchat.bench.cases import own_cases, read_cases
from specchat.bench.runs import Mode, pass_costs, run_once
from specchat.decoding.contracts import Ask, Drafter, Feed
from specchat.decoding.events import Request
from specchat.decoding.sampling import Sampler
from specchat.decoding.tokens import as_tokens
from specchat.drafters.lookup import LookupDrafter
from specchat.runtime.pair import Pair
from specchat.settings.options import Choice, Settings


def record(kind: str, request: Request, reply: list[int], model: Drafter) -> Trace:
    sequence, origin = as_tokens([*request.prompt, *reply]), len(request.prompt)
    sampler, lookup = Sampler(request.sampling, request.seed, origin), LookupDrafter()
    asks = [
        Ask(sequence[: origin + n], (), sampler, 0, request.reference) for n in range(len(reply))
    ]
    modelled, looked_up = ([d.propose([ask])[0] for ask in asks] for d in (model, lookup))
    return Trace(kind, replace(request, stop=(), rules=(), heal=b""), reply, modelled, looked_up)


def measure(pair: Pair, prompt: Sequence[int]) -> Machine:
    draft = pair.load_draft(pair.draft)
    assert draft is not None and isinstance(draft.context, PrefixCache)
    passes, tokens = pass_costs(pair, prompt, repeats=5), as_tokens(prompt)
    times: dict[int, list[float]] = {1: [], 32: []}
    for width in [1] * 15 + [32] * 5:
        started = time.perf_counter()
        draft.context.score([Feed(tokens, [prompt[len(times[width])]] * (width - 1), rows=1)])
        times[width].append((time.perf_counter() - started) / passes[1])
    step = median(times[1])
    return Machine(
        {n: s / passes[1] for n, s in passes.items()}, step, (median(times[32]) - step) / 31
    )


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
    options = parser.parse_args()
    with Pair(Choice(options.model, options.draft, backend=options.backend)) as pair:
        draft, traces = pair.load_draft(pair.draft), []
        if draft is None or not isinstance(draft.context, PrefixCache):
            raise SystemExit("Name a draft model. A head's guesses cannot be recorded this way.")
        for case in read_cases(options.prompts) if options.prompts else own_cases():
            request = case.request(pair, Settings(max_tokens=options.max_tokens))
            reply = run_once(pair, request, Mode(pair.draft), cold=False).tally.tokens
            traces += [record(case.kind, request, reply, draft.drafter)] if len(reply) > 1 else []
        prompts = sorted((trace.request.prompt for trace in traces), key=len)
        machine = measure(pair, prompts[len(prompts) // 2])
        recording = Recording(traces, machine, pair.tokenizer.pieces, pair.tokenizer.ends)
    options.file.write_bytes(pickle.dumps(recording))


if __name__ == "__main__":
    main()
