"""The steps that commands share: read a file, load the pair, show one reply."""

from pathlib import Path

from specchat.api.llm import LLM
from specchat.api.stream import Stream
from specchat.errors import UserError
from specchat.settings.options import Settings
from specchat.storage.files import TextFile, read_file
from specchat.storage.recall import remembered_texts
from specchat.terminal.display import Kind, cut_short, show
from specchat.terminal.output import TerminalReporter, print_json, say


def read(path: Path, settings: Settings) -> TextFile:
    return read_file(path, settings.encoding, TerminalReporter().notice)


def recall(llm: LLM) -> None:
    if llm.settings.recall:
        llm.remember(remembered_texts())


def reply(stream: Stream, kind: Kind, as_json: bool) -> None:
    """A reply that was interrupted ends the command."""
    tally = show(stream, "hidden" if as_json else kind)
    if tally.finish_reason is None:
        raise KeyboardInterrupt
    if as_json:
        print_json(tally.as_json())
    if tally.finish_reason == "length" and stream.request.grammar:
        raise UserError(cut_short(tally))


def report_written(*paths: Path) -> None:
    say(f"Wrote {', '.join(map(str, paths))}. `specchat undo` takes it back.")
