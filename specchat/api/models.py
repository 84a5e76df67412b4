"""The user's library of models: what it has, and how to add to it."""

from specchat.api.resident import control
from specchat.errors import UserError
from specchat.models.names import lasting, names_weights, resolve, resolve_pair
from specchat.models.registry import PairEntry, add_pair, load_registry, user_file
from specchat.models.store import Store
from specchat.reporting import Reporter
from specchat.runtime.advice import stronger_pair, strongest_downloaded
from specchat.runtime.catalogue import Listing, describe, remove
from specchat.runtime.loading import Loader, Weights
from specchat.runtime.plan import obtain_pair
from specchat.settings.options import Settings
from specchat.storage.cache import is_first_time
from specchat.storage.documents import read_toml

__all__ = [
    "Listing",
    "describe",
    "load_registry",
    "names_weights",
    "remove",
    "stronger_pair",
    "user_file",
]


def pair_for_edits(settings: Settings, reporter: Reporter) -> str | None:
    """For a user who has named no model: edits take more than the shipped default can do."""
    registry = load_registry()
    if "default" in read_toml(user_file()):
        return None
    loaded = [model["name"] for model in (control.status() or {}).get("models", ())]
    if name := strongest_downloaded(registry, settings.backend, loaded):
        reporter.notice(f"Editing with {name}, the strongest pair here. -m names another.")
    elif is_first_time("a stronger pair for edits"):
        advice = stronger_pair(registry, "specchat models pull")
        reporter.notice(
            f"Editing with {registry.default}, a small model that gets many edits wrong. "
            + (advice or "A larger one does better, and `specchat models list` shows them.")
        )
    return name


def pull(settings: Settings, name: str, reporter: Reporter) -> list[Weights]:
    """Download and convert a pair's files, and check them."""
    registry = load_registry()
    loader, own = (
        Loader(settings.for_loading(), registry, reporter),
        resolve_pair(name, registry)[1],
    )
    # A pair's own draft is named, so that a failure to fetch it is an error.
    chosen = own or ("auto" if settings.draft == "auto" else "none")
    found = [*filter(None, obtain_pair(name, chosen, registry, loader, reporter)[:2])]
    for weights in found:
        weights.footprint()
    return found


def download(settings: Settings, reporter: Reporter) -> None:
    """Only fetch the files, which needs no backend."""
    registry, store = load_registry(), Store(settings.offline, reporter)
    target, own_draft = resolve_pair(settings.model, registry)
    store.download(target)
    draft = own_draft if settings.draft == "auto" else settings.draft
    if draft and names_weights(draft):
        store.download(resolve(draft, registry), draft=True)


def add(name: str, target: str, draft: str | None, about: str) -> None:
    for model in (target, draft) if draft and names_weights(draft) else (target,):
        resolve(model, load_registry())
    add_pair(name, PairEntry(lasting(target), draft and lasting(draft), about))


def target_name(name: str) -> str:
    """That of the model which `name` stands for. One whose files have moved keeps its own."""
    try:
        return resolve_pair(name, load_registry())[0].name
    except UserError:
        return name
