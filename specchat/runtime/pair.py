"""A loaded target with its drafters: everything that a task needs in order to decode."""

import contextlib
import logging
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from types import TracebackType
from typing import Self

from specchat.decoding.contracts import Context, Drafter, Model
from specchat.decoding.engine import Engine
from specchat.decoding.pacer.pacer import Pacer
from specchat.decoding.tokens import Tokens, as_tokens
from specchat.drafters.head import HeadDrafter
from specchat.drafters.lookup import LookupDrafter
from specchat.drafters.recall import RecallDrafter
from specchat.errors import UserError
from specchat.models import ollama
from specchat.models.names import shallow_depth
from specchat.reporting import Quiet, Reporter
from specchat.runtime import machine, memory
from specchat.runtime.drafts import LoadedDraft, close, open_draft, paired
from specchat.runtime.heads import open_head
from specchat.runtime.loading import Weights
from specchat.runtime.plan import model_behind, plan_pair
from specchat.runtime.prefill import Prefiller, prefiller_for
from specchat.runtime.profiles import load_profile, profile_path, save_profile
from specchat.runtime.prompt_cache import PromptCache
from specchat.settings.options import Choice
from specchat.storage.files import read_file
from specchat.text.template import ChatTemplate

_log = logging.getLogger(__name__)


