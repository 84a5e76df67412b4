"""Streams whose reply belongs in a file: a completion, and an edit."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Unpack

from specchat.api.options import DraftOptions
from specchat.api.stream import Stream
from specchat.decoding.events import Event, Request, Round, Span, Status
from specchat.errors import UsageError, UserError
from specchat.settings.options import Settings
from specchat.storage.files import TextFile
from specchat.tasks.completion import Completion, cursor_offset
from specchat.tasks.edit import Edit, patch, select, written_body
from specchat.tasks.editing.rewrite import Hunk, Rewrite
from specchat.tasks.syntax.parsing import syntax_broken
from specchat.text.messages import Delta

if TYPE_CHECKING:
    from specchat.api.llm import LLM

__all__ = ["Edit", "Hunk", "Rewrite", "cursor_offset", "patch", "select", "syntax_broken"]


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
        _on_disk(self._file).rewrite(self.new_text)


class EditStream(Stream):
    """Its text is the rewrite of the lines that the model was given."""

    def __init__(
        self,
        llm: "LLM",
        settings: Settings,
        request: Request,
        edit: Edit,
        file: TextFile | None,
        respelled: Mapping[str, str],
    ) -> None:
        super().__init__(llm, settings, request)
        self._edit, self._file, self._respelled, self._spelled = edit, file, respelled, ""

    def _next_event(self) -> Event | None:
        """The rewrite can be judged after the pair has closed."""
        event = super()._next_event()
        if isinstance(event, Round) and event.finish_reason:
            self._spelled = self.llm.host.decode([*self.tally.tokens, *event.tokens])
        return event

    @cached_property
    def rewrite(self) -> Rewrite:
        """One that was cut short raises `UserError`."""
        self.result()
        texts = self._spelled, self._respelled
        body = written_body(self._edit.selection, self.tally, *texts, self.llm.capacity)
        return self._edit.judged(body)

    @property
    def new_text(self) -> str:
        """The whole text after the edit, without the changes that are held back."""
        return self.rewrite.new_text

    @property
    def held_back(self) -> list[str]:
        """Which of the model's changes were not asked for, in sentences for the user."""
        return self.rewrite.held_back

    @property
    def text_lost(self) -> str | None:
        """Why the rewrite should not be written, as when it is a fragment or a remark."""
        try:
            return self.rewrite.harm
        except UserError:  # One that was cut short is judged as far as it goes.
            return self._edit.judged(self.text).harm

    @property
    def syntax_broken(self) -> str | None:
        """Why the text no longer parses, if it did before."""
        return self.rewrite.syntax_broken

    def patch(self) -> bytes:
        """The change to the file, as `git apply` takes it in the current folder."""
        return patch(_on_disk(self._file), self.new_text)

    def write(self, force: bool = False) -> None:
        """Apply the edit, unless it does harm and is not forced. `specchat undo` takes it back."""
        file = _on_disk(self._file)
        if not force:
            refuse_harm(self.rewrite, file)
        for sentence in self.held_back:
            self.llm.reporter.notice(sentence)
        file.rewrite(self.new_text)


class RenameStream(EditStream):
    """An edit that the parser has made. It has one round, with the text and no tokens."""

    def __init__(self, llm: "LLM", settings: Settings, edit: Edit, file: TextFile | None) -> None:
        super().__init__(llm, settings, Request(()), edit, file, {})
        assert edit.renamed is not None
        self.rewrite = edit.renamed

    def _next_event(self) -> Round:
        return renaming_round(self._edit)

    def again(self, **options: Unpack[DraftOptions]) -> "RenameStream":
        return RenameStream(self.llm, self.settings, self._edit, self._file)


def renaming_round(edit: Edit) -> Round:
    assert edit.renamed is not None
    rows, margin = edit.renamed.new_text.split("\n"), edit.selection.margin
    text = "\n".join(rows[n].removeprefix(margin) for n in edit.selection.rows)
    span = Span(text, None, (Delta("answer", text),))
    return Round((), (span,), (), Status.PLAIN, 0, 0, 0, 0, finish_reason="stop")


def refuse_harm(rewrite: Rewrite, file: TextFile) -> None:
    if harm := rewrite.harm or rewrite.syntax_broken:
        raise UserError(
            f"The rewrite {harm}, so {file.path} was not changed. "
            "Reword the instruction, or add --force."
        )


def _on_disk(file: TextFile | None) -> TextFile:
    if file is None:
        raise UsageError("A string is taken as the text itself. To name a file, pass a Path.")
    return file
