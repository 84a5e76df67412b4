"""A stream whose reply goes into a file at the cursor."""

from typing import TYPE_CHECKING

from specchat.api.stream import Stream
from specchat.errors import UserError
from specchat.storage.files import TextFile, no_file
from specchat.tasks.syntax.parsing import syntax_error
from specchat.tasks.task import CompletionTask

if TYPE_CHECKING:
    from specchat.api.llm import LLM


class CompletionStream(Stream):
    """Its text is what goes in at the cursor. Where code follows, it comes once it is chosen."""

    def __init__(self, llm: "LLM", task: CompletionTask, file: TextFile | None) -> None:
        super().__init__(llm, task)
        self._completion, self._file = task, file
        self.notices = tuple(self.request.notices)
        """What the model could not be shown, in sentences for the user."""

    @property
    def new_text(self) -> str:
        """The whole code, with the completion in its place."""
        return self._completion.before + self.text + self._completion.after

    @property
    def syntax_broken(self) -> str | None:
        """Why the new text does not parse, if it does not."""
        return error[0] if (error := self._syntax_error) else None

    def held_back(self, force: bool = False) -> str | None:
        """Why it is not to be written. An error that lay elsewhere before is no reason."""
        if not self.text.strip():
            return "The model has nothing to add here."
        error = None if force else self._syntax_error
        return f"With this, the code {error[0]}." if error and not error[1] else None

    def write(self, force: bool = False) -> None:
        """Insert the completion in the file. `specchat undo` takes that back."""
        if self._file is None:
            raise no_file()
        if reason := self.held_back(force):
            fix = " To write it even so, pass force=True." * bool(self.text.strip())
            raise UserError(reason + fix)
        self._file.rewrite(self.new_text)

    @property
    def _syntax_error(self) -> tuple[str, bool] | None:
        own = self._completion
        return syntax_error(own.name, own.before, self.text, own.after)
