"""DFlash: a head that guesses a whole block in one pass, by filling in mask tokens."""

from collections.abc import Sequence

import llama_cpp as llama

from specchat.backends.llamacpp.context import LlamaContext
from specchat.backends.llamacpp.heads.base import CHUNK, Entry, LlamaHead
from specchat.backends.llamacpp.library import metadata
from specchat.decoding.contracts import Ask
from specchat.decoding.tokens import Logits

_USUAL_BLOCK = 16


class DflashHead(LlamaHead):
    """The target's hidden states go straight into its KV cache, through no layer."""

    def __init__(
        self, model: llama.llama_model_p, target: LlamaContext, taps: Sequence[int]
    ) -> None:
        super().__init__(model, target, taps)
        vocab = llama.llama_model_get_vocab(model)
        assert vocab is not None
        self._mask = llama.llama_vocab_mask(vocab)
        self.block = int(metadata(model, "dflash.block_size") or _USUAL_BLOCK) - 1
        causal = metadata(model, "dflash.attention.causal") == "true"
        llama.llama_set_causal_attn(self._handle, causal)

    def step(self, asks: Sequence[Ask]) -> list[Logits | None]:
        """A block starts at the last verified token, so it cannot follow other guesses."""
        entries: list[Entry] = []
        blocks: dict[int, slice] = {}
        for ask in asks:
            if not ask.path and self._catch_up(ask):
                length = min(ask.limit, self.block, CHUNK // len(asks) - 1)
                tokens = [int(ask.tokens[-1]), *[self._mask] * length]
                blocks[ask.slot] = slice(len(entries) + 1, len(entries) + len(tokens))
                entries += [Entry(ask.slot, *at) for at in enumerate(tokens, len(ask.tokens) - 1)]
        found = {}
        if entries:
            self._run(entries, outputs=True)
            logits = self._logits(len(entries))
            found = {slot: logits[rows] for slot, rows in blocks.items()}
        return [found.get(ask.slot) for ask in asks]

    def _catch_up(self, ask: Ask) -> bool:
        unread = self._unread(ask.tokens, ask.slot, ask.allowance)
        self._remove(ask.slot, unread.start)
        states = self._states.rows(ask.slot, unread.start, unread.stop)
        self._read([Entry(ask.slot, at, None, row) for at, row in zip(unread, states, strict=True)])
        return bool(unread)
