"""Streams whose reply belongs in a file: a completion, and an edit."""

from functools import cached_property

from specchat.api.stream import Stream
from specchat.decoding.events import Request
from specchat.errors import UsageError, UserError
from specchat.runtime.pair import Pair
from specchat.settings.options import Settings
from specchat.storage.files import TextFile
from specchat.tasks.completion import Completion
from specchat.tasks.edit import Edit, patch, respelled_lines, rewritten
from specchat.tasks.syntax.harm import syntax_broken, text_lost


class CompletionStream(Stream):
    """Its text is what goes in at the cursor."""

    def __init__(
        self,
        pair: Pair,
        settings: Settings,
        completion: Completion,
        around: tuple[str, str],
        file: TextFile | None,
    ) -> None:
        super().__init__(pair, settings, completion.request)
        self._around, self._file = around, file
        self.notices = completion.notices
        """What the model could not be shown, in sentences for the user."""

    @property
    def new_text(self) -> str:
        """The whole code, with the completion in its place."""
        return self.text.join(self._around)

    def write(self) -> None:
        """Insert the completion in the file. `specchat undo` takes that back."""
        _on_disk(self._file).rewrite(self.new_text)


class EditStream(Stream):
    """Its text is the rewrite of the lines that the model was given."""

    def __init__(
        self, pair: Pair, settings: Settings, request: Request, edit: Edit, file: TextFile | None
    ) -> None:
        super().__init__(pair, settings, request)
        self._edit, self._file = edit, file
        self._originals = respelled_lines(pair.tokenizer, edit.selection.body)

    @cached_property
    def new_text(self) -> str:
        """The whole text after the edit. A rewrite that was cut short raises `UserError`."""
        self.result()
        edit = self._edit
        return rewritten(self.pair, edit.selection, self.tally, edit, self._originals)

    @property
    def text_lost(self) -> str | None:
        """Why the rewrite looks like a fragment or a remark, if it does."""
        return text_lost(self._edit.selection.body, self.text)

    @property
    def syntax_broken(self) -> str | None:
        """Why the text no longer parses, if it is Python, JSON or TOML and did before."""
        return syntax_broken(self._edit.name, self._edit.text, self.new_text)

    def patch(self) -> bytes:
        """The change to the file, as `git apply` takes it in the current folder."""
        return patch(_on_disk(self._file), self.new_text)

    def write(self, force: bool = False) -> None:
        """Apply the edit, unless it does harm and is not forced. `specchat undo` takes it back."""
        file, text = _on_disk(self._file), self.new_text
        if not force and (harm := self.text_lost or self.syntax_broken):
            raise UserError(
                f"The rewrite {harm}, so {file.path} was not changed. "
                "Reword the instruction, or add --force."
            )
        file.rewrite(text)


def _on_disk(file: TextFile | None) -> TextFile:
    if file is None:
        raise UsageError("A string is taken as the text itself. To name a file, pass a Path.")
    return file
