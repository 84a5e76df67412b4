"""`specchat complete`. Input is checked before any model is loaded."""

import sys
from collections.abc import Sequence
from pathlib import Path

from specchat.api.files import cursor_offset
from specchat.cli.actions.steps import read, recall, reply, report_written
from specchat.errors import UsageError, UserError
from specchat.settings.options import Settings
from specchat.storage.files import new_file
from specchat.storage.recall import remember_completion
from specchat.terminal.loading import load
from specchat.terminal.output import can_redraw, say
from specchat.terminal.stdin import piped_text


def complete(
    settings: Settings,
    path: Path | None,
    line: int | None,
    column: int | None,
    context_paths: Sequence[Path],
    write: bool,
    interactive: bool,
    as_json: bool,
    force: bool = False,
    save: bool = True,
) -> None:
    piped = None if path or interactive else piped_text(settings.encoding)
    interactive |= path is None and piped is None
    if interactive and not (sys.stdin.isatty() and can_redraw(sys.stdout)):
        raise UsageError("The editor needs a terminal. Name a file and leave out --interactive.")
    if write and (interactive or not path):
        raise UsageError("--write needs a FILE, and no --interactive. In the editor, Ctrl-S saves.")
    file = None
    if path:
        file = (
            new_file(path, settings.encoding)
            if interactive and not path.exists()
            else read(path, settings)
        )
    text = file.text if file else piped or ""
    cursor = cursor_offset(text, line, column)
    if not (interactive or text.strip() or context_paths):
        raise UsageError(
            f"{path or 'The piped input'} is empty. Write a first line for the model to continue."
        )
    context = [read(other, settings) for other in context_paths]

    with load(settings, one_reply=not interactive, private=not save) as llm:
        recall(llm)
        llm.keep_prompts(save)
        if interactive:
            from specchat.terminal.editor.editor import Editor

            Editor(llm, file, cursor, context, remembers=save).run()
            return
        stream = llm.complete(file or text, line=line, column=column, context=context)
        for notice in stream.notices:
            say(notice, "")
        reply(stream, "code", as_json)
    if file and write:
        if reason := stream.held_back(force):
            fix = "Move the cursor, or add --force." if stream.text.strip() else "Move the cursor."
            raise UserError(f"{reason} Nothing was written. {fix}")
        stream.write(force)
        if settings.recall and save:
            remember_completion(text[:cursor], stream.text)
        report_written(file.path)
    if (write or text[cursor:].strip()) and stream.syntax_broken:
        say(f"With this, the code {stream.syntax_broken}.", "yellow")
