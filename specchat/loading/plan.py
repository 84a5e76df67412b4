"""Settles what a pair is made of, fetching its files if need be, before any of them loads."""

from dataclasses import dataclass, replace

from specchat import machine
from specchat.backends.placement import Placement
from specchat.errors import UserError
from specchat.loading.advice import stronger_pair
from specchat.loading.draft_choice import DraftChoice
from specchat.loading.fitting import MakeRoom, fit_pair
from specchat.loading.memory import Fit
from specchat.loading.weights import Weights
from specchat.models.backend import target_as_asked
from specchat.models.names import names_weights, resolve, resolve_pair, split_type
from specchat.models.registry import load_registry
from specchat.models.store import Store
from specchat.models.weights.folder import generation_config
from specchat.models.weights.gguf_file import read_header
from specchat.reporting import Reporter
from specchat.settings.options import LoadSettings, PairSettings


@dataclass(frozen=True)
class Plan:
    settings: LoadSettings
    name: str
    choice: DraftChoice
    """It has the target."""
    draft: Weights | None
    fit: Fit


def plan_pair(settings: LoadSettings, reporter: Reporter, make_room: MakeRoom) -> Plan:
    registry = load_registry()
    name, choice = settings.model or registry.default, obtain_target(settings, reporter)
    target, draft = choice.target, choice.find(settings.draft, store_for(settings, reporter))
    if settings.shares_context and not target.has_cheap_slots:
        settings = replace(settings, slots=1)
    fit = fit_pair(name, target, draft, settings, registry, make_room)
    if fit.notice:
        reporter.notice(fit.notice)
    placement = replace(target.placement, cpu_experts=fit.cpu_experts, mapped=fit.mapped)
    if fit.gpu_layers is not None:
        placement = replace(placement, gpu_layers=fit.gpu_layers)
    choice = replace(choice, target=replace(target, placement=placement))
    return Plan(replace(settings, slots=fit.slots or settings.slots), name, choice, draft, fit)


def store_for(settings: PairSettings, reporter: Reporter) -> Store:
    return Store(settings.offline, reporter, settings.trust_remote_code)


def obtain_target(settings: PairSettings, reporter: Reporter) -> DraftChoice:
    """A mistake in a draft's name, or a missing worker, does not wait for the download."""
    registry, store = load_registry(), store_for(settings, reporter)
    name = settings.model or registry.default
    named, own = resolve_pair(name, registry)
    source, backend, dtype = target_as_asked(named, split_type(name)[1], settings)
    if (draft := own if settings.draft == "auto" else settings.draft) and names_weights(draft):
        resolve(draft, registry)
    placement = replace(_placement(settings, reporter), dtype=dtype)
    is_new = not store.ready(source, backend)
    is_shipped_default = (settings.model, name, settings.draft) == (None, "smollm2", "auto")
    if is_new and is_shipped_default and not settings.offline:
        reporter.notice(f"The default model is a small one. {stronger_pair(registry) or ''}")
    target = Weights.at(source.name, store.obtain(source, backend), placement)
    if (folder := source.path or target.path).is_dir():
        generation_config(folder, reporter.notice)
    if advice := not backend and target.advice():
        reporter.notice(advice)
    if target.head_kind:
        raise UserError(
            f"{source.name} is a draft head ({target.head_kind}), and no model by itself. "
            "Give its target to -m, and the head to --draft."
        )
    if target.path.is_file() and read_header(target.path).of_model("pooling_type"):
        raise UserError(f"{source.name} only gives embeddings. Serve it with: serve --embed {name}")
    return DraftChoice(settings, source, target, own, is_new)


def _placement(settings: PairSettings, reporter: Reporter) -> Placement:
    threads = settings.threads or machine.default_threads()
    if threads > (usable := machine.usable_processors()):
        reporter.notice(
            f"--threads {threads} is lowered to {usable}, the number of processors that "
            "specchat may use. More threads would wait for each other."
        )
    placement = Placement(
        min(threads, usable),
        settings.device,
        trust_remote_code=settings.trust_remote_code,
        gpu_layers=settings.gpu_layers,
        workers=settings.rpc,
        small_cache=settings.kv_type == "q8_0",
    )
    if settings.rpc:
        from specchat.backends.llamacpp.devices import workers_of

        workers_of(placement)
    return placement
