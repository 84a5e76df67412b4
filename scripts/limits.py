"""Show how much any schedule could gain, on recorded guesses and measured costs.

python scripts/limits.py [--model smollm2] [--prompts FILE] [--max-tokens N]

The target's greedy replies are recorded with what the draft model and lookup would guess at each
position. Three schedules are then replayed against the measured cost of each pass:

  auto       specchat's own engine and pacer, on a simulated clock
  best rule  the best of several hundred fixed rules that do not see the future, picked
             afterwards for each kind of work
  oracle     the cheapest schedule that knows which guesses are right: no schedule can beat it
"""

import argparse
import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from specchat.backends.cache import PrefixCache, Run
from specchat.decoding.contracts import Ask, Drafter, Feed, Proposal
from specchat.decoding.engine import Engine
from specchat.decoding.events import Request
from specchat.decoding.pacing import Pacer
from specchat.decoding.sampling import Sampler
from specchat.decoding.tally import Tally
from specchat.decoding.tokens import Logits, as_tokens
from specchat.drafters.lookup import LookupDrafter
from specchat.models.choice import Choice
from specchat.models.pair import Pair
from specchat.tasks.bench.cases import own_cases, read_cases
from specchat.tasks.bench.runs import Mode, pass_costs, run_once
from specchat.tasks.settings import Settings
from specchat.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Trace:
    kind: str
    request: Request
    reply: list[int]
    modelled: list[Proposal]
    looked_up: list[Proposal]


@dataclass(frozen=True)
class Machine:
    """Costs, in plain passes of the target."""

    passes: dict[int, float]
    step: float
    read: float

    def cost(self, width: int) -> float:
        widest = max(self.passes)
        wider = [cost for n, cost in self.passes.items() if n >= width]
        return min(wider, default=self.passes[widest] * width / widest)


def record(kind: str, request: Request, reply: list[int], model: Drafter) -> Trace:
    sequence, origin = as_tokens([*request.prompt, *reply]), len(request.prompt)
    sampler, lookup = Sampler(request.sampling, request.seed, origin), LookupDrafter()
    asks = [
        Ask(sequence[: origin + n], (), sampler, 0, request.reference) for n in range(len(reply))
    ]
    modelled, looked_up = ([d.propose([ask])[0] for ask in asks] for d in (model, lookup))
    return Trace(kind, replace(request, stop=()), reply, modelled, looked_up)


class Replay(PrefixCache):
    """Stands in for the target, the draft model and the clock."""

    name = "model"

    def __init__(self, trace: Trace, machine: Machine, tokenizer: Tokenizer) -> None:
        super().__init__(1 << 14, 1, 1 << 14, recurrent=False, max_rivals=4)
        self.now, self.weight = 0.0, machine.step / 2
        self._trace, self._machine, self._vocabulary = trace, machine, len(tokenizer.pieces)
        self._reply = [*trace.reply, min(tokenizer.ends)]  # The pacer cannot see the end coming.
        self._seen = 0

    def backlog(self, ask: Ask) -> int:
        return max(len(ask.tokens) + len(ask.path) - self._seen, 1)

    def propose(self, asks: Sequence[Ask]) -> list[Proposal]:
        (ask,) = asks
        self.now += self._machine.step + self._machine.read * (
            min(self.backlog(ask), ask.allowance) - 1
        )
        self._seen = len(ask.tokens) + len(ask.path)
        at, modelled = self._seen - ask.sampler.origin, self._trace.modelled
        found = modelled[at] if at < len(modelled) else Proposal()
        renamed = (
            [replace(g, drafter=self.name) for g in part] for part in (found.chain, found.rivals)
        )
        return [Proposal(*renamed)]

    def close(self) -> None:
        pass

    def _run(self, runs: Sequence[Run]) -> list[Logits]:
        (run,) = runs
        end = run.start + len(run.tokens)
        self.now += self._machine.cost(run.rows + len(run.rivals))
        following = [
            *range(end - run.rows + 1, end + 1),
            *(rival.depth + 1 for rival in run.rivals),
        ]
        logits = np.zeros((len(following), self._vocabulary), np.float32)
        reply, origin = self._reply, len(self._trace.request.prompt)
        for row, position in enumerate(following):
            logits[row, reply[min(position - origin, len(reply) - 1)]] = 1
        return [logits]

    def _truncate(self, slot: int, length: int) -> bool:
        return True

    def _promote(self, slot: int, rival: int, position: int) -> None:
        pass


def auto(trace: Trace, machine: Machine, tokenizer: Tokenizer, pacer: Pacer) -> float:
    replay = Replay(trace, machine, tokenizer)
    engine = Engine(replay, tokenizer, [replay, LookupDrafter()], pacer, clock=lambda: replay.now)
    tally = Tally(trace.request)
    for event in engine.generate(trace.request):
        tally.add(event)
    assert tally.tokens == trace.reply
    return sum(len(round_.spans) for round_ in tally.rounds[1:]) / tally.decode_s


