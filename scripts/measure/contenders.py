"""specchat and its peers behind one interface, each timed by the caller's clock."""

import contextlib
import copy
import http.client
import json
import multiprocessing
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, TypeAlias

from specchat.decoding.engine import Engine
from specchat.decoding.events import Request, Round

if TYPE_CHECKING:  # gpu.py runs where only PyTorch is installed.
    from specchat.api.llm import LLM
    from specchat.loading.pair import Pair
    from specchat.runtime.scheduler import Scheduler
    from specchat.settings.options import LoadSettings
    from specchat.tasks.task import Task

Contender: TypeAlias = Callable[[Request], Iterator[int]]
"""Yields how many tokens have just arrived, and does no work until it is asked for more."""

_TURN = 0.4  # Seconds.


@dataclass
class Timing:
    arrivals: list[float] = field(default_factory=list)
    """Of each token, in seconds since the request."""

    @property
    def rate(self) -> float:
        """Tokens a second, after the first arrival."""
        later = sum(arrival > self.arrivals[0] for arrival in self.arrivals)
        return later / (self.arrivals[-1] - self.arrivals[0])


@dataclass(frozen=True)
class Server:
    port: int
    process: subprocess.Popen[bytes]

    def paused(self, count: int) -> Iterator[int]:
        """Report `count` tokens, with the process stopped until it is asked for more."""
        self.process.send_signal(signal.SIGSTOP)
        yield count
        self.process.send_signal(signal.SIGCONT)


def race(field: Mapping[str, Contender], request: Request) -> dict[str, Timing]:
    return take_turns({name: contender(request) for name, contender in field.items()})


def take_turns(work: Mapping[str, Iterator[int]], turn: float = _TURN) -> dict[str, Timing]:
    """Whoever has the fewest tokens goes next, so that all meet the same changes in load."""
    running = dict(work)
    timings, clocks = {name: Timing() for name in work}, dict.fromkeys(work, 0.0)
    while running:
        name = min(running, key=lambda name: (len(timings[name].arrivals), clocks[name]))
        arrivals, origin = timings[name].arrivals, time.perf_counter() - clocks[name]
        end = clocks[name] + turn * bool(arrivals)
        for count in running[name]:
            clocks[name] = time.perf_counter() - origin
            arrivals += [clocks[name]] * count
            if clocks[name] >= end:
                break
        else:
            del running[name]
    return timings


def specchat(engine: Engine, request: Request, written: list[int] | None = None) -> Iterator[int]:
    """The reply's tokens are added to `written`."""
    for event in engine.generate(request):
        if isinstance(event, Round) and written is not None:
            written += event.tokens
        yield len(event.spans) if isinstance(event, Round) else 0


def from_api(llm: "LLM", task: "Task", written: list[int]) -> Iterator[int]:
    """As a program gets it, with the prompt's making and the service in its time."""
    from specchat.api.stream import Stream

    for event in Stream(llm, task).events():
        written += event.tokens if isinstance(event, Round) else ()
        yield len(event.spans) if isinstance(event, Round) else 0


def loaded(settings: "LoadSettings") -> "LLM":
    """As `specchat.load` does, but whatever the user's own settings say."""
    from specchat.api.llm import LLM
    from specchat.reporting import Quiet
    from specchat.settings.options import OPTIONS, Settings

    given = {name: value for name, value in vars(settings).items() if name in OPTIONS}
    return LLM.here(Settings(**given, prompt_cache=False), Quiet(), settings.slots)


def scheduler_of(llm: "LLM") -> "Scheduler":
    from specchat.service.local import LocalService

    assert isinstance(llm.service, LocalService)
    return llm.service.scheduler(llm.settings)


def pair_of(llm: "LLM") -> "Pair":
    return scheduler_of(llm).pair


def request_of(llm: "LLM", task: "Task") -> Request:
    from specchat.tasks.running import request_for

    return request_for(pair_of(llm), task)


def engine_of(llm: "LLM") -> Engine:
    return scheduler_of(llm).engine(pair_of(llm).drafting(llm.settings))


def from_llm(llm: "LLM", request: Request, written: list[int] | None = None) -> Iterator[int]:
    pair_of(llm).forget(target=False)  # The draft model's prefill is part of our time.
    return specchat(engine_of(llm), request, written)