class Pair:
    def __init__(
        self,
        choice: Choice,
        reporter: Reporter | None = None,
        make_room: Callable[[], None] = lambda: None,
    ) -> None:
        """`make_room` is called once the files are in hand, and before free memory is measured."""
        self.choice = choice
        """The one record of how the pair drafts. `use_draft` and `draft_length` change it."""
        self.reporter = reporter or Quiet()
        self.prompts: PromptCache | None = None
        """The prompt cache, once `keep_prompts` has been called."""
        self._turn, self._retired, self._closed = threading.RLock(), False, False
        self._template_source = (
            choice.chat_template
            and read_file(choice.chat_template, None, self.reporter.notice).text
        )
        self._plan = plan = plan_pair(choice, self.reporter, make_room)
        self.name, self.weights = plan.name, plan.target
        self._own_draft, self._short_of_memory = plan.own_draft, plan.short_of_memory
        self._drafts: dict[str, LoadedDraft] = {}
        self._lookup = LookupDrafter()
        self._recall: list[Drafter] = []
        loading = f"Loading {self.name} ({self.weights.summary()})"
        with self.reporter.progress(loading), contextlib.ExitStack() as on_failure:
            self._load(plan.early_draft, plan.context, on_failure)
            self.load_draft(self.draft)
            on_failure.pop_all()
        _log.info("%s, with %d tokens of context", self.description, plan.context)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    @property
    def draft(self) -> str:
        """The `--draft` value that is in effect."""
        return self._in_effect(self.choice.draft)

    @draft.setter
    def draft(self, draft: str) -> None:
        self.choice, self._short_of_memory = replace(self.choice, draft=draft), False

    @property
    def draft_length(self) -> int | None:
        return self.choice.draft_length

    @draft_length.setter
    def draft_length(self, length: int | None) -> None:
        self.choice = replace(self.choice, draft_length=length)

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold this around a use of the models, if other threads may use or close them."""
        with self._turn:
            self.check_open()
            yield

    def check_open(self) -> None:
        if self._retired or self._closed:
            raise UserError(f"{self.name} has been closed. Read its replies before closing it.")

    def engine(
        self, draft: str | None = None, length: int | None = None, lookup: bool | None = None
    ) -> Engine:
        """An engine over the pair's own caches. With no `draft`, it drafts as the user chose."""
        if draft is None:
            draft, length = self.draft, self.draft_length
        drafters = self._drafters(self._in_effect(draft), lookup)
        return Engine(self.context, self.tokenizer, drafters, self.pacer, length)

    @property
    def is_recurrent(self) -> bool:
        """Whether the target or its draft model has a state that cannot be cut short."""
        return any(model.context.recurrent for model in self._prefillers())

    @property
    def has_template(self) -> bool:
        return bool(self._template_source or self.tokenizer.chat_template)

    @cached_property
    def template(self) -> ChatTemplate:
        source = self._template_source or self.tokenizer.chat_template
        if source is None and ollama.is_blob(self.weights.path):
            raise ollama.without_template(self.name, self.weights.path)
        if source is None:
            raise UserError(
                f"{self.name} has no chat template, so it is probably a base model. "
                "Use `complete` or `generate --raw`, or give one with --chat-template FILE."
            )
        return ChatTemplate(source, self.tokenizer)

    @property
    def description(self) -> str:
        drafters = [drafter.name for drafter in self._drafters(self.draft)]
        drafters = [name for name in drafters if name != RecallDrafter.name]  # It is lookup too.
        drafting = f"drafted by {' and '.join(drafters)}" if drafters else "no draft"
        return f"{self.weights.name} ({self.target.setup}), {drafting}"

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

    def keep_prompts(self, limit: float, least_s: float) -> PromptCache:
        self.prompts = self.prompts or PromptCache(self._exporters, limit, least_s)
        return self.prompts

    def read_ahead(self, tokens: Sequence[int], restore: bool = True) -> Iterator[None]:
        """Have the target, and then its draft model, read `tokens`. It pauses after each pass."""
        if self.prompts and restore:
            self.prompts.restore(tokens)
        for model in self._prefillers():
            yield from model.read(as_tokens(tokens))

    def copy_slot(self, tokens: Tokens, source: int, result: int) -> None:
        """Spare the slot `result` the reading of `tokens`, if `source` has them to give."""
        self._prefiller.context.copy_slot(tokens, source, result)

    def use_draft(self, draft: str) -> None:
        """Switch drafts. The last draft model stays loaded until another takes its place."""
        if self.load_draft(draft):
            self.release_drafts(keep=self.draft_model_name(draft))
        self.draft = draft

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

    def retire(self) -> None:
        """Run no more passes. Prompts that are stored after this reuse the weights' memory."""
        with self._turn:
            self._retired = True
            self.target.retire()

    def close(self) -> None:
        with self._turn, contextlib.ExitStack() as closing:
            if self._closed:
                return
            self._closed = True
            if self.prompts:
                closing.callback(self.prompts.close)
            closing.callback(close, self.target, self.context)
            closing.callback(self.release_drafts)
            save_profile(self._profile_path, self.pacer.profile)
            if self.prompts:
                self.retire()
                self.prompts.store()

    def _exporters(self) -> list[Prefiller]:
        return [model for model in self._prefillers() if model.context.exports]

    def _prefillers(self) -> list[Prefiller]:
        """The target, and then the draft model that is in use."""
        draft = self._drafts.get(self.draft_model_name(self.draft) or "")
        return [self._prefiller, *([draft.prefiller] if draft and draft.prefiller else [])]

    def _in_effect(self, draft: str) -> str:
        """Lookup stands in for the chosen draft model while there is no memory for that."""
        left_out = self._short_of_memory and draft == self.choice.draft != "none"
        return "lookup" if left_out else draft

    def _drafters(self, draft: str, lookup: bool | None = None) -> list[Drafter]:
        loaded = self.load_draft(draft)
        drafters = [loaded.drafter] if loaded else []
        if draft == "lookup" or (
            draft != "none" and (self.choice.lookup if lookup is None else lookup)
        ):
            drafters += [self._lookup, *self._recall]
        return drafters

    def _load_named(self, name: str) -> LoadedDraft:
        room = self.context.capacity, self.choice.slots
        if depth := shallow_depth(name, self.target.layers):
            opened = open_draft(self.target.shallow(depth), *room)
            return paired(f"shallow:{depth}", self.weights.path, self.target, *opened)
        weights = self._plan.later_draft(name)
        if name == "mtp" or weights.head_kind:
            model, head, weight = open_head(
                weights, self.weights, self.target, self.context, self.reporter
            )
            return LoadedDraft(model, head, HeadDrafter(weights.name, head, weight))
        opened = open_draft(weights.load(self.reporter), *room)
        return paired(weights.name, weights.path, self.target, *opened)

    def _load(self, draft: Weights | None, capacity: int, on_failure: contextlib.ExitStack) -> None:
        """Native memory is not collected, so all that loads is closed again `on_failure`."""

        def load_draft(draft: Weights) -> tuple[Model, Context]:
            opened = open_draft(draft.load(self.reporter), capacity, self.choice.slots)
            on_failure.callback(close, *opened)
            return opened

        with ThreadPoolExecutor(1) as aside:
            early = None
            if draft and draft.loads_in_parallel and self.weights.loads_in_parallel:
                early = aside.submit(load_draft, draft)
            self.target = self.weights.load(self.reporter)
            on_failure.callback(self.target.close)
            self.tokenizer = self.target.tokenizer
            self.context = self.target.open(capacity, self.choice.slots)
            on_failure.callback(self.context.close)
            name, path = self.weights.name, self.weights.path
            self._prefiller = prefiller_for(name, path, self.target, self.context)
            self._profile_path = profile_path(path, self.target.setup)
            self.pacer = Pacer(load_profile(self._profile_path))
            if draft:
                opened = early.result() if early else load_draft(draft)
                loaded = paired(draft.name, draft.path, self.target, *opened)
                self._drafts[str(self.draft_model_name(self.draft))] = loaded
