"""A loaded target with its drafters. The scheduler decodes with them."""

import contextlib
import logging
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from specchat.decoding.contracts import Context, Drafter, Model
from specchat.decoding.tokens import as_tokens
from specchat.drafters.head import HeadDrafter
from specchat.drafters.lookup import LookupDrafter
from specchat.drafters.recall import RecallDrafter
from specchat.errors import UserError
from specchat.models.formats.gguf_file import parts_of
from specchat.models.formats.sampling import recommended_sampling
from specchat.models.names import shallow_depth
from specchat.reporting import Quiet, Reporter
from specchat.runtime import machine, memory
from specchat.runtime.drafts import LoadedDraft, close, open_draft, paired
from specchat.runtime.fitting import MakeRoom
from specchat.runtime.heads import open_head
from specchat.runtime.loading import Weights
from specchat.runtime.plan import model_behind, plan_pair
from specchat.runtime.prefill import Prefiller, prefiller_for
from specchat.settings.options import LoadSettings
from specchat.storage.files import read_file
from specchat.text.tokenizer import Tokenizer

_log = logging.getLogger(__name__)


class Pair:
    def __init__(
        self,
        settings: LoadSettings,
        reporter: Reporter | None = None,
        make_room: MakeRoom = lambda _: None,
    ) -> None:
        """`make_room` is called once the files are in hand, and before free memory is measured."""
        self.reporter = reporter or Quiet()
        self.closed = self._released = False
        path = settings.chat_template
        template = path and read_file(path, None, self.reporter.notice).text
        self._plan = plan = plan_pair(settings, self.reporter, make_room)
        self.settings = plan.settings
        """The one record of how the pair drafts."""
        self.name, self.weights = plan.name, plan.target
        self.sampling = recommended_sampling(self.weights.path)
        self._own_draft, self._short_of_memory = plan.own_draft, plan.short_of_memory
        self._drafts: dict[str, LoadedDraft] = {}
        self._lookup = LookupDrafter()
        self._recall: list[Drafter] = []
        loading = f"Loading {self.name} ({self.weights.summary()})"
        with self.reporter.progress(loading), contextlib.ExitStack() as on_failure:
            self._load(plan.early_draft, plan.context, on_failure)
            self.load_draft(self.draft)
            on_failure.pop_all()
        if template:
            self.tokenizer: Tokenizer = replace(self.tokenizer, chat_template=template)
        _log.info("%s, with %d tokens of context", self.description, plan.context)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def draft(self) -> str:
        """The `--draft` value that is in effect."""
        return self._in_effect(self.settings.draft)

    @cached_property
    def longest_context(self) -> int:
        """What the target was trained on."""
        return self.weights.footprint().max_context

    @cached_property
    def code_draft(self) -> str:
        """What `auto` is for bare code, which a draft guesses worse once it is tuned to a chat."""
        if self._plan.untuned and self.tokenizer.chat_template:
            with contextlib.suppress(UserError):
                self.load_draft(self._plan.untuned)
                return self._plan.untuned
        return "auto"

    @property
    def description(self) -> str:
        return self.described(self.settings)

    @property
    def files(self) -> list[Path]:
        """Those that it has loaded."""
        weights = [self.weights.path, *(one.path for one in self._drafts.values() if one.path)]
        parts = [path.with_name(name) for path in weights for name in parts_of(path.name)]
        return [*parts, *filter(None, [self.settings.chat_template])]

    def described(self, chosen: LoadSettings) -> str:
        drafters = [drafter.name for drafter in self.drafters(chosen.draft, chosen.lookup)]
        drafters = [name for name in drafters if name != RecallDrafter.name]  # It is lookup too.
        drafting = f"drafted by {' and '.join(drafters)}" if drafters else "no draft"
        return f"{self.weights.name} ({self.target.setup}), {drafting}"

    def check_open(self) -> None:
        if self._released or self.closed:
            raise UserError(f"{self.name} has been closed. Read its replies before closing it.")

    def drafters(self, draft: str, lookup: bool | None = None) -> list[Drafter]:
        """For a `--draft` value. A draft model comes first, and is loaded if need be."""
        draft, lookup = self._in_effect(draft), self.settings.lookup if lookup is None else lookup
        loaded = self.load_draft(draft)
        looks_up = draft == "lookup" or (lookup and draft != "none")
        return [*([loaded.drafter] if loaded else []), *[self._lookup, *self._recall] * looks_up]

    def prefillers(self) -> list[Prefiller]:
        """The target, and then the draft model that is in use."""
        draft = self._drafts.get(self.draft_model_name(self.draft) or "")
        return [self.prefiller, *([draft.prefiller] if draft and draft.prefiller else [])]

    def draft_model_name(self, draft: str) -> str | None:
        return model_behind(draft, self._own_draft)

    def load_draft(self, draft: str) -> LoadedDraft | None:
        """The draft model that a `--draft` value stands for. It stays loaded until released."""
        name = self.draft_model_name(draft)
        if name is not None and name not in self._drafts:
            try:
                self._drafts[name] = self._load_named(name)
            except UserError as error:
                if not (draft == "auto" and self._plan.found_draft):
                    raise
                self._own_draft = name = None
                self.reporter.notice(f"Lookup drafts alone. {error}")
        return self._drafts[name] if name else None

    def remember(self, texts: Sequence[str]) -> None:
        """Let lookup draft from these texts too, in place of those given before."""
        self._recall = [RecallDrafter(self.tokenizer, texts)] if texts else []

    def use_draft(self, draft: str) -> None:
        """Switch drafts. The last draft model stays loaded until another takes its place."""
        if self.load_draft(draft):
            self.release_drafts(keep=self.draft_model_name(draft))
        self.settings, self._short_of_memory = replace(self.settings, draft=draft), False

    def release_drafts(self, keep: str | None = None) -> None:
        for name in [name for name in self._drafts if name != keep]:
            loaded = self._drafts.pop(name)
            loaded.context.close()
            if loaded.model is not self.target:
                loaded.model.close()

    def clear_caches(self, target: bool = True) -> None:
        self._lookup = LookupDrafter()
        if target:
            self.context.clear()
        for draft in self._drafts.values():
            draft.context.clear()

    def forget(self, slots: Collection[int]) -> None:
        self._lookup = LookupDrafter()
        drafts = [draft.prefiller for draft in self._drafts.values() if draft.prefiller]
        for model in (self.prefiller, *drafts):
            for slot in slots:
                model.context.cut_back(as_tokens(), slot)
        for draft in self._drafts.values():
            if not draft.prefiller:
                draft.context.clear()

    def focus(self, slots: Collection[int]) -> None:
        self.context.focus(slots)
        for draft in self._drafts.values():
            draft.context.focus(slots)

    def relieve_memory(self) -> None:
        """Between replies: if memory has run short, the draft model goes first."""
        if self._drafts and machine.free_memory() < memory.WORKING_MEMORY:
            self.release_drafts()
            self._short_of_memory = True
            self.reporter.notice(
                "Memory is short, so the draft model was released. Lookup goes on drafting."
            )

    def release_weights(self) -> None:
        """Run no more passes. Prompts that are stored after this reuse the weights' memory."""
        self._released = True
        self.target.release_weights()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            with contextlib.ExitStack() as closing:
                closing.callback(close, self.target, self.context)
                self.release_drafts()

    def _in_effect(self, draft: str) -> str:
        """Lookup stands in for the chosen draft model while there is no memory for that."""
        left_out = self._short_of_memory and draft == self.settings.draft != "none"
        return "lookup" if left_out else draft

    def _load_named(self, name: str) -> LoadedDraft:
        room = self.context.capacity, self.settings
        if depth := shallow_depth(name, self.target.layers):
            opened = open_draft(self.target.shallow(depth), *room)
            return paired(f"shallow:{depth}", self.weights.path, self.target, *opened)
        weights = self._plan.later_draft(name)
        if name == "mtp" or weights.head_kind:
            model, head, weight = open_head(
                weights, self.weights, self.target, self.context, self.reporter
            )
            drafter = HeadDrafter(weights.name, head, weight)
            return LoadedDraft(model, head, drafter, path=weights.path)
        opened = open_draft(weights.load(self.reporter), *room)
        return paired(weights.name, weights.path, self.target, *opened)

    def _load(self, draft: Weights | None, capacity: int, on_failure: contextlib.ExitStack) -> None:
        """Native memory is not collected, so all that loads is closed again `on_failure`."""

        def load_draft(draft: Weights) -> tuple[Model, Context]:
            opened = open_draft(draft.load(self.reporter), capacity, self.settings)
            on_failure.callback(close, *opened)
            return opened

        with ThreadPoolExecutor(1) as aside:
            early = None
            if draft and draft.loads_in_parallel and self.weights.loads_in_parallel:
                early = aside.submit(load_draft, draft)
            self.target = self.weights.load(self.reporter)
            on_failure.callback(self.target.close)
            self.tokenizer = self.target.tokenizer
            self.context = self.target.open(
                capacity, self.settings.slots, self.settings.total_capacity(capacity)
            )
            on_failure.callback(self.context.close)
            name, path = self.weights.name, self.weights.path
            self.prefiller = prefiller_for(name, path, self.target, self.context)
            if draft:
                opened = early.result() if early else load_draft(draft)
                loaded = paired(draft.name, draft.path, self.target, *opened)
                self._drafts[str(self.draft_model_name(self.draft))] = loaded
