"""Fetches the draft that `--draft auto` stands for, and says so, or why there is none."""

from specchat.errors import UserError
from specchat.models.drafts import traits_of
from specchat.reporting import Reporter, size_text
from specchat.runtime.loading import Loader, Weights
from specchat.runtime.vocabularies import read_graft
from specchat.storage.cache import is_first_time
from specchat.storage.tuned import GRAFT, read_tuned

_TOO_QUICK_TO_MATTER = 50e6  # Bytes in a pass. Such a model outruns any reader with no draft.


def obtain_draft(
    names: list[str], target: Weights, loader: Loader, reporter: Reporter
) -> tuple[str, Weights] | None:
    """The first of these drafts that can be had. Any failure takes one line."""
    failures = []
    for name in names:
        preface = (
            f"{name} is a small model that will draft for {target.name}, to make it faster. "
            "It is set up once. To do without it, use --draft lookup."
        )
        try:
            draft = loader.draft(name, target, preface)
        except UserError as error:
            failures.append(error)
            continue
        if failures and is_first_time(f"{name} stands in", target.path):
            reporter.notice(f"{name} drafts in place of {names[0]}. {failures[0]}")
        return name, draft
    reporter.notice(f"Lookup drafts alone. {failures[-1]}")
    return None


def tuned_draft(target: Weights, loader: Loader, reporter: Reporter) -> Weights | None:
    """The draft that was tuned for this target, if one has won its trial and is whole."""
    try:
        tuned = read_tuned(target.name)
        if not (tuned and tuned.gain and tuned.vocabulary == traits_of(target.path).vocabulary):
            return None
        draft = loader.draft(str(tuned.draft), target)
        draft.footprint()
        read_graft(tuned.draft.with_name(GRAFT))
    except UserError as error:
        reporter.notice(f"The tuned draft is left out. {error}")
        return None
    return draft


def explain_no_draft(target: Weights, reporter: Reporter) -> None:
    pass_bytes = traits_of(target.path).pass_bytes
    if pass_bytes > _TOO_QUICK_TO_MATTER and is_first_time("no draft", target.path):
        reporter.notice(
            f"Lookup drafts alone: {target.name} reads only {size_text(pass_bytes)} for a token, "
            "so a draft model would cost more than it saves. A head would help: --draft FILE."
        )
