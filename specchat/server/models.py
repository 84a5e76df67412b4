"""The pair that `-m` names, or else whichever downloaded pair a request names."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from specchat.api.llm import LLM
from specchat.errors import UserError
from specchat.loading.embedders import EmbeddingModel, load_embedding_model
from specchat.loading.memory import AGENT_CONTEXT
from specchat.models.names import resolve_pair
from specchat.models.registry import Registry, Source, load_registry
from specchat.models.store import Store
from specchat.models.weights.gguf_file import Header, read_header
from specchat.reporting import Reporter
from specchat.service.local import LocalService
from specchat.service.pool import ModelPool
from specchat.settings.defaults import DEFAULT_CONTEXT, KEEP_ALIVE
from specchat.settings.options import Settings
from specchat.storage.cache import is_first_time


class ServedModel(LLM):
    """One request's client of the local service. Some routes also need the model's tokens."""

    def __init__(self, service: LocalService, settings: Settings, reporter: Reporter) -> None:
        super().__init__(service, settings, reporter)
        self.pair = pair = service.scheduler(settings).pair
        name, self.sees = self.info.name, bool(pair.projector_file())
        self.tokenizer, self.slots = pair.tokenizer, pair.settings.slots
        self.public_name = self.info.weights_name if PurePath(name).is_absolute() else name
        """Clients are not told where a model's file lies."""


@dataclass(frozen=True)
class Listed:
    name: str
    path: Path
    context: int
    """For one that is not loaded, the least that it would get with memory to spare."""
    capabilities: Sequence[str]
    """In Ollama's words."""
    left_s: float | None
    """Until it is freed. None if it is not loaded."""


class Models:
    def __init__(
        self, settings: Settings, slots: int, reporter: Reporter, embeds: str | None = None
    ) -> None:
        self._embeds = embeds
        self.embedding: EmbeddingModel | None = None
        self._settings, self._reporter, self._registry = settings, reporter, load_registry()
        self._pool = ModelPool(slots=slots, long_context=True)

    @contextlib.contextmanager
    def loaded(self) -> Iterator[ServedModel]:
        """Only here may the default be downloaded. All are closed when the block ends."""
        if self._embeds:  # First, so that the default's context leaves room for it.
            self.embedding = load_embedding_model(self._embeds, self._settings, self._reporter)
        with self.open(None, may_download=True) as default:
            self.default, self._default_path = default.public_name, default.info.path
            if not self._settings.offline and is_first_time("projector", default.info.path):
                with contextlib.suppress(UserError):  # Text needs none.
                    default.pair.projector_file(False, self._reporter)
        is_over = threading.Event()
        threading.Thread(target=self._pool.expire_until, args=[is_over.is_set], daemon=True).start()
        try:
            yield default
        finally:
            is_over.set()
            if self.embedding:
                self.embedding.embedder.close()
            for model in self._pool.models:
                with contextlib.suppress(UserError):  # It has just been closed.
                    model.scheduler.close()

    def in_memory(self) -> list[str]:
        return [model.scheduler.pair.weights.name for model in self._pool.models]

    def names(self) -> list[str]:
        return [self.default, *filter(self._is_other, self._latest_registry().pairs)]

    def listed(self) -> list[Listed]:
        found = [self._listed(name) for name in self.names()]
        if one := self.embedding:
            found.append(Listed(one.name, one.path, one.embedder.capacity, ["embedding"], math.inf))
        return found

    def unload(self, name: str) -> None:
        """If it is idle. The next request for it loads it again."""
        path = self._listed(name).path
        self._pool.free(lambda model: model.scheduler.pair.weights.path == path)

    def open(
        self, name: object, may_download: bool = False, keep_s: float | None = None
    ) -> ServedModel:
        """Any name but a downloaded pair's stands for the default. The caller closes it."""
        own = self._settings
        settings = replace(own, offline=own.offline or not may_download, keep_alive=math.inf)
        if isinstance(name, str) and self._is_other(name):
            # A draft model, a template and a projector that were named are the default's.
            draft = own.draft if own.draft in ("none", "lookup") else "auto"
            keep_s = next(s for s in (keep_s, own.keep_alive, KEEP_ALIVE) if s is not None)
            settings = replace(settings, chat_template=None, mmproj=None)
            settings = replace(settings, model=name, draft=draft, keep_alive=keep_s)
        return ServedModel(LocalService(self._pool, self._reporter), settings, self._reporter)

    def _listed(self, name: str) -> Listed:
        is_default, store = name == self.default, Store(offline=True)
        source = Source(name) if is_default else resolve_pair(name, self._registry)[0]
        path = self._default_path if is_default else store.ready(source, self._settings.backend)
        assert path is not None
        for model in self._pool.models:
            if (pair := model.scheduler.pair).weights.path == path:
                can = _capabilities(pair.tokenizer.chat_template or "", bool(pair.projector_file()))
                left_s = math.inf if model.users else model.kept_until - time.monotonic()
                return Listed(name, path, pair.context.capacity, can, left_s)
        header = read_header(path) if path.is_file() else Header({}, 0)
        template = str(header.values.get("tokenizer.chat_template", ""))
        can = _capabilities(template, bool(store.projector(source, path)))
        longest = min(header.of_model("context_length", DEFAULT_CONTEXT), AGENT_CONTEXT)
        return Listed(name, path, self._settings.ctx_size or longest, can, None)

    def _is_other(self, name: str) -> bool:
        if self._settings.model or self._settings.rpc or name == self.default:
            return False
        if name in (registry := self._latest_registry()).pairs:
            with contextlib.suppress(UserError):  # Its file has moved.
                source = resolve_pair(name, registry)[0]
                return Store(offline=True).ready(source, self._settings.backend) is not None
        return False

    def _latest_registry(self) -> Registry:
        with contextlib.suppress(UserError):  # A mistake in it must not stop the loaded models.
            self._registry = load_registry()
        return self._registry


def _capabilities(template: str, sees: bool) -> list[str]:
    """Any model can fill in code, and any with a template can be asked to call tools."""
    has = {"tools": template, "thinking": "think" in template, "vision": sees}
    return ["completion", "insert", *filter(has.get, has)]
