"""The pair that `-m` names, or else whichever downloaded pair a request names."""

import contextlib
import math
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from specchat.api.llm import LLM
from specchat.errors import UserError
from specchat.models.names import resolve_pair
from specchat.models.registry import Registry, load_registry
from specchat.models.store import Store
from specchat.reporting import Reporter
from specchat.service.local import LocalService
from specchat.service.pool import ModelPool
from specchat.settings.defaults import KEEP_ALIVE
from specchat.settings.options import Settings


class ServedModel(LLM):
    """One request's client of the local service. Some routes also need the model's tokens."""

    def __init__(self, service: LocalService, settings: Settings, reporter: Reporter) -> None:
        super().__init__(service, settings, reporter)
        pair, name = service.scheduler(settings).pair, self.info.name
        self.tokenizer, self.slots = pair.tokenizer, pair.settings.slots
        self.public_name = self.info.weights_name if PurePath(name).is_absolute() else name
        """Clients are not told where a model's file lies."""


class Models:
    def __init__(self, settings: Settings, slots: int, reporter: Reporter) -> None:
        self._settings, self._reporter, self._registry = settings, reporter, load_registry()
        self._pool = ModelPool(slots=slots, long_context=True)

    @contextlib.contextmanager
    def loaded(self) -> Iterator[ServedModel]:
        """Only here may the default be downloaded. All are closed when the block ends."""
        with self.open(None, may_download=True) as default:
            self.default = default.public_name
        is_over = threading.Event()
        threading.Thread(target=self._pool.expire_until, args=[is_over.is_set], daemon=True).start()
        try:
            yield default
        finally:
            is_over.set()
            for model in self._pool.models:
                with contextlib.suppress(UserError):  # It has just been closed.
                    model.scheduler.close()

    def in_memory(self) -> list[str]:
        return [model.scheduler.pair.weights.name for model in self._pool.models]

    def names(self) -> list[str]:
        return [self.default, *filter(self._is_other, self._latest_registry().pairs)]

    def open(self, name: object, may_download: bool = False) -> ServedModel:
        """Any name but a downloaded pair's stands for the default. The caller closes it."""
        own = self._settings
        settings = replace(own, offline=own.offline or not may_download, keep_alive=math.inf)
        if isinstance(name, str) and self._is_other(name):
            # A draft model and a template that were named are the default's.
            draft = own.draft if own.draft in ("none", "lookup") else "auto"
            keep_s = KEEP_ALIVE if own.keep_alive is None else own.keep_alive
            settings = replace(
                settings, model=name, draft=draft, chat_template=None, keep_alive=keep_s
            )
        return ServedModel(LocalService(self._pool, self._reporter), settings, self._reporter)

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
