"""Finds the files that a `--draft` value stands for, and fetches them if it must."""

from dataclasses import dataclass, replace
from pathlib import Path

from specchat.errors import UserError
from specchat.loading.heads import check_head
from specchat.loading.vocabularies import read_graft
from specchat.loading.weights import Weights
from specchat.models.backend import backend_beside
from specchat.models.drafts import auto_drafts, traits_of
from specchat.models.heads import find_head
from specchat.models.names import names_weights, resolve
from specchat.models.registry import Source, load_registry
from specchat.models.store import Store
from specchat.reporting import Prefaced, size_text
from specchat.settings.options import PairSettings
from specchat.storage.cache import is_first_time
from specchat.storage.tuned import GRAFT, read_tuned

_TOO_QUICK_TO_MATTER = 50e6  # Bytes in a pass. Such a model outruns any reader with no draft.


@dataclass(frozen=True)
class DraftChoice:
    """For one target. Each call takes its caller's store, which knows if it may use the network."""

    settings: PairSettings
    source: Source
    target: Weights
    own: str | None
    """The draft that the pair's entry in the registry names."""
    is_new: bool
    """Whether the target has only now been fetched."""

    def find(self, draft: str, store: Store) -> Weights | None:
        """None if no model drafts. A part of the target has the target's path."""
        if draft != "auto":
            return self.named(draft, store)
        return self.tuned(store) or self.untuned(store)

    def is_optional(self, draft: str) -> bool:
        """What `auto` has found or must fetch is not worth failing for. Lookup takes its place."""
        own = self.own
        is_remote = not own or (names_weights(own) and not resolve(own, load_registry()).path)
        return draft == "auto" and is_remote

    def candidates(self) -> list[str]:
        """What `auto` stands for where no draft is tuned, the best first."""
        return [self.own] if self.own else auto_drafts(self.target.path, load_registry())

    def named(self, name: str, store: Store) -> Weights | None:
        if name in ("none", "lookup"):
            return None
        settings, path = self.settings, self.target.path
        device = settings.draft_device or settings.device
        if name == "mtp":
            path = self._mtp(store)
            name = name if path == self.target.path else path.stem
        elif names_weights(name):
            source = resolve(name, load_registry())
            asked = settings.draft_backend or backend_beside(source, path, device)
            name, path = source.name, store.obtain(source, asked, draft=True)
        placement = replace(self.target.placement.for_draft(), device=device, dtype=settings.dtype)
        draft = Weights.at(name, path, placement)
        if draft.head_kind:
            check_head(draft, self.target)
        return draft

    def tuned(self, store: Store) -> Weights | None:
        """The draft that was tuned for this target, if one has won its trial and is whole."""
        try:
            tuned = read_tuned(self.target.name)
            if tuned and tuned.gain and tuned.vocabulary == traits_of(self.target.path).vocabulary:
                read_graft(tuned.draft.with_name(GRAFT))
                return self.named(str(tuned.draft), store)
        except UserError as error:
            store.reporter.notice(f"The tuned draft is left out. {error}")
        return None

    def untuned(self, store: Store) -> Weights | None:
        """The first candidate that can be had. Any failure takes one line."""
        target, notice, failures = self.target, store.reporter.notice, list[UserError]()
        has_head = self.source.head or (self.is_new and self.source.gguf)
        if has_head and not self.own:
            self._fetch_head(store, only_mtp=False)
        for name in (names := self.candidates()):
            preface = (
                f"{name} is a small model that will draft for {target.name}, to make it faster. "
                "It is set up once. To do without it, use --draft lookup."
            )
            try:
                draft = self.named(name, replace(store, reporter=Prefaced(store.reporter, preface)))
            except UserError as error:
                if not self.is_optional("auto"):
                    raise
                failures.append(error)
                continue
            if failures and is_first_time(f"{name} stands in", target.path):
                notice(f"{name} drafts in place of {names[0]}. {failures[0]}")
            return draft
        size = traits_of(target.path).pass_bytes
        if failures:
            notice(f"Lookup drafts alone. {failures[-1]}")
        elif size > _TOO_QUICK_TO_MATTER and is_first_time("no draft", target.path):
            notice(
                f"Lookup drafts alone: {target.name} reads only {size_text(size)} for a token, so "
                "a draft model would cost more than it saves. A head would help: --draft FILE."
            )
        return None

    def _mtp(self, store: Store) -> Path:
        self._fetch_head(store, only_mtp=True)
        if found := find_head(self.target.path, only_mtp=True):
            return found
        raise UserError(
            f"{self.target.name} has no MTP head that llama.cpp runs, in a GGUF file or beside "
            "one. Name a head's file with --draft, or use --draft auto."
        )

    def _fetch_head(self, store: Store, only_mtp: bool) -> None:
        if self.target.takes_heads and not (store.offline or find_head(self.target.path, only_mtp)):
            try:
                store.fetch_head(self.source, only_mtp)
            except UserError as error:
                store.reporter.notice(f"No head was fetched. {error}")
