"""One model's part in reading a prompt, for the prompt cache and for reading ahead."""

from collections.abc import Iterator
from dataclasses import dataclass

from specchat.backends.cache import PrefixCache
from specchat.backends.model import Model
from specchat.decoding.contracts import Feed
from specchat.decoding.images import whole_parts
from specchat.decoding.tokens import Tokens
from specchat.drafters.foreign import ForeignDrafter
from specchat.drafters.model import ModelDrafter
from specchat.loading.weights import Weights
from specchat.machine import processor_name
from specchat.storage.cache import file_identity


@dataclass(frozen=True)
class Prefiller:
    name: str
    key: str
    """Stands for all that decides the bits of the model's KV cache."""
    context: PrefixCache
    drafter: ModelDrafter | ForeignDrafter | None = None
    """None for the target."""

    def sequence(self, tokens: Tokens, slot: int) -> Tokens:
        """The target's tokens, as this model reads them."""
        return self.drafter.translate(tokens[tokens >= 0], (), slot) if self.drafter else tokens

    def start(self, slot: int) -> int:
        """Where in its sequence this model's cache begins."""
        return self.drafter.windows.starts[slot] if self.drafter else 0

    def read(self, tokens: Tokens, slot: int = 0) -> Iterator[None]:
        """Read what is new in `tokens`, with a pause after each pass."""
        sequence, context = self.sequence(tokens, slot), self.context
        if self.drafter:
            sequence = sequence[self.drafter.windows.view(sequence, slot, len(sequence)) :]
        while (cached := context.cached(sequence, slot)) < len(sequence):
            # Half a chunk, since whoever wants the model next must wait for the pass.
            end = whole_parts(sequence, cached + context.prefill_chunk // 2, 1)
            context.score([Feed(sequence[:end], (), (), slot, 0)])
            yield


def prefiller_for(
    weights: Weights,
    model: Model,
    context: PrefixCache,
    drafter: ModelDrafter | ForeignDrafter | None = None,
) -> Prefiller:
    """Call it as the model loads, since its files may change while it runs."""
    running = (model.layers, model.setup, context.state_format, processor_name())
    key = ascii((*map(file_identity, weights.files), *running))
    return Prefiller(weights.name, key, context, drafter)
