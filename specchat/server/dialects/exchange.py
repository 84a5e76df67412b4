"""A protocol's part in one request: it words that for the engine, and the reply for the client."""

from collections.abc import Sequence
from typing import Any, Protocol

from specchat.api.events import Request, Round
from specchat.api.llm import LLM
from specchat.api.serving import Job
from specchat.server.refusals import RefusalError


class Exchange(Protocol):
    label: str
    stream: bool
    request: Request | None
    """None if there is nothing for the model to do."""
    more: Sequence[Request]
    """For further replies to the same prompt."""

    def whole(self, job: Job, *others: Job) -> Any: ...

    def chunks(self, job: Job, round_: Round) -> list[dict[str, Any] | str]:
        """The server-sent events for one round of one of the replies."""


def check_size(llm: LLM, field: str, *texts: str) -> None:
    """Refuse text that cannot fit, without the wait for its tokens."""
    capacity = llm.capacity
    if sum(map(len, texts)) > capacity * llm.tokenizer.longest_piece:
        message = f"'{field}' is far longer than the context of {capacity} tokens. Shorten it."
        raise RefusalError(400, message, field, "context_length_exceeded")
