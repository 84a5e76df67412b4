"""`specchat complete`"""

import os
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from specchat.cli.options import AsJson, Saves, with_settings
from specchat.errors import UsageError, UserError
from specchat.settings.options import (
    CACHE,
    COMPLETION,
    DISPLAY,
    INPUT,
    PAIR,
    RECALL,
    SAMPLING,
    Settings,
)
from specchat.storage.files import new_file
from specchat.storage.recall import keep_for_recall, recalled_texts
from specchat.tasks.syntax.indents import cursor_offset
from specchat.terminal.display import reply
from specchat.terminal.loading import load
from specchat.terminal.output import can_redraw, report_written, say
from specchat.terminal.stdin import piped_text, read

_PLACE = r"(.+?):([0-9]{1,9})(?::([0-9]{1,9}))?:?"  # As compilers and grep write it.


@with_settings(PAIR, COMPLETION, SAMPLING, DISPLAY, INPUT, RECALL, CACHE)
def complete(
    settings: Settings,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]",
            help="Or FILE:LINE:COLUMN. With none, piped code is completed, or an editor opens.",
        ),
    ] = None,
    line: Annotated[
        int | None,
        typer.Option(metavar="N", help="Complete on this line. Default: at the file's end."),
    ] = None,
    column: Annotated[
        int | None,
        typer.Option(metavar="C", help="Before this column, from 1. Default: at the line's end."),
    ] = None,
    context: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE...", help="Other files for the model and for lookup to see."),
    ] = None,
    write: Annotated[
        bool, typer.Option("--write", help="Insert the completion in the file.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Write it even if the file then does not parse.")
    ] = False,
    interactive: Annotated[
        bool,
        typer.Option("--interactive", "-i", help="Edit the file, with suggestions as you type."),
    ] = False,
    as_json: AsJson = False,
    save: Saves = True,
) -> None:
    path, more = (files[0], files[1:]) if files else (None, [])
    if more and not context:  # After --context, further names are context too.
        raise UsageError("Name one file to complete. Others go after --context.")
    place = path and not os.path.lexists(path) and re.fullmatch(_PLACE, str(path))
    if place:
        if line or column:
            raise UsageError(f"{path} names a line already. Leave out --line and --column.")
        path, line, column = Path(place[1]), int(place[2]), int(place[3]) if place[3] else None
    others = [*(context or ()), *more]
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
    if not (interactive or text.strip() or others):
        raise UsageError(
            f"{path or 'The piped input'} is empty. Write a first line for the model to continue."
        )
    seen = [read(other, settings) for other in others]

    with load(settings, "prompt" if save else "nothing", one_reply=not interactive) as llm:
        llm.recalled = recalled_texts() if settings.recall else ()
        if interactive:
            from specchat.terminal.editor.editor import Editor

            Editor(llm, file, cursor, seen, keeps=save).run()
            return
        stream = llm.complete(file or text, line=line, column=column, context=seen)
        for notice in stream.notices:
            say(notice, "")
        reply(stream, "code", as_json)
    if file and write:
        if reason := stream.held_back(force):
            fix = "Move the cursor, or add --force." if stream.text.strip() else "Move the cursor."
            raise UserError(f"{reason} Nothing was written. {fix}")
        stream.write(force)
        if settings.recall and save:
            keep_for_recall(text[:cursor], stream.text)
        report_written(file.path)
    if (write or text[cursor:].strip()) and stream.syntax_broken:
        say(f"With this, the code {stream.syntax_broken}.", "yellow")
