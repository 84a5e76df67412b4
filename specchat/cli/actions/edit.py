"""`specchat edit`. Input is checked before any model is loaded."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from specchat.api import edits
from specchat.api.edits import Edit, EditStream, Proposal
from specchat.api.events import Request, Tally
from specchat.api.llm import LLM
from specchat.cli.actions.steps import read, reply, report_written
from specchat.errors import UserError
from specchat.settings.options import Settings
from specchat.storage.files import TextFile, files_to_edit
from specchat.terminal.hunks import chosen, print_diffs
from specchat.terminal.loading import with_room
from specchat.terminal.output import TerminalReporter, print_json, say
from specchat.terminal.stdin import can_ask


def edit(
    settings: Settings,
    paths: Sequence[Path],
    instruction: str,
    lines: str | None,
    write: bool,
    as_json: bool,
    context_paths: Sequence[Path] = (),
    force: bool = False,
    save: bool = True,
) -> None:
    files = files_to_edit(paths, settings.encoding, TerminalReporter().notice)
    context = [read(other, settings) for other in context_paths]
    plan = Edit.of({name: file.text for name, file in files.items()}, instruction, lines)

    def rewritten(llm: LLM) -> tuple[Edit, Tally]:
        llm.keep_prompts(save)
        stream = EditStream(llm, llm.settings, plan, files, context)
        reply(stream, "hidden", as_json=False)
        return stream.edit, stream.tally

    if plan.renamed:
        count = sum(len(hunk.old) for each in plan.renamed.changed for hunk in each.hunks)
        say(f"A renaming needs no model. It changes {count} line{'s' * (count != 1)}.")
        done, tally = plan, Tally(Request(()))
        tally.add(edits.renaming_round(plan))
    else:
        _announce(plan, files)
        done, tally = with_room(_with_model(settings), rewritten, private=not save)
    proposal = done.proposal
    if as_json:
        listed = [{"path": each.name, "text": each.new} for each in proposal.rewrites]
        own = {"text": done.text, "files": listed, "held_back": proposal.held_back}
        print_json(tally.as_json() | own)
    if not (proposal.changed or proposal.held_back):
        wider = ", or show the model all of the file with --lines :" * bool(_narrowed(plan))
        raise UserError(
            f"The edit changed nothing in {' or '.join(files)}. Reword the instruction{wider}."
        )
    if proposal.changed and not (write or as_json) and sys.stdout.isatty() and can_ask():
        proposal = chosen(proposal, force)
    else:
        _show(proposal, files, as_json, force)
        if not write:
            return
    if proposal.changed:
        edits.write(proposal, files)
        report_written(*(files[each.name].path for each in proposal.changed))


def _announce(plan: Edit, files: Mapping[str, TextFile]) -> None:
    for name, file in files.items():
        if not file.path.exists():
            say(f"There is no {name} yet, so the model writes it.", "")
    if sys.stderr.isatty() and (places := _narrowed(plan)):
        say(f"Editing lines {places}.{' --lines : takes all.' * (len(files) == 1)}")


def _narrowed(plan: Edit) -> str:
    """The lines that the instruction has picked, if it has."""
    parts = [p for p in plan.parts if p.body.strip() != plan.texts[p.name].strip()]
    return ", ".join(
        f"{part.rows.start + 1} to {part.rows.stop} of {part.name}"
        for part in (() if plan.lines else parts)
    )


def _with_model(settings: Settings) -> Settings:
    if settings.model:
        return settings
    from specchat.api.models import pair_for_edits

    return replace(settings, model=pair_for_edits(settings, TerminalReporter()))


def _show(proposal: Proposal, files: Mapping[str, TextFile], as_json: bool, force: bool) -> None:
    """A patch that is held back stays out of a pipe, whose reader may be about to apply it."""
    refused = bool(proposal.held_back) and not (force and proposal.changed)
    if not as_json and (refused or sys.stdout.isatty()):
        print_diffs(proposal.changed, sys.stdout if sys.stdout.isatty() else sys.stderr)
    elif not as_json:
        sys.stdout.buffer.write(edits.patch(proposal, files))
        sys.stdout.flush()
    if refused:
        raise UserError(
            f"{' '.join(proposal.held_back)} Nothing was written. "
            "Reword the instruction, or add --force to take it all."
        )
    for sentence in proposal.held_back:
        say(sentence, "yellow")
