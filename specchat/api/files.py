"""A stream whose reply goes into a file at the cursor."""

from typing import TYPE_CHECKING

from specchat.api.stream import Stream
from specchat.settings.options import Settings
from specchat.storage.files import TextFile, no_file
from specchat.tasks.completion import Completion, cursor_offset
from specchat.tasks.syntax.parsing import syntax_broken

if TYPE_CHECKING:
    from specchat.api.llm import LLM

__all__ = ["cursor_offset", "syntax_broken"]


class CompletionStream(Stream):
    """Its text is what goes in at the cursor."""

    def __init__(
        self,
        llm: "LLM",
        settings: Settings,
        completion: Completion,
        around: tuple[str, str],
        file: TextFile | None,
    ) -> None:
        super().__init__(llm, settings, completion.request)
        self._around, self._file = around, file
        self.notices = completion.notices
        """What the model could not be shown, in sentences for the user."""

    @property
    def new_text(self) -> str:
        """The whole code, with the completion in its place."""
        return self.text.join(self._around)

    def write(self) -> None:
        """Insert the completion in the file. `specchat undo` takes that back."""
        if self._file is None:
            raise no_file()
        self._file.rewrite(self.new_text)
