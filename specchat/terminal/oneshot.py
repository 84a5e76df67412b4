"""Commands that write one reply and exit. Input is checked before any model is loaded."""

import sys
from collections.abc import Sequence
from pathlib import Path

from specchat.decoding.events import Request
from specchat.decoding.tally import Tally
from specchat.errors import UsageError, UserError
from specchat.models.pair import Pair
from specchat.storage.files import TextFile, new_file, read_file
from specchat.tasks import completion
from specchat.tasks.chat import one_reply
from specchat.tasks.definitions import named_definition
from specchat.tasks.edit import edit_request, patch, rewritten, select
from specchat.tasks.harm import syntax_broken, text_lost
from specchat.tasks.settings import Settings
from specchat.terminal.diff import print_diff
from specchat.terminal.display import Kind, show_reply
from specchat.terminal.output import TerminalReporter, can_redraw, print_json, say
from specchat.terminal.piped import input_was_meant, piped_text
from specchat.terminal.question import can_ask, confirmed


def generate(
    settings: Settings, argument: str, raw: bool, predict: Path | None, as_json: bool
) -> None:
    piped = piped_text(settings.encoding) or ""
    if raw:
        prompt = piped + argument
    else:
        prompt = "\n\n".join(part for part in (piped.rstrip("\n"), argument) if part.strip())
    if not prompt.strip():
        raise UsageError(
            'The prompt is empty. Give one, as in: specchat generate "Why is the sky blue?"'
        )
    predicted = _read(predict, settings).text if predict else ""
    with Pair(settings.choice(), TerminalReporter()) as pair:
        request = one_reply(pair, settings, prompt, raw, predicted)
        if not piped.strip() and input_was_meant() and len(request.prompt) < pair.context.capacity:
            say("The piped input is empty, so the model sees only the prompt.", "")
        _reply(pair, request, settings, "code" if raw else "prose", as_json)


def complete(
    settings: Settings,
    path: Path | None,
    line: int | None,
    column: int | None,
    context_paths: Sequence[Path],
    write: bool,
    interactive: bool,
    as_json: bool,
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
            else _read(path, settings)
        )
    text = file.text if file else piped or ""
    cursor = completion.cursor_offset(text, line, column)
    if not (interactive or text.strip() or context_paths):
        raise UsageError(
            f"{path or 'The piped input'} is empty. Write a first line for the model to continue."
        )
    context = [_read(other, settings) for other in context_paths]

    with Pair(settings.choice(), TerminalReporter()) as pair:
        if interactive:
            from specchat.terminal.editor import Editor

            Editor(pair, settings, file, cursor, context).run()
            return
        prefix, suffix = text[:cursor], text[cursor:]
        job = completion.complete(
            pair, settings, prefix, suffix, path.name if path else "", context
        )
        for notice in job.notices:
            say(notice, "")
        tally = _reply(pair, job.request, settings, "code", as_json)
    if file and write:
        completed = file.rewrite(prefix + tally.text + suffix)
        _report_written(file.path)
        if broken := syntax_broken(file.path.name, text, completed.text):
            say(f"The file now {broken}.", "yellow")


def edit(
    settings: Settings,
    path: Path,
    instruction: str,
    lines: str | None,
    write: bool,
    as_json: bool,
    context_paths: Sequence[Path] = (),
    force: bool = False,
) -> None:
    if not instruction.strip():
        raise UsageError('The instruction is empty. Say what to change, as in "Add type hints."')
    file = _read(path, settings)
    context = [_read(other, settings) for other in context_paths]
    named = None if lines else named_definition(file.text, instruction, path.name)
    selection = select(file.text, f"{named.first}:{named.last}" if named else lines)
    if named and sys.stderr.isatty() and selection != select(file.text):
        say(f"Editing {named.name}, lines {named.first} to {named.last}. --lines : takes all.")
    with Pair(settings.choice(), TerminalReporter()) as pair:
        request = edit_request(pair, settings, selection, instruction, path.name, context)
        tally = _reply(pair, request, settings, "hidden", as_json=False)
        if as_json:  # Its text stands for all that the user named, whatever the model was shown.
            whole = selection.replaced_by(tally.text)
            print_json(
                tally.as_json() | ({"text": select(whole).body} if named and whole.strip() else {})
            )
        text = rewritten(pair, selection, tally, instruction)
    if text == file.text:
        say("The model changed nothing.", "")
        return
    if sys.stdout.isatty() and not as_json:
        print_diff(str(path), file.text, text)
    elif not as_json:
        sys.stdout.buffer.write(patch(file, text))
        sys.stdout.flush()

    lost = text_lost(selection.body, tally.text)
    broken = syntax_broken(path.name, file.text, text)
    if write and (lost or broken) and not force:
        raise UserError(
            f"The rewrite {lost or broken}, so {path} was not changed. "
            "Reword the instruction, or add --force."
        )
    if lost or broken:
        say(f"The rewrite {' and '.join(filter(None, (lost, broken)))}.", "yellow")
    if not write and not as_json and can_ask():
        if broken and not force:
            say("To apply it even so, add --force.", "")
            return
        write = confirmed(f"Apply this to {path}?")
    if write:
        file.rewrite(text)
        _report_written(path)


def _read(path: Path, settings: Settings) -> TextFile:
    return read_file(path, settings.encoding, TerminalReporter().notice)


def _report_written(path: Path) -> None:
    say(f"Wrote {path}. `specchat undo` takes it back.")


def _reply(pair: Pair, request: Request, settings: Settings, kind: Kind, as_json: bool) -> Tally:
    tally = show_reply(pair, request, settings, "hidden" if as_json else kind)
    if tally.finish_reason is None:
        raise KeyboardInterrupt
    if as_json:
        print_json(tally.as_json())
    return tally
