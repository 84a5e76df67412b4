"""`specchat edit`. Input is checked before any model is loaded."""

import sys
from collections.abc import Sequence
from pathlib import Path

from specchat.api.events import Request, Tally
from specchat.api.files import Edit, Rewrite, patch, refuse_harm, renaming_round, select
from specchat.cli.actions.steps import read, reply, report_written
from specchat.errors import UserError
from specchat.settings.options import Settings
from specchat.storage.files import TextFile
from specchat.terminal.hunks import chosen_text, print_diff
from specchat.terminal.loading import load
from specchat.terminal.output import print_json, say
from specchat.terminal.stdin import can_ask


def edit(
    settings: Settings,
    path: Path,
    instruction: str,
    lines: str | None,
    write: bool,
    as_json: bool,
    context_paths: Sequence[Path] = (),
    force: bool = False,
    save: bool = True,
) -> None:
    file = read(path, settings)
    context = [read(other, settings) for other in context_paths]
    plan = Edit.of(file.text, instruction, path.name, lines)
    if (named := plan.named) and sys.stderr.isatty() and plan.selection != select(file.text):
        say(f"Editing {named.name}, lines {named.first} to {named.last}. --lines : takes all.")
    if rewrite := plan.renamed:
        count = len(rewrite.hunks)
        say(f"A renaming needs no model. It changes {count} line{'s' * (count != 1)}.")
        if as_json:
            (tally := Tally(Request(()))).add(renaming_round(plan))
            _print_json(plan, tally)
    else:
        with load(settings, one_reply=True, private=not save) as llm:
            llm.keep_prompts(save)
            stream = llm.rewrite(plan, file, context, llm.settings)
            reply(stream, "hidden", as_json=False)
            if as_json:
                _print_json(plan, stream.tally)
            rewrite = stream.rewrite

    if not rewrite.hunks:
        raise UserError(f"The edit changed nothing in {path}. Reword the instruction.")
    if force:
        rewrite = rewrite.whole()
    harm = " and ".join(filter(None, (rewrite.harm, rewrite.syntax_broken)))
    asking = not (write or as_json) and can_ask()
    if asking and (force or not rewrite.syntax_broken):
        text = chosen_text(rewrite, str(path), force)
    else:
        _show(rewrite, file, as_json)
        if write and not force:
            refuse_harm(rewrite, file)
        if harm:
            say(f"The rewrite {harm}.{' To apply it even so, add --force.' * asking}", "yellow")
        text = rewrite.new_text if write else file.text
    if text != file.text:
        file.rewrite(text)
        report_written(path)


def _print_json(plan: Edit, tally: Tally) -> None:
    """Its text stands for all that the user named, whatever the model was shown."""
    whole = plan.selection.replaced_by(tally.text)
    text = {"text": select(whole).body} if plan.named and whole.strip() else {}
    print_json(tally.as_json() | text)


def _show(rewrite: Rewrite, file: TextFile, as_json: bool) -> None:
    if sys.stdout.isatty() and not as_json:
        print_diff(str(file.path), file.text, rewrite.new_text)
    elif not as_json:
        sys.stdout.buffer.write(patch(file, rewrite.new_text))
        sys.stdout.flush()
    for sentence in rewrite.held_back:
        say(sentence, "yellow")
    if rewrite.new_text == file.text:
        raise UserError(
            f"That leaves no change to {file.path}. Reword the instruction, or add --force "
            "for all that the model wrote."
        )
    if rewrite.held_back:
        say("--force takes all that the model wrote.")
