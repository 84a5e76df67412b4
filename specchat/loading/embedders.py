"""Finds, fetches and loads an embedding model."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from specchat import machine
from specchat.errors import UserError
from specchat.loading.plan import store_for
from specchat.loading.weights import free_on_gpu
from specchat.models.names import resolve
from specchat.models.registry import load_registry
from specchat.models.weights.gguf_file import read_header
from specchat.reporting import Reporter
from specchat.settings.options import Settings

if TYPE_CHECKING:
    from specchat.backends.llamacpp.embedder import Embedder

_POOLINGS = (1, 2, 3)  # The mean, the first token or the last.


@dataclass(frozen=True)
class EmbeddingModel:
    name: str
    path: Path
    embedder: "Embedder"


def load_embedding_model(name: str, settings: Settings, reporter: Reporter) -> EmbeddingModel:
    from specchat.backends.llamacpp.embedder import Embedder

    source = replace(resolve(name, load_registry()), safetensors=None)
    if not (source.path.is_file() if source.path else source.gguf):
        raise UserError(f"{name} is not a GGUF file. Give --embed one, or a repository of them.")
    header = read_header(path := store_for(settings, reporter).obtain(source, "llamacpp"))
    if header.of_model("pooling_type") not in _POOLINGS:
        raise UserError(f"{name} is no embedding model. Give it to -m, and not to --embed.")
    on_gpu = (free_on_gpu(settings.device) or 0) > 2 * header.size
    threads = settings.threads or machine.default_threads()
    return EmbeddingModel(source.name, path, Embedder(path, threads, on_gpu))
