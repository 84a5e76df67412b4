"""A protocol's part in one request: it words that for the engine, and the reply for the client."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

from specchat.api.events import Request, Round
from specchat.api.files import CompletionStream
from specchat.api.llm import LLM
from specchat.api.serving import Job
from specchat.errors import PromptTooLongError
from specchat.server.refusals import RefusalError
from specchat.storage.files import TextFile

Chunk: TypeAlias = dict[str, Any]


class Exchange(ABC):
    label: str
    stream: bool
    request: Request | None = None
    """None if there is nothing for the model to do."""
    more: Sequence[Request] = ()
    """For further replies to the same prompt."""
    refusal: RefusalError | None = None
    """Set if the stream is only to say this."""

    @abstractmethod
    def whole(self, job: Job, *others: Job) -> Any: ...

    @abstractmethod
    def chunks(self, job: Job, round_: Round) -> list[Chunk | str]:
        """The server-sent events for one round of one of the replies."""

    def opening(self, job: Job) -> list[Chunk | str]:
        """Those that are sent at once."""
        return []

    def keep_alive(self, job: Job) -> Chunk | None:
        """The one that is sent during a silence. None is a comment."""
        return None

    def failure(self, job: Job, refusal: RefusalError) -> Chunk:
        return refusal.body()


def infill(llm: LLM, prefix: str, suffix: str, others: Sequence[TextFile] = ()) -> CompletionStream:
    """An editor has chosen the window itself, and trims the reply itself."""
    window = 8 * llm.capacity
    return llm.complete(prefix, suffix=suffix, context=others, extent="definition", window=window)


def check_size(llm: LLM, field: str, *texts: str) -> None:
    """Refuse text that cannot fit, without the wait for its tokens."""
    least = sum(map(len, texts)) // llm.tokenizer.longest_piece
    if least > llm.capacity:
        refusal = RefusalError.of(
            PromptTooLongError(least, llm.capacity, llm.longest_context, False)
        )
        refusal.param = field
        raise refusal
