"""A stream whose reply is an edit of one or more files."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from specchat.api.stream import Stream
from specchat.errors import UserError
from specchat.storage.files import TextFile
from specchat.tasks.editing.edit import Edit
from specchat.tasks.task import EditTask

if TYPE_CHECKING:
    from specchat.api.llm import LLM


class EditStream(Stream):
    """Its text is the rewrite of each part that the model was given, with blank lines between."""

    def __init__(self, llm: "LLM", task: EditTask, files: Mapping[str, TextFile]) -> None:
        super().__init__(llm, task)
        self._unwritten, self._files = task.edit, files

    @property
    def edit(self) -> Edit:
        """With all that the model has written for it. A part that it has not finished stays."""
        self.result()
        edit = self._edited.edit if self._edited else self._unwritten
        if part := edit.next_part:
            edit = edit.with_reply(part.body, "was cut short, since its stream was closed")
        return edit

    @property
    def new_texts(self) -> dict[str, str]:
        """The whole text of each file after the edit."""
        return {rewrite.name: rewrite.new for rewrite in self.edit.proposal.rewrites}

    @property
    def new_text(self) -> str:
        """That of the first file, or of the string."""
        return self.edit.proposal.rewrites[0].new

    @property
    def held_back(self) -> list[str]:
        """The guards' reasons not to write it, in sentences for the user."""
        return self.edit.proposal.held_back

    @property
    def text_lost(self) -> str | None:
        """The first of those reasons that is not one of syntax."""
        return next(iter(self.edit.proposal.text_lost), None)

    @property
    def syntax_broken(self) -> str | None:
        """Why the text no longer parses, if it did before."""
        return next(iter(self.edit.proposal.syntax_broken), None)

    def patch(self) -> bytes:
        """The change to the files, as `git apply` takes it in the current folder."""
        return self.edit.proposal.patch(self._files)

    def write(self, force: bool = False) -> None:
        """Write all of it, or nothing if it is held back. `specchat undo` takes it back."""
        if self.held_back and not force:
            raise UserError(f"{' '.join(self.held_back)} To write it even so, pass force=True.")
        self.edit.proposal.write(self._files)
