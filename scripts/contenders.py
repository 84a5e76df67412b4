"""specchat and its peers behind one interface, each timed by the caller's clock."""

import contextlib
import http.client
import json
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from specchat.decoding.engine import Engine
from specchat.decoding.events import Request, Round


@dataclass
class Timing:
    started: float = field(default_factory=time.perf_counter)
    arrivals: list[float] = field(default_factory=list)
    """Of each token."""

    def add(self, tokens: int) -> None:
        self.arrivals += [time.perf_counter()] * tokens

    @property
    def rate(self) -> float:
        """Tokens a second, after the first arrival."""
        later = sum(arrival > self.arrivals[0] for arrival in self.arrivals)
        return later / (self.arrivals[-1] - self.arrivals[0])


Contender: TypeAlias = Callable[[Request], Timing]


def specchat(engine: Engine, request: Request) -> Timing:
    timing = Timing()
    for event in engine.generate(request):
        timing.add(len(event.spans) if isinstance(event, Round) else 0)
    return timing


def llama_server(port: int, request: Request) -> Timing:
    sampling, timing = request.sampling, Timing()
    body = {
        "prompt": list(request.prompt),
        "n_predict": request.max_tokens,
        "temperature": sampling.temp,
        **{name: getattr(sampling, name) for name in ("top_k", "top_p", "min_p")},
        "seed": request.seed,
    }
    for event in stream(port, "/completion", body):
        timing.add(event["tokens_predicted"] - len(timing.arrivals))
    return timing


def llama_cpp_python(llama: Any, drafter: Any, request: Request) -> Timing:
    llama.draft_model, timing = drafter, Timing()
    for token in llama.generate(request.prompt, temp=request.sampling.temp):
        timing.add(1)
        if token == llama.token_eos() or len(timing.arrivals) == request.max_tokens:
            break
    return timing


def transformers(module: Any, options: dict[str, Any], request: Request) -> Timing:
    """Assisted generation drafts before its first token, so its first round is not timed."""
    import torch

    timing, calls = Timing(), list[torch.Tensor]()

    class Streamer:
        def put(self, tokens: torch.Tensor) -> None:
            timing.add(tokens.numel() if calls else 0)  # The first call has the prompt.
            calls.append(tokens)

        def end(self) -> None:
            pass

    if "assistant_model" in options:  # It reads its settings from there.
        own = {key: value for key, value in options.items() if key != "assistant_model"}
        options["assistant_model"].generation_config.update(**own)
    ids = torch.tensor([list(request.prompt)], device=module.device)
    temp = request.sampling.temp
    module.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=request.max_tokens,
        streamer=Streamer(),
        **({"do_sample": True, "temperature": temp} if temp else {"do_sample": False}),
        **options,
    )
    return timing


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
def serving(command: Sequence[object]) -> Iterator[int]:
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
            yield port
        finally:
            process.kill()
