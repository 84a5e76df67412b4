"""Show how much any schedule could gain, on recorded guesses and measured costs.

python scripts/measure/pacer/limits.py FILE

FILE comes from `record.py`. Three schedules are replayed against the measured cost of each pass:

  auto       specchat's own engine and pacer, on a simulated clock
  best rule  the best of several hundred fixed rules that do not see the future, picked
             afterwards for each kind of work
  oracle     the cheapest schedule that knows which guesses are right: no schedule can beat it
"""

import itertools
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from replay import Machine, Recording, Trace, speedup

from specchat.decoding.pacer.pacer import Pacer
from specchat.text.tokenizer import Tokenizer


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
    rates = [speedup(trace, machine, tokenizer, pacer) for trace in (traces[-1], *traces)][1:]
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


def main() -> None:
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    recording = Recording.read(Path(sys.argv[1]))
    machine = recording.machine
    print("passes:", ", ".join(f"{n}: {cost:.2f}" for n, cost in machine.passes.items()))
    print(f"draft step {machine.step:.3f}, and {machine.read:.3f} for each further token read")
    print(f"{'work':12} agreement  auto  best rule  oracle")
    for kind, (agreement, *rates) in compare(
        recording.traces, machine, recording.tokenizer
    ).items():
        print(f"{kind:12} {agreement:9.2f} {rates[0]:5.2f} {rates[1]:10.2f} {rates[2]:7.2f}")


if __name__ == "__main__":
    main()
