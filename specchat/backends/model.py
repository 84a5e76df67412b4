"""What a backend gives for a model's files."""

from typing import Protocol

from specchat.backends.cache import PrefixCache
from specchat.decoding.contracts import Context, Head
from specchat.text.tokenizer import Tokenizer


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

    def shallow(self, layers: int) -> "Model":
        """This model's first layers under its own output head."""

    def release_weights(self) -> None:
        """No pass will follow, so the weights may go. Its contexts can still export states."""

    def close(self) -> None: ...