def by_rule(
    trace: Trace, machine: Machine, steps: int, sure: float, match: float, copied: int
) -> float:
    """Copy `copied` tokens after a match of prior `match`; else step while the model is `sure`."""
    reply, at, cost, read = trace.reply, 1, 0.0, -len(trace.request.prompt)
    while at < len(reply):
        chain = trace.looked_up[at].chain
        guesses = list(chain[:copied]) if chain and chain[0].prior >= match else []
        if steps and not guesses:
            cost += machine.read * max(at - read - 1, 0)
            for proposal in trace.modelled[at : at + steps]:
                cost, read = cost + machine.step, at + len(guesses)
                if not proposal.chain or proposal.chain[0].prior < sure:
                    break
                guesses.append(proposal.chain[0])
        guesses = guesses[: len(reply) - at - 1]
        cost += machine.cost(len(guesses) + 1)
        wrong = (n for n, guess in enumerate(guesses) if guess.token != reply[at + n])
        at += 1 + next(wrong, len(guesses))
    return (len(reply) - 1) / cost


def oracle(trace: Trace, machine: Machine) -> float:
    """It pays only for guesses that are right, and nothing for the draft model's reading."""
    reply = trace.reply
    cheapest = [0.0] * (len(reply) + 1)
    for at in range(len(reply) - 1, 0, -1):
        options, drafting = [machine.cost(1) + cheapest[at + 1]], 0.0
        for end in range(at, min(len(reply) - 1, at + 63)):
            free, model = trace.looked_up[end], trace.modelled[end]
            is_free = any(guess.token == reply[end] for guess in free.chain[:1])
            is_first = any(guess.token == reply[end] for guess in model.chain[:1])
            if not (
                is_free or is_first or any(guess.token == reply[end] for guess in model.rivals)
            ):
                break
            drafting += 0 if is_free else machine.step
            options.append(drafting + machine.cost(end - at + 2) + cheapest[end + 2])
            if not (is_free or is_first):
                break
        cheapest[at] = min(options)
    return (len(reply) - 1) / cheapest[1]


def compare(
    traces: Sequence[Trace], machine: Machine, tokenizer: Tokenizer
) -> dict[str, list[float]]:
    """By kind: the draft model's agreement, then the speed-ups of the three schedules."""
    rules = list(
        itertools.product(
            (0, 1, 2, 3, 4, 5, 7), (0, 0.3, 0.5, 0.7), (0.3, 0.45, 0.6, 0.8, 0.9), (1, 3, 7, 15, 31)
        )
    )
    pacer = Pacer()
    # Each reply is paced with what the other replies have taught, after a warm-up on the last.
    rates = [auto(trace, machine, tokenizer, pacer) for trace in (traces[-1], *traces)][1:]
    table = {}
    for kind in dict.fromkeys(trace.kind for trace in traces):
        own = [trace for trace in traces if trace.kind == kind]
        agreed = [
            any(g.token == token for g in p.chain[:1])
            for t in own
            for p, token in zip(t.modelled, t.reply, strict=True)
        ]
        table[kind] = [
            sum(agreed) / len(agreed),
            geometric_mean(
                rate for trace, rate in zip(traces, rates, strict=True) if trace.kind == kind
            ),
            max(geometric_mean(by_rule(trace, machine, *rule) for trace in own) for rule in rules),
            geometric_mean(oracle(trace, machine) for trace in own),
        ]
    return table


def measure(pair: Pair, prompt: Sequence[int]) -> Machine:
    draft = pair.load_draft("auto")
    assert draft is not None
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
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--backend", choices=["llamacpp", "pytorch"])
    parser.add_argument("--prompts", type=Path)
    parser.add_argument("--max-tokens", type=int)
    options = parser.parse_args()
    with Pair(Choice(options.model, backend=options.backend)) as pair:
        draft, traces = pair.load_draft("auto"), []
        assert draft is not None
        for case in read_cases(options.prompts) if options.prompts else own_cases():
            request = case.request(pair, Settings(max_tokens=options.max_tokens))
            reply = run_once(pair, request, Mode("auto")).tally.tokens
            traces += [record(case.kind, request, reply, draft.drafter)] if len(reply) > 1 else []
        prompts = sorted((trace.request.prompt for trace in traces), key=len)
        machine = measure(pair, prompts[len(prompts) // 2])
        print("passes:", ", ".join(f"{n}: {cost:.2f}" for n, cost in machine.passes.items()))
        print(f"draft step {machine.step:.3f}, and {machine.read:.3f} for each further token read")
        print(f"{'work':12} agreement  auto  best rule  oracle")
        for kind, (agreement, *rates) in compare(traces, machine, pair.tokenizer).items():
            print(f"{kind:12} {agreement:9.2f} {rates[0]:5.2f} {rates[1]:10.2f} {rates[2]:7.2f}")


if __name__ == "__main__":
    main()
