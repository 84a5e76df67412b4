"""Commands that write one reply and exit. Input is checked before any model is loaded."""

import sys
from collections.abc import Sequence
from pathlib import Path

from specchat.decoding.events import Request
from specchat.decoding.tally import Tally
from specchat.errors import UsageError
from specchat.models.pair import Pair
from specchat.storage.files import new_file, read_file, read_piped
from specchat.tasks import completion
from specchat.tasks.chat import one_reply
from specchat.tasks.edit import edit_request, patch, rewritten, select
from specchat.tasks.settings import Settings
from specchat.terminal.diff import print_diff
from specchat.terminal.display import Kind, show_reply
from specchat.terminal.output import TerminalReporter, can_redraw, print_json, say


def piped_text() -> str | None:
    """None if stdin is a terminal."""
    if sys.stdin is None:
        return ""
    return None if sys.stdin.isatty() else read_piped(sys.stdin.buffer)


def generate(
    settings: Settings, argument: str, raw: bool, predict: Path | None, as_json: bool
) -> None:
    piped = piped_text() or ""
    if raw:
        prompt = piped + argument
    else:
        prompt = "\n\n".join(part for part in (piped.rstrip("\n"), argument) if part.strip())
    if not prompt.strip():
        raise UsageError(
            'The prompt is empty. Give one, as in: specchat generate "Why is the sky blue?"'
        )
    predicted = read_file(predict).text if predict else ""
    with Pair(settings.choice(), TerminalReporter()) as pair:
        request = one_reply(pair, settings, prompt, raw, predicted)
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
    piped = None if path or interactive else piped_text()
    interactive |= path is None and piped is None
    if interactive and not (sys.stdin.isatty() and can_redraw(sys.stdout)):
        raise UsageError("The editor needs a terminal. Name a file and leave out --interactive.")
    if write and (interactive or not path):
        raise UsageError("--write needs a FILE, and no --interactive. In the editor, Ctrl-S saves.")
    file = None
    if path:
        file = new_file(path) if interactive and not path.exists() else read_file(path)
    text = file.text if file else piped or ""
    cursor = completion.cursor_offset(text, line, column)
    if not (interactive or text.strip() or context_paths):
        raise UsageError(
            f"{path or 'The piped input'} is empty. Write a first line for the model to continue."
        )
    context = [read_file(other) for other in context_paths]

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
        file.rewrite(prefix + tally.text + suffix)
        say(f"Wrote {file.path}.")


def edit(
    settings: Settings, path: Path, instruction: str, lines: str | None, write: bool, as_json: bool
) -> None:
    if not instruction.strip():
        raise UsageError('The instruction is empty. Say what to change, as in "Add type hints."')
    file = read_file(path)
    selection = select(file.text, lines)
    with Pair(settings.choice(), TerminalReporter()) as pair:
        request = edit_request(pair, settings, selection, instruction, path.name)
        tally = _reply(pair, request, settings, "hidden", as_json)
        text = rewritten(pair, selection, tally)
    if text == file.text:
        say("The model changed nothing.", "")
        return
    if sys.stdout.isatty() and not as_json:
        print_diff(str(path), file.text, text)
    elif not as_json:
        sys.stdout.buffer.write(patch(file, text))
    if write:
        file.rewrite(text)
        say(f"Wrote {path}.")


def _reply(pair: Pair, request: Request, settings: Settings, kind: Kind, as_json: bool) -> Tally:
    tally = show_reply(pair, request, settings, "hidden" if as_json else kind)
    if tally.finish_reason is None:
        raise KeyboardInterrupt
    if as_json:
        print_json(tally.as_json())
    return tally
