"""A GGUF embedding model. It writes nothing, so it needs no draft and no scheduler."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import llama_cpp as llama
import numpy as np

from specchat.backends.cache import Run
from specchat.backends.llamacpp.batch import Batch
from specchat.backends.llamacpp.library import failure_reason
from specchat.decoding.tokens import Logits, as_tokens
from specchat.errors import UserError

_LONGEST = 2048  # Tokens. A text is one pass, whose memory grows with its square.
_MOST_TEXTS, _SHARED_PASS = 32, 256  # Short texts share a pass of about this many tokens.


class Embedder:
    def __init__(self, path: Path, threads: int, on_gpu: bool) -> None:
        loading, params = llama.llama_model_default_params(), llama.llama_context_default_params()
        loading.n_gpu_layers = -1 * on_gpu
        if not (model := llama.llama_model_load_from_file(bytes(path), loading)):
            raise UserError(f"llama.cpp cannot load {path}: {failure_reason()}. Download it again.")
        self.capacity: int = min(llama.llama_model_n_ctx_train(model), _LONGEST)
        self.width: int = llama.llama_model_n_embd_out(model)
        params.n_ctx = params.n_batch = params.n_ubatch = max(self.capacity, _SHARED_PASS)
        params.n_seq_max, params.kv_unified, params.embeddings = _MOST_TEXTS, True, True
        params.n_threads = params.n_threads_batch = threads
        if not (context := llama.llama_init_from_model(model, params)):
            llama.llama_model_free(model)
            raise UserError(f"llama.cpp cannot run {path}: {failure_reason()}. Free some memory.")
        vocab = llama.llama_model_get_vocab(model)
        assert vocab is not None
        self._model, self._context, self._vocab = model, context, vocab
        self._batch, self._turns = Batch(params.n_batch, []), threading.Lock()
        self.vocabulary: int = llama.llama_vocab_n_tokens(vocab)

    def tokenize(self, text: str) -> list[int]:
        """With the model's own first and last tokens."""
        data = text.encode(errors="replace")
        tokens = (llama.llama_token * (3 * len(data) + 8))()
        count = llama.llama_tokenize(self._vocab, data, len(data), tokens, len(tokens), True, False)
        return list(tokens[:count])

    def embed(self, texts: Sequence[Sequence[int]]) -> Logits:
        """A row for each, as the model pools it."""
        return np.vstack([self._pass(runs) for runs in _passes(texts)])

    def close(self) -> None:
        with self._turns:
            llama.llama_free(self._context)
            llama.llama_model_free(self._model)
            self._context = llama.llama_context_p(0)

    def _pass(self, runs: Sequence[Run]) -> Logits:
        with self._turns:
            if not self._context:
                raise UserError("The server is stopping.")
            if memory := llama.llama_get_memory(self._context):
                llama.llama_memory_clear(memory, False)
            if llama.llama_decode(self._context, self._batch.fill(runs, None)):
                raise UserError(f"llama.cpp could not run the model: {failure_reason()}.")
            pooled = (llama.llama_get_embeddings_seq(self._context, run.slot) for run in runs)
            return np.array([np.ctypeslib.as_array(row, (self.width,)) for row in pooled])


def _passes(texts: Sequence[Sequence[int]]) -> Iterator[list[Run]]:
    runs: list[Run] = []
    for text in texts:
        width = sum(run.rows for run in runs) + len(text)
        if runs and (len(runs) == _MOST_TEXTS or width > _SHARED_PASS):
            yield runs
            runs = []
        runs.append(Run(len(runs), 0, as_tokens(text), len(text)))
    yield runs
