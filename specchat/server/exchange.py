"""A protocol's part in one request: it words that for the engine, and the reply for the client."""

from typing import Any, Protocol

from specchat.decoding.events import Request, Round
from specchat.runtime.pair import Pair
from specchat.runtime.scheduler import Job
from specchat.server.refusals import RefusalError


class Exchange(Protocol):
    label: str
    stream: bool
    request: Request | None
    """None if there is nothing for the model to do."""

    def whole(self, job: Job) -> dict[str, Any]: ...

    def chunks(self, job: Job, round_: Round) -> list[dict[str, Any] | str]:
        """The server-sent events for one round."""


def check_size(pair: Pair, field: str, *texts: str) -> None:
    """Refuse text that cannot fit, without the wait for its tokens."""
    capacity = pair.context.capacity
    if sum(map(len, texts)) > capacity * pair.tokenizer.longest_piece:
        message = f"'{field}' is far longer than the context of {capacity} tokens. Shorten it."
        raise RefusalError(400, message, field, "context_length_exceeded")
