"""Further tries at a completion that does not fit the code below it, or does not lead on to it.

Each follows an earlier try up to some token, takes another of the model's choices there, and goes
on freely. The likeliest such beginning is tried first, and none twice.
"""

import math
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from specchat.decoding.constraints import agree
from specchat.decoding.events import Event, Logprobs, Request, Round
from specchat.tasks.requests import Decode
from specchat.tasks.syntax.blocks import is_looping
from specchat.tasks.syntax.parsing import syntax_error
from specchat.tasks.task import CompletionTask, Fitting
from specchat.text.tokenizer import Tokenizer

Beginning: TypeAlias = tuple[float, tuple[int, ...]]
"""A log-probability, and the tokens that have it."""
_BRIDGE = 16  # Tokens of the code below, which a line is judged by.
_TRIED_TOKENS = 200  # Of all further tries together.
_RANKED = 3  # The most lines that are compared.
# Log-probabilities of the code below: a line needs no rival, or the code says nothing of it.
_EXPECTED, _HOPELESS = -2, -20


def fitted(
    task: CompletionTask, first: Request, tokenizer: Tokenizer, decode: Decode
) -> Iterator[Event]:
    """The rounds of the likeliest try that fits, or else those of the first."""
    first_try, started = "", time.perf_counter()

    def hidden(request: Request) -> Generator[Event, None, list[Round]]:
        """The reader hears of each pass, and may stop at any."""
        nonlocal first_try
        rounds = []
        for event in decode(request):
            if isinstance(event, Round):
                rounds.append(event)
                first_try += event.text * (request is first)
                event = Fitting(len(first.prompt), len(first.prompt), first_try)
            yield event
        return rounds

    # Infill tokens teach a model to lead on to the code below, and ranking would undo sampling.
    is_ranked = not (tokenizer.infill or first.sampling.temp)
    request, left = first, _TRIED_TOKENS
    untried: list[Beginning] = []
    tried: list[tuple[float, list[Round]]] = []
    while True:
        rounds = yield from hidden(request)
        text, score, leads_on = "".join(round_.text for round_ in rounds), -math.inf, False
        places, fitting = _places(rounds), sum(each[0] > -math.inf for each in tried)
        if fits(task, text):
            if is_ranked and "\n" not in text.strip():
                asked, count = scoring(
                    first, [p.token for p in places], text, task.after, tokenizer
                )
                logprobs = [place.logprob for place in _places((yield from hidden(asked)))]
                below = max(sum(logprobs[count:]), _HOPELESS)
                score, leads_on = sum(logprobs[:count]) + below, below > _EXPECTED
            elif not fitting:  # Several lines would always lose to one.
                score, leads_on = 0, True
        left -= sum(len(round_.tokens) for round_ in rounds) + 1 if tried else 0
        tried.append((score, rounds))
        untried += beginnings(request, places, tokenizer)
        if leads_on or left <= 0 or fitting + (score > -math.inf) == _RANKED or not untried:
            break
        untried.remove(best := max(untried))
        request = replace(first, forced=best[1])
    rounds = max(tried, key=lambda each: each[0])[1]
    waited = time.perf_counter() - started - rounds[-1].elapsed_s
    yield from (replace(each, elapsed_s=waited + each.elapsed_s) for each in rounds)


def fits(task: CompletionTask, text: str) -> bool:
    """A line may be whole already, but it may not stay empty, or copy the next."""
    rest, _, below = task.after.partition("\n")
    line = (task.before.rpartition("\n")[2] + text + rest).strip()
    is_copy = text.strip() and line == below.lstrip().partition("\n")[0].strip()
    if is_looping(text) or is_copy or not line:
        return False
    error = syntax_error(task.name, task.before, text, task.after)
    return error is None or error[1]


def _places(rounds: Sequence[Round]) -> list[Logprobs]:
    return [place for round_ in rounds for place in round_.logprobs]


def beginnings(
    request: Request, places: Sequence[Logprobs], tokenizer: Tokenizer
) -> list[Beginning]:
    """Those that part from a reply in its first line of code, and after its forced tokens."""
    found: list[Beginning] = []
    tokens, logprob = [place.token for place in places], 0.0
    for at, place in enumerate(places):
        written = tokenizer.spell(tokens[:at])
        if b"\n" in written[len(request.heal) :].lstrip():
            break
        unhealed = request.heal[len(written) :]
        for token, own in place.top if at >= len(request.forced) else ():
            if token != place.token and (not unhealed or agree(tokenizer.pieces[token], unhealed)):
                found.append((logprob + own, (*tokens[:at], token)))
        logprob += place.logprob
    return found


def scoring(
    request: Request, written: Sequence[int], text: str, after: str, tokenizer: Tokenizer
) -> tuple[Request, int]:
    """A request for the log-probabilities of `text` and the code below, and where they meet.

    `written` has the tokens that `text` was cut from.
    """
    line, own = request.heal + text.encode(errors="replace"), [*written]
    while not line.startswith(tokenizer.spell(own)):
        own.pop()
    below = "\n".join(after.split("\n", 3)[:3])[: 16 * _BRIDGE].encode(errors="replace")
    tokens = own + tokenizer.encode_bytes(line[len(tokenizer.spell(own)) :] + below)[:_BRIDGE]
    asked = Request(request.prompt, max_tokens=len(tokens), logprobs=0, is_code=True)
    return replace(asked, forced=tokens, reference=tokens), len(own)  # Lookup drafts them all.
