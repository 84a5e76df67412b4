"""A loaded target with its drafts. The scheduler decodes with them."""

import contextlib
import logging
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self, TypeAlias

from specchat import machine
from specchat.backends.model import Model, Picture, Projector
from specchat.decoding.contracts import Drafter
from specchat.drafters.lookup import LookupDrafter
from specchat.drafters.recall import RecallDrafter
from specchat.errors import UserError
from specchat.loading import memory
from specchat.loading.drafts import LoadedDraft, open_draft
from specchat.loading.fitting import MakeRoom
from specchat.loading.plan import plan_pair, store_for
from specchat.loading.prefill import Prefiller, prefiller_for
from specchat.loading.weights import Weights
from specchat.models.names import shallow_depth
from specchat.models.store import Store
from specchat.models.weights.gguf_file import read_header
from specchat.models.weights.sampling import recommended_sampling
from specchat.reporting import Quiet, Reporter, size_text
from specchat.settings.options import LoadSettings, PairSettings
from specchat.storage.cache import file_identity
from specchat.storage.files import read_file
from specchat.text.tokenizer import Tokenizer

_log = logging.getLogger(__name__)

Call: TypeAlias = Callable[[Callable[[], None]], None]
"""Runs its argument between two passes."""


@dataclass(frozen=True)
class Drafting:
    """Jobs share a pass if they are drafted alike."""

    draft: Weights | None = None
    looks_up: bool = False
    length: int | None = None


