"""DFlash: a head that guesses a whole block in one pass, by filling in mask tokens.

DSpark and DFlash 2 also weigh each guess by the one before it.
"""

from collections.abc import Sequence

import llama_cpp as llama
import numpy as np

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
        # The block's first position holds the last verified token. DSpark may guess there too.
        is_dspark = llama.llama_model_dflash_variant(model) == llama.LLAMA_DFLASH_VARIANT_DSPARK
        self._first = int(not is_dspark or metadata(model, "dflash.sample_from_anchor") == "false")
        self.block = int(metadata(model, "dflash.block_size") or _USUAL_BLOCK) - self._first
        causal = metadata(model, "dflash.attention.causal") == "true"
        llama.llama_set_causal_attn(self._handle, causal)

    def step(self, asks: Sequence[Ask]) -> list[Logits | None]:
        """A block starts at the last verified token, so it cannot follow other guesses."""
        ready = [ask for ask in asks if not ask.path and self._catch_up(ask)]
        if not ready:
            return [None] * len(asks)
        # llama.cpp aborts on DSpark's or DFlash 2's blocks, unless all have one size.
        wanted = min(max(ask.limit for ask in ready), self.block)
        size = min(wanted + self._first, CHUNK // len(ready))
        entries = [
            Entry(ask.slot, len(ask.tokens) - 1 + n, self._mask if n else int(ask.tokens[-1]))
            for ask in ready
            for n in range(size)
        ]
        blocks = np.split(self._outputs(entries), len(ready))
        found = {
            ask.slot: self._guesses(ask, block[self._first :][: ask.limit])
            for ask, block in zip(ready, blocks, strict=True)
        }
        return [found.get(ask.slot) for ask in asks]

    def _outputs(self, entries: Sequence[Entry]) -> Logits:
        self._run(entries, outputs=True)
        return self._logits(len(entries))

    def _guesses(self, ask: Ask, outputs: Logits) -> Logits:
        return outputs

    def _catch_up(self, ask: Ask) -> bool:
        unread = self._unread(ask.tokens, ask.slot, ask.allowance)
        self._remove(ask.slot, unread.start)
        states = self._states.rows(ask.slot, unread.start, unread.stop)
        self._read([Entry(ask.slot, at, None, row) for at, row in zip(unread, states, strict=True)])
        return bool(unread)


class Dflash2Head(DflashHead):
    """Each position has a few candidates, with a score for each after each of the last one's."""

    def __init__(
        self, model: llama.llama_model_p, target: LlamaContext, taps: Sequence[int]
    ) -> None:
        super().__init__(model, target, taps)
        self._count = llama.llama_model_dflash_selector_top_k(model)
        self._width = llama.llama_model_n_embd(model)
        llama.llama_set_embeddings_nextn(self._handle, True, False)

    def _outputs(self, entries: Sequence[Entry]) -> Logits:
        self._run(entries, outputs=False)
        return self._own_states(len(entries), self._width)

    def _guesses(self, ask: Ask, outputs: Logits) -> Logits:
        """Each row follows the token that the reply's sampler takes from the row before."""
        rows = np.full((len(outputs), self._row_length), -np.inf, np.float32)
        count, before, vocabulary = self._count, 0, self._target.vocabulary
        path: list[int] = []
        for row, output in zip(rows, outputs, strict=True):
            candidates = output[:count].astype(np.intp)
            row[candidates] = output[count * (1 + before) :][:count]
            ranked = ask.sampler.rank(row[:vocabulary], ask.tokens, path)
            if not ranked or ranked[0][0] not in candidates:
                break
            path.append(ranked[0][0])
            before = candidates.tolist().index(path[-1])
        return rows[: len(path), :vocabulary]
