"""A stream whose reply is an edit of one or more files."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

from specchat.api.options import DraftOptions, with_options
from specchat.api.stream import Stream
from specchat.decoding.events import Event, Request, Round, Span, Status
from specchat.decoding.tally import Tally
from specchat.errors import UserError
from specchat.settings.options import Settings
from specchat.storage.files import TextFile, no_file, rewrite_all
from specchat.tasks.edit import Edit, Proposal
from specchat.tasks.edit_request import cut_short, written_body
from specchat.tasks.editing.rewrite import Hunk, Rewrite
from specchat.text.messages import Delta

if TYPE_CHECKING:
    from specchat.api.llm import LLM

__all__ = ["Edit", "EditStream", "Hunk", "Proposal", "Rewrite"]


class EditStream(Stream):
    """Its text is the rewrite of each part that the model was given, with blank lines between."""

    def __init__(
        self,
        llm: "LLM",
        settings: Settings,
        edit: Edit,
        files: Mapping[str, TextFile],
        context: Sequence[TextFile],
    ) -> None:
        self.llm, self.settings, self._files, self._context = llm, settings, files, context
        self._first = edit, *self._ask(edit)
        self._restart()

    def again(self, **options: Unpack[DraftOptions]) -> "EditStream":
        twin = copy.copy(self)
        twin.settings = with_options(self.settings, options, DraftOptions)
        twin._restart()
        return twin

    @property
    def edit(self) -> Edit:
        """With all that the model has written for it."""
        self.result()
        if self._edit.next_part:
            self._end_part("was cut short, since its stream was closed")
        return self._edit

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
        return patch(self.edit.proposal, self._files)

    def write(self, force: bool = False) -> None:
        """Write all of it, or nothing if it is held back. `specchat undo` takes it back."""
        if self.held_back and not force:
            raise UserError(f"{' '.join(self.held_back)} To write it even so, pass force=True.")
        write(self.edit.proposal, self._files)

    def _restart(self) -> None:
        self._edit, request, self._respelled = self._first
        super().__init__(self.llm, self.settings, request)
        self._part, self._earlier_s = Tally(request), 0.0

    def _ask(self, edit: Edit) -> tuple[Request, dict[str, str]]:
        if edit.renamed:
            return Request(()), {}
        wanted = edit.parts, edit.written, edit.instruction, self._context
        return self.llm.host.edit_request(self.settings, *wanted)

    def _next_event(self) -> Event | None:
        """Each part is a request of its own, and only the last one's end is the stream's."""
        if self._edit.renamed:
            return renaming_round(self._edit)
        if self._part.finish_reason:
            self.request, self._respelled = self._ask(self._edit)
            self._part, self._job = Tally(self.request), None
            self._earlier_s = self.tally.rounds[-1].elapsed_s
        if not isinstance(event := super()._next_event(), Round):
            return event
        self._part.add(event)
        if event.finish_reason and (part := self._edit.next_part):
            spelled = self.llm.host.decode(self._part.tokens)
            self._end_part(cut_short(part, self._part, spelled, self.llm.capacity, self.settings))
            if self._edit.next_part:
                event = replace(event, spans=(*event.spans, _span("\n\n")), finish_reason=None)
        return replace(event, elapsed_s=event.elapsed_s + self._earlier_s)

    def _end_part(self, fault: str | None) -> None:
        self._edit = self._edit.with_reply(written_body(self._part, self._respelled), fault)


def renaming_round(edit: Edit) -> Round:
    """The parser's work is one round, with the text and no tokens."""
    return Round((), (_span(edit.text),), (), Status.PLAIN, 0, 0, 0, 0, finish_reason="stop")


def patch(proposal: Proposal, files: Mapping[str, TextFile]) -> bytes:
    return b"".join(file.patch(text) for file, text in _changes(proposal, files))


def write(proposal: Proposal, files: Mapping[str, TextFile]) -> None:
    rewrite_all(_changes(proposal, files))


def _changes(proposal: Proposal, files: Mapping[str, TextFile]) -> list[tuple[TextFile, str]]:
    if not files:
        raise no_file()
    return [(files[rewrite.name], rewrite.new) for rewrite in proposal.changed]


def _span(text: str) -> Span:
    return Span(text, None, (Delta("answer", text),))
