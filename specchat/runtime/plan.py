"""Settles what a pair is made of, fetching its files if need be, before any of them loads."""

from dataclasses import dataclass, replace
from pathlib import Path

from specchat.errors import UserError
from specchat.models.drafts import auto_drafts
from specchat.models.names import names_weights, resolve, resolve_pair, split_type
from specchat.models.registry import Registry, Source, load_registry
from specchat.reporting import Reporter
from specchat.runtime import memory
from specchat.runtime.advice import stronger_pair
from specchat.runtime.auto_draft import explain_no_draft, obtain_draft, tuned_draft
from specchat.runtime.fitting import MakeRoom, fit_pair
from specchat.runtime.heads import check_head
from specchat.runtime.loading import Loader, Weights
from specchat.settings.options import LoadSettings
from specchat.storage.tuned import GRAFT


@dataclass(frozen=True)
class Plan:
    settings: LoadSettings
    name: str
    source: Source
    loader: Loader
    target: Weights
    context: int
    own_draft: str | None
    """What `--draft auto` stands for."""
    found_draft: bool
    """Whether that was found for the target, and named by no one. Lookup may take its place."""
    early_draft: Weights | None
    """The chosen draft model, if it can load while the target does."""
    short_of_memory: bool
    """Whether the chosen draft is left out."""
    untuned: str | None
    """What `auto` would stand for, where a tuned draft has taken its place."""

    def later_draft(self, name: str) -> Weights:
        """A draft model or a head for the loaded target, if there is memory for it."""
        if name == "mtp":
            draft = self.loader.mtp(self.source, self.target)
            if draft.path == self.target.path:
                return draft
        else:
            draft = self.loader.draft(name, self.target)
        if draft.footprint().needs(memory.DRAFT_CONTEXT) > draft.free_memory():
            raise UserError(
                f"There is not enough free memory for {name}. Use a smaller draft, or lookup."
            )
        return draft


def model_behind(draft: str, own_draft: str | None) -> str | None:
    """The name of the draft model or head that a `--draft` value stands for."""
    name = own_draft if draft == "auto" else draft
    return None if name in ("none", "lookup") else name


def obtain_pair(
    name: str, chosen: str, registry: Registry, loader: Loader, reporter: Reporter
) -> tuple[Weights, Weights | None, str | None]:
    """The target, the `chosen` draft if that has files, and the name that `auto` stands for."""
    source, own = resolve_pair(name, registry)
    # A draft that `auto` must fetch is not worth failing for.
    optional = chosen == "auto" and own and names_weights(own) and not resolve(own, registry).path
    needed = None if optional else model_behind(chosen, own)
    target, draft = loader.pair(source, split_type(name)[1], needed, fetch_head=own is None)
    if tuned := tuned_draft(target, loader, reporter):
        return target, tuned if chosen == "auto" else draft, str(tuned.path)
    names = [own] if own else auto_drafts(target.path, registry)
    if chosen == "auto" and not names:
        explain_no_draft(target, reporter)
    elif optional or (chosen == "auto" and not own and names[0] in registry.models):
        own, draft = obtain_draft(names, target, loader, reporter) or (None, None)
        return target, draft, own
    return target, draft, next(iter(names), None)


def plan_pair(settings: LoadSettings, reporter: Reporter, make_room: MakeRoom) -> Plan:
    registry = load_registry()
    name = settings.model or registry.default
    source, own_draft = resolve_pair(name, registry)
    loader = Loader(settings, registry, reporter)
    is_shipped_default = (settings.model, name, settings.draft) == (None, "smollm2", "auto")
    if is_shipped_default and not settings.offline and loader.is_first_use(source):
        reporter.notice(f"The default model is a small one. {stronger_pair(registry) or ''}")

    named = own_draft
    target, draft, own_draft = obtain_pair(name, settings.draft, registry, loader, reporter)
    found = named is None or own_draft != named
    if draft and draft.head_kind:
        check_head(draft, target)

    if settings.shares_context and not _has_cheap_slots(target):
        settings = replace(settings, slots=1)
    fit = fit_pair(name, target, draft, settings, registry, make_room)
    if fit.notice:
        reporter.notice(fit.notice)
    placement = replace(target.placement, cpu_experts=fit.cpu_experts, mapped=fit.mapped)
    if fit.gpu_layers is not None:
        placement = replace(placement, gpu_layers=fit.gpu_layers)
    target = replace(target, placement=placement)
    # A head needs the open target.
    early = draft if draft and fit.with_draft and not draft.head_kind else None
    left_out = bool(draft) and not fit.with_draft
    is_tuned = own_draft and Path(own_draft).with_name(GRAFT).exists()
    untuned = named or next(iter(auto_drafts(target.path, registry)), None) if is_tuned else None
    drafts = own_draft, found, early, left_out, untuned
    return Plan(settings, name, source, loader, target, fit.context, *drafts)


def _has_cheap_slots(target: Weights) -> bool:
    """A recurrent model needs states for each slot, and PyTorch on a GPU a whole cache."""
    if target.backend == "pytorch":
        return target.free_apart() is None
    return not target.footprint().is_recurrent