def beside(llm: "LLM", draft: str, written: list[int] | None = None) -> Contender:
    """On the same weights: two copies in memory can differ in speed by several per cent."""
    pair, pacer = pair_of(llm), copy.deepcopy(scheduler_of(llm).pacer)
    context = pair.target.open(llm.info.capacity)
    drafters = pair.drafters(pair.drafting(replace(llm.settings, draft=draft)))
    drafters = [
        one if one.weight else copy.deepcopy(one, {id(pair.tokenizer): pair.tokenizer})
        for one in drafters
    ]
    engine = Engine(context, pair.tokenizer, drafters, pacer, llm.settings.draft_length)

    def contender(request: Request) -> Iterator[int]:
        pair.forget(target=False)
        return specchat(engine, request, written)

    return contender


def llama_server(server: Server, request: Request, **more: Any) -> Iterator[int]:
    sampling, seen = request.sampling, 0
    body = {
        "prompt": list(request.prompt),
        "n_predict": request.max_tokens,
        "temperature": sampling.temp,
        **{name: getattr(sampling, name) for name in ("top_k", "top_p", "min_p")},
        "seed": request.seed,
    }
    for event in stream(server.port, "/completion", body | more):
        written = event.get("tokens_predicted", seen + 1)  # ik_llama.cpp counts only at the end.
        yield from server.paused(written - seen)
        seen = written


@contextlib.contextmanager
def llama_cpp_python(lookup: int, **options: Any) -> Iterator[Contender]:
    """In a process of its own, as its users would run it."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=_obey, args=(theirs, lookup, options)
    )

    def contender(request: Request) -> Iterator[int]:
        ours.send(request)
        while ours.recv():
            yield 1
            ours.send(None)

    process.start()
    theirs.close()
    try:
        ours.recv()
        yield contender
    finally:
        process.kill()


def _obey(orders: Connection, lookup: int, options: dict[str, Any]) -> None:
    from llama_cpp import Llama
    from llama_cpp.llama_speculative import LlamaPromptLookupDecoding

    if lookup:
        options |= {"draft_model": LlamaPromptLookupDecoding(3, lookup), "logits_all": True}
    llama = Llama(verbose=False, **options)
    while True:
        orders.send(False)
        request = orders.recv()
        for count, token in enumerate(llama.generate(request.prompt, temp=request.sampling.temp)):
            orders.send(True)
            orders.recv()
            if token == llama.token_eos() or count + 1 == request.max_tokens:
                break


def transformers(module: Any, options: dict[str, Any], request: Request) -> Timing:
    """`generate` cannot pause, so it has a whole reply to itself.

    Assisted generation drafts before its first token, so its first round is not timed.
    """
    import torch

    timing, started = Timing(), time.perf_counter()

    class Streamer:
        def put(self, tokens: torch.Tensor) -> None:
            timing.arrivals += [time.perf_counter() - started] * tokens.numel()

        def end(self) -> None:
            pass

    if "assistant_model" in options:  # It reads its settings from there.
        own = {key: value for key, value in options.items() if key != "assistant_model"}
        options["assistant_model"].generation_config.update(**own)
    ids, temp = torch.tensor([list(request.prompt)], device=module.device), request.sampling.temp
    module.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=request.max_tokens,
        streamer=Streamer(),
        **({"do_sample": True, "temperature": temp} if temp else {"do_sample": False}),
        **options,
    )
    return Timing(timing.arrivals[len(request.prompt) :])


def assistant_settings(length: int, confidence: float) -> dict[str, Any]:
    return {
        "num_assistant_tokens": length,
        "num_assistant_tokens_schedule": "constant",
        "assistant_confidence_threshold": confidence,
    }


def stream(port: int, path: str, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        headers = {"Content-Type": "application/json"}
        connection.request("POST", path, json.dumps({**body, "stream": True}), headers)
        response = connection.getresponse()
        if response.status != 200:
            raise ValueError(f"{response.status}: {response.read().decode()}")
        for line in response:
            if line.startswith(b"data: {"):
                yield json.loads(line[6:])


def get(port: int, path: str) -> str | None:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    with contextlib.closing(connection), contextlib.suppress(OSError):
        connection.request("GET", path)
        response = connection.getresponse()
        return response.read().decode() if response.status == 200 else None
    return None


@contextlib.contextmanager
def serving(command: Sequence[object]) -> Iterator[Server]:
    """Start a server on a free port, and wait until it is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
    words = [*map(str, command), "--port", str(port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while get(port, "/health") is None:
                if process.poll() is not None:
                    raise SystemExit(f"This command failed: {' '.join(words)}")
                time.sleep(0.1)
            yield Server(port, process)
        finally:
            process.kill()
