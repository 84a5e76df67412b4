"""The user's library of models: what it has, and how to add to it."""

from specchat.models.names import lasting, names_weights, resolve, resolve_pair
from specchat.models.registry import PairEntry, add_pair, load_registry, user_file
from specchat.models.store import Store
from specchat.reporting import Reporter
from specchat.runtime.advice import stronger_pair
from specchat.runtime.catalogue import Listing, describe, remove
from specchat.runtime.loading import Loader, Weights
from specchat.runtime.plan import obtain_pair
from specchat.settings.options import Settings

__all__ = [
    "Listing",
    "describe",
    "load_registry",
    "names_weights",
    "remove",
    "stronger_pair",
    "user_file",
]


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