class Pair:
    def __init__(
        self,
        settings: LoadSettings,
        reporter: Reporter = Quiet(),
        make_room: MakeRoom = lambda _: None,
    ) -> None:
        """`make_room` is called once the files are in hand, and before free memory is measured."""
        path = settings.chat_template
        template = path and read_file(path, None, reporter.notice).text
        plan = plan_pair(settings, reporter, make_room)
        self.settings, self.name, self.choice = plan.settings, plan.name, plan.choice
        self.weights = weights = plan.choice.target
        self.sampling, self.closed = recommended_sampling(weights.path), False
        self.drafts: dict[Weights, LoadedDraft] = {}
        self._found = {(settings.draft, settings.offline, False): plan.draft}
        self._left_out = set() if plan.fit.with_draft else {plan.draft}
        self._projector: Projector | None = None
        self._stamps: dict[Path, str] = {}
        self._watch(*weights.files, *filter(None, [path]))
        if (folder := plan.choice.source.path) and folder.is_dir():  # It may have been converted.
            self._watch(*filter(Path.is_file, folder.glob("*")))
        about = f"{weights.runner}, {size_text(weights.footprint().weights)}"
        with reporter.progress(f"Loading {self.name} ({about})"), contextlib.ExitStack() as closing:
            self._load(
                plan.draft if plan.fit.with_draft else None, plan.fit.context, reporter, closing
            )
            description = self.describe(self.drafting(settings, reporter))
            self._closing = closing.pop_all()
        if template:
            self.tokenizer: Tokenizer = replace(self.tokenizer, chat_template=template)
        _log.info(
            "%s, with %d tokens of context, from %s", description, plan.fit.context, weights.path
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def longest_context(self) -> int:
        """What the target was trained on."""
        return self.weights.footprint().max_context

    def changed_files(self) -> list[Path]:
        """Of those that it was loaded from. A deleted one is among them."""
        stamps = [*self._stamps.items()]
        return [path for path, old in stamps if not path.exists() or file_identity(path) != old]

    def drafting(
        self,
        settings: PairSettings,
        reporter: Reporter = Quiet(),
        is_code: bool = False,
        call: Call = lambda work: work(),
    ) -> Drafting:
        """How a task with these settings is drafted. Its draft is fetched and loaded if need be."""
        if self.drafts and machine.free_memory() < memory.WORKING_MEMORY:
            self._left_out |= {*self.drafts}
            call(self.release_drafts)
            reporter.notice(
                "Memory is short, so the draft model was released. Lookup drafts alone."
            )
        draft = self._find(key := (settings.draft, settings.offline, is_code), reporter)
        if draft in self._left_out and draft and not self._has_room(draft, to_spare=True):
            draft = None
        try:
            if draft and draft not in self.drafts:
                call(partial(self._load_draft, draft, reporter))
        except UserError as error:
            if not self.choice.is_optional(settings.draft):
                raise
            draft = self._found[key] = None
            reporter.notice(f"Lookup drafts alone. {error}")
        looks_up = settings.draft != "none" and (settings.lookup or not draft)
        return Drafting(draft, looks_up, settings.draft_length)

    def drafters(self, drafting: Drafting) -> list[Drafter]:
        """A draft model comes first, unless it has been released meanwhile."""
        loaded = drafting.draft and self.drafts.get(drafting.draft)
        return [*([loaded.drafter] if loaded else []), *self._lookups * drafting.looks_up]

    def describe(self, drafting: Drafting) -> str:
        names = [one.name for one in self.drafters(drafting) if one.name != RecallDrafter.name]
        how = f"drafted by {' and '.join(names)}" if names else "no draft"
        return f"{self.weights.name} ({self.target.setup}), {how}"

    def prefillers(self, drafting: Drafting | None = None) -> list[Prefiller]:
        """The target, and then that draft model, or by default each."""
        drafts = (one for key, one in self.drafts.items() if not drafting or key == drafting.draft)
        return [self.prefiller, *(draft.prefiller for draft in drafts if draft.prefiller)]

    def projector_file(self, offline: bool = True, reporter: Reporter = Quiet()) -> Path | None:
        store = Store(offline, reporter)
        return self.settings.mmproj or store.projector(self.choice.source, self.weights.path)

    def load_projector(self, offline: bool, reporter: Reporter, call: Call) -> None:
        """If the model has one, which is fetched if need be."""

        def load(path: Path) -> None:
            if not self._projector:
                read_header(path)  # A damaged file must not reach native code.
                self._projector = self.target.open_projector(path, self.context)
                self._closing.callback(self._projector.close)
                self._watch(path)

        if not self._projector and (path := self.projector_file(offline, reporter)):
            call(partial(load, path))

    def picture(self, data: bytes) -> Picture:
        if not self._projector:
            raise UserError(
                f"{self.weights.name} cannot see images, since it has no projector here. "
                "Use a model that can, such as -m smolvlm or -m gemma4-small, or give --mmproj."
            )
        return self._projector.picture(data)

    def release_drafts(self) -> None:
        while self.drafts:
            self.drafts.popitem()[1].closing.close()

    def forget(self, slots: Collection[int] | None = None, target: bool = True) -> None:
        """Keep nothing of these slots, by default all, in any drafter or in the `target`."""
        drafters = [*self._lookups, *(draft.drafter for draft in self.drafts.values())]
        for slot in range(self.settings.slots) if slots is None else slots:
            for drafter in drafters:
                drafter.forget(slot)
            if target:
                self.context.forget(slot)
            if target and self._projector:
                self._projector.forget()

    def focus(self, slots: Collection[int]) -> None:
        self.context.focus(slots)
        for draft in self.drafts.values():
            draft.context.focus(slots)

    def close(self) -> None:
        self.closed = True
        self._closing.close()

    def _find(self, key: tuple[str, bool, bool], reporter: Reporter) -> Weights | None:
        """A draft guesses bare code worse once it is tuned to a chat, so code keeps the untuned."""
        name, offline, is_code = key
        if (online := (name, False, is_code)) in self._found:
            return self._found[online]
        if key not in self._found:
            store = replace(store_for(self.settings, reporter), offline=offline)
            if not is_code:
                found = self.choice.find(name, store)
            else:
                found = self._find((name, offline, False), reporter)
                if name == "auto" and found and found.graft and self.tokenizer.chat_template:
                    found = self.choice.untuned(replace(store, reporter=Quiet())) or found
            self._found[key] = found
        return self._found[key]

    def _has_room(self, draft: Weights, to_spare: bool = False) -> bool:
        """One that was left out comes back only if the target could then fill its context."""
        needs = draft.footprint().needs(memory.DRAFT_CONTEXT) * (not draft.is_part)
        if to_spare:
            needs += self.weights.footprint().cache(self.context.capacity) + memory.WORKING_MEMORY
        return needs <= draft.free_memory()

    def _load(
        self,
        draft: Weights | None,
        capacity: int,
        reporter: Reporter,
        closing: contextlib.ExitStack,
    ) -> None:
        """Native memory is not collected, so all that loads goes on `closing`."""
        with ThreadPoolExecutor(1) as aside, contextlib.ExitStack() as on_failure:
            early = None
            is_model = draft and not (draft.is_part or draft.head_kind)
            if draft and is_model and draft.loads_in_parallel and self.weights.loads_in_parallel:
                early = aside.submit(draft.load, reporter)
                on_failure.callback(lambda: None if early.exception() else early.result().close())
            self.target = self.weights.load(reporter)
            closing.callback(self.target.close)
            self.tokenizer, room = self.target.tokenizer, self.settings.total_capacity(capacity)
            self.context = self.target.open(capacity, self.settings.slots, room)
            closing.callback(self.context.close)
            closing.callback(self.release_drafts)
            self.prefiller = prefiller_for(self.weights, self.target, self.context)
            self._lookups: list[Drafter] = [LookupDrafter(), RecallDrafter(self.tokenizer)]
            on_failure.pop_all()
        if draft and is_model:
            self._open(draft, early.result() if early else draft.load(reporter))

    def _load_draft(self, draft: Weights, reporter: Reporter) -> None:
        if draft in self.drafts:
            return
        if not self._has_room(draft):
            self.release_drafts()
        if not self._has_room(draft):
            raise UserError(
                f"There is not enough free memory for {draft.name}. Use a smaller draft, or lookup."
            )
        if not draft.is_part:
            self._open(draft, draft.load(reporter))
        elif depth := shallow_depth(draft.name, self.target.layers):
            self._open(draft, self.target.shallow(depth))
        else:
            self._open(draft, self.target)

    def _open(self, draft: Weights, model: Model) -> None:
        self._watch(*draft.files)
        self._left_out.discard(draft)
        target = self.weights, self.target, self.context
        self.drafts[draft] = open_draft(draft, model, *target, self.settings)

    def _watch(self, *files: Path) -> None:
        self._stamps = {path: file_identity(path) for path in files} | self._stamps
