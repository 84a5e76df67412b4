"""What a backend gives for a model's files."""

from pathlib import Path
from typing import Protocol

from specchat.backends.cache import PrefixCache
from specchat.decoding.contracts import Context, Head
from specchat.text.tokenizer import Tokenizer


class Picture(Protocol):
    ids: list[int]
    """Its cells, with the model's markers round them. A context can read them while this lives."""


class Projector(Protocol):
    """Turns images into input for one context."""

    def picture(self, data: bytes) -> Picture: ...

    def forget(self) -> None:
        """Keep no picture that nothing else holds."""

    def close(self) -> None: ...


class Model(Protocol):
    """Weights and tokenizer, loaded once."""

    tokenizer: Tokenizer
    max_context: int
    layers: int
    weight_bytes: int
    setup: str
    """The backend, number type, device and threads, in a few words."""

    def open(self, capacity: int, slots: int = 1, total_capacity: int | None = None) -> PrefixCache:
        """By default, all slots can be full at once."""

    def open_head(self, kind: str, target: Context) -> Head:
        """Run this model, or its MTP layer, on the hidden states of `target`."""

    def open_projector(self, path: Path, context: Context) -> Projector: ...

    def shallow(self, layers: int) -> "Model":
        """This model's first layers under its own output head."""

    def release_weights(self) -> None:
        """No pass will follow, so the weights may go. Its contexts can still export states."""

    def close(self) -> None: ...
