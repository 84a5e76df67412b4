"""`specchat edit`"""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from specchat.api.edits import EditStream
from specchat.api.llm import LLM
from specchat.cli.options import AsJson, Saves, with_settings
from specchat.decoding.events import Outline
from specchat.decoding.tally import Tally
from specchat.errors import UsageError, UserError
from specchat.service.resident import control
from specchat.settings.options import CACHE, DISPLAY, INPUT, PAIR, SAMPLING, Settings
from specchat.storage.files import TextFile, files_to_edit
from specchat.tasks.editing.edit import Edit, Proposal
from specchat.tasks.task import EditTask
from specchat.terminal.display import reply
from specchat.terminal.hunks import chosen, print_diffs
from specchat.terminal.loading import with_room
from specchat.terminal.output import TerminalReporter, print_json, report_written, say
from specchat.terminal.stdin import can_ask, read


@with_settings(PAIR, SAMPLING, DISPLAY, INPUT, CACHE)
def edit(
    settings: Settings,
    words: Annotated[
        list[str],
        typer.Argument(metavar="FILE... INSTRUCTION", help="A file need not exist yet."),
    ],
    lines: Annotated[
        str | None,
        typer.Option(
            metavar="A:B",
            help="Rewrite these lines, both included. Default: the definitions that the "
            "instruction names, or all.",
        ),
    ] = None,
    write: Annotated[bool, typer.Option("--write", help="Apply the change unasked.")] = False,
    as_json: AsJson = False,
    force: Annotated[
        bool,
        typer.Option("--force", help="Take the whole rewrite, even if a guard holds it back."),
    ] = False,
    context: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE...", help="Other files for the model to see. Put them last."),
    ] = None,
    save: Saves = True,
) -> None:
    if len(words) < 2:
        raise UsageError('Name a file and an instruction, as in: edit app.py "Add type hints."')
    at = next((n for n in range(1, len(words)) if not _names_file(words[n])), len(words) - 1)
    more = [*map(Path, words[at + 1 :])]
    if more and not context:  # After --context, further names are context too.
        raise UsageError(
            f"Put the instruction last, and in quotes. If {words[at]} is a new file, put ./ first."
        )
    paths, others = [*map(Path, words[:at])], [*(context or ()), *more]
    files = files_to_edit(paths, settings.encoding, TerminalReporter().notice)
    seen = [read(other, settings) for other in others]
    plan = Edit.of({name: file.text for name, file in files.items()}, words[at], lines)

    def rewritten(llm: LLM) -> tuple[Edit, Tally]:
        stream = EditStream(llm, EditTask(llm.settings, plan, seen), files)
        reply(stream, "hidden", as_json=False)
        return stream.edit, stream.tally

    if plan.renamed:
        count = sum(len(hunk.old) for each in plan.renamed.changed for hunk in each.hunks)
        say(f"A renaming needs no model. It changes {count} line{'s' * (count != 1)}.")
        done, tally = plan, Tally(Outline(()))
        tally.add(plan.renaming_round())
    else:
        _announce(plan, files)
        done, tally = with_room(_with_model(settings), "prompt" if save else "nothing", rewritten)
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
        proposal.write(files)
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
    from specchat.loading.advice import pair_for_edits

    loaded = [model["name"] for model in (control.status() or {}).get("models", ())]
    return replace(settings, model=pair_for_edits(settings.backend, loaded, TerminalReporter()))


def _show(proposal: Proposal, files: Mapping[str, TextFile], as_json: bool, force: bool) -> None:
    """A patch that is held back stays out of a pipe, whose reader may be about to apply it."""
    refused = bool(proposal.held_back) and not (force and proposal.changed)
    if not as_json and (refused or sys.stdout.isatty()):
        print_diffs(proposal.changed, sys.stdout if sys.stdout.isatty() else sys.stderr)
    elif not as_json:
        sys.stdout.buffer.write(proposal.patch(files))
        sys.stdout.flush()
    if refused:
        raise UserError(
            f"{' '.join(proposal.held_back)} Nothing was written. "
            "Reword the instruction, or add --force to take it all."
        )
    for sentence in proposal.held_back:
        say(sentence, "yellow")


def _names_file(word: str) -> bool:
    """A new file is told from an instruction by its folder or its suffix."""
    return os.path.isfile(word) or bool(re.fullmatch(r"\S*(/|\.)\w+", word))
