"""For a server, which hands its requests to the scheduler and is called with their rounds."""

from dataclasses import replace
from typing import TypeAlias

from specchat.api.host import Host
from specchat.api.library import Library
from specchat.decoding.events import Request
from specchat.decoding.limits import PENALTY_WINDOW
from specchat.decoding.seeds import derive_seed
from specchat.runtime.jobs import Job
from specchat.runtime.scheduler import Scheduler

__all__ = ["PENALTY_WINDOW", "Host", "Job", "Library", "Scheduler", "Served", "variations"]

Served: TypeAlias = Scheduler | Library
"""One pair, or whichever a request names."""


def variations(request: Request, count: int, bias: tuple[tuple[int, float], ...]) -> list[Request]:
    """Replies to one prompt, each with a seed of its own."""
    sampling = replace(request.sampling, bias=bias)
    seeds = [request.seed, *(derive_seed(request.seed, n) for n in range(1, count))]
    return [replace(request, sampling=sampling, seed=seed) for seed in seeds]
