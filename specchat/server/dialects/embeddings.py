"""Embeddings, in OpenAI's words and in Ollama's."""

import base64
import time
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field

from specchat.decoding.tokens import Logits
from specchat.loading.embedders import EmbeddingModel
from specchat.server.bodies import parsed
from specchat.server.dialects.exchange import Chunk
from specchat.server.dialects.ollama_models import found_among
from specchat.server.models import Models
from specchat.server.omissions import left_out
from specchat.server.refusals import RefusalError

_CHARACTERS_IN_A_TOKEN = 32  # At most, so that a huge text is not tokenised whole.
_Many = Annotated[list[str] | list[list[int]], Field(max_length=2048)]


class _Body(BaseModel):
    model: str = ""
    input: str | _Many | list[int] = []
    dimensions: int | None = Field(None, ge=1)
    encoding_format: Literal["float", "base64"] | None = None
    truncate: bool | None = None

    @property
    def texts(self) -> Sequence[str | list[int]]:
        if isinstance(self.input, str):
            return [self.input]
        ids = [token for token in self.input if isinstance(token, int)]
        return [ids] if ids else [text for text in self.input if not isinstance(text, int)]


def openai_embeddings(models: Models, data: bytes) -> Chunk:
    body, model = parsed(_Body, data), _served(models)
    if not body.input:
        raise RefusalError(400, "'input' is empty. Give a text, or a list of texts.", "input")
    vectors, count = _embedded(model, body, truncates=bool(body.truncate))
    as_text = body.encoding_format == "base64"
    spelled = (base64.b64encode(v.tobytes()).decode() if as_text else v.tolist() for v in vectors)
    return {
        "object": "list",
        "model": model.name,
        "data": [
            {"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(spelled)
        ],
        "usage": {"prompt_tokens": count, "total_tokens": count},
    }


def ollama_embeddings(models: Models, data: bytes) -> Chunk:
    body, model, started = parsed(_Body, data), _served(models), time.perf_counter_ns()
    found_among(body.model, [model.name])
    record: Chunk = {"model": body.model, "embeddings": []}
    if body.input:
        vectors, count = _embedded(model, body, truncates=body.truncate is not False)
        record |= {"embeddings": vectors.tolist(), "prompt_eval_count": count}
    return record | {"total_duration": time.perf_counter_ns() - started}


def _served(models: Models) -> EmbeddingModel:
    if models.embedding is None:
        raise RefusalError(404, "This server has no embedding model. Start it with --embed NAME.")
    return models.embedding


def _embedded(model: EmbeddingModel, body: _Body, truncates: bool) -> tuple[Logits, int]:
    """Vectors of length 1, and the number of tokens that were read."""
    embedder, texts = model.embedder, []
    most = embedder.capacity
    if (body.dimensions or 0) > embedder.width:
        raise RefusalError(400, f"'dimensions' may be {embedder.width} at most.", "dimensions")
    for number, text in enumerate(body.texts):
        start = text[: _CHARACTERS_IN_A_TOKEN * most]
        tokens = embedder.tokenize(start) if isinstance(start, str) else start
        if not (tokens and 0 <= min(tokens) <= max(tokens) < embedder.vocabulary):
            message = f"Input {number} must be text, or ids from 0 to {embedder.vocabulary - 1}."
            raise RefusalError(400, message, "input")
        if len(tokens) > most or start != text:
            if not truncates:
                message = f"Input {number} has over {most} tokens. Split it, or set 'truncate'."
                raise RefusalError(400, message, "input", "context_length_exceeded")
            left_out("the end of a long input")
        texts.append([*tokens[:-1][: most - 1], tokens[-1]])
    vectors = embedder.embed(texts)[:, : body.dimensions]
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.maximum(lengths, np.float32(1e-12)), sum(map(len, texts))
