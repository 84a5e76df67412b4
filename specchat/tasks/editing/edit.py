"""An edit of one or more files, from its instruction to the rewrites and what speaks against them.

The model rewrites one part after another. Each reply makes a new `Edit`, until none is left.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from specchat.decoding.events import Round, Span, Status
from specchat.errors import UsageError
from specchat.storage.files import TextFile, no_file, rewrite_all
from specchat.tasks.editing.guards import broken_names, lost_text
from specchat.tasks.editing.parts import (
    Part,
    chosen_rows,
    every_row,
    named_rows,
    parts_of,
    rows_that_use,
)
from specchat.tasks.editing.rename import Renaming, renamed
from specchat.tasks.editing.rewrite import Rewrite
from specchat.tasks.syntax.definitions import definitions
from specchat.tasks.syntax.indents import own_indent
from specchat.tasks.syntax.parsing import is_keyword, syntax_broken


@dataclass(frozen=True)
class Proposal:
    """The rewrites of an edit's files. Its reasons are in words that follow "The rewrite"."""

    rewrites: Sequence[Rewrite]
    instruction: str
    faults: Sequence[str] = ()
    """What is known to be wrong with all of it, as that it was cut short."""
    is_proven: bool = False
    """Whether the parser made it, so that it needs no guard against a model's slips."""

    @property
    def changed(self) -> list[Rewrite]:
        return [rewrite for rewrite in self.rewrites if rewrite.new != rewrite.old]

    @cached_property
    def syntax_broken(self) -> list[str]:
        found = ((r.name, syntax_broken(r.name, r.old, r.new)) for r in self.changed)
        return [f"{why}{f' in {name}' * (len(self.rewrites) > 1)}" for name, why in found if why]

    @cached_property
    def text_lost(self) -> list[str]:
        if self.is_proven:
            return [*self.faults]
        names = () if self.syntax_broken else broken_names(self.rewrites)
        return [*self.faults, *lost_text(self.changed, self.instruction), *names]

    @property
    def held_back(self) -> list[str]:
        return [f"The rewrite {reason}." for reason in (*self.text_lost, *self.syntax_broken)]

    def patch(self, files: Mapping[str, TextFile]) -> bytes:
        return b"".join(file.patch(text) for file, text in self._changes(files))

    def write(self, files: Mapping[str, TextFile]) -> None:
        rewrite_all(self._changes(files))

    def _changes(self, files: Mapping[str, TextFile]) -> list[tuple[TextFile, str]]:
        if not files:
            raise no_file()
        return [(files[rewrite.name], rewrite.new) for rewrite in self.changed]


@dataclass(frozen=True)
class Edit:
    texts: Mapping[str, str]
    """By their files' names. That of a new file is empty."""
    instruction: str
    parts: Sequence[Part]
    asked: Mapping[str, frozenset[int]] = field(default_factory=dict)
    """The rows of each file that the user has pointed at."""
    lines: str | None = None
    renaming: Renaming | None = None
    written: Sequence[str] = ()
    """The model's text for each part so far."""
    faults: Sequence[str] = ()
    renamed: Proposal | None = None
    """Set if the parser has done it all."""

    @classmethod
    def of(cls, texts: Mapping[str, str], instruction: str, lines: str | None = None) -> "Edit":
        if not instruction.strip():
            raise UsageError(
                'The instruction is empty. Say what to change, as in "Add type hints."'
            )
        if lines and len(texts) > 1:
            raise UsageError("--lines is for one file. Leave it out, or edit each file by itself.")
        renaming, parts, asked = Renaming.of(instruction, texts.values()), [], {}
        for name, text in texts.items():
            pointed = [chosen_rows(text, lines)] if lines else named_rows(name, text, instruction)
            if renaming and not (lines or (renaming.place and pointed)):
                pointed = rows_that_use(name, text, [renaming.old])
            parts += parts_of(name, text, pointed or [every_row(text)])
            is_all = lines and parts[-1] == Part.of(name, text, every_row(text))
            rows, inside = text.split("\n"), (row for each in pointed for row in each)
            indented = frozenset(row for row in inside if rows[row][:1] in (" ", "\t"))
            asked[name] = frozenset() if renaming or is_all else indented
        parts.sort(key=lambda part: bool(part.body))  # Other files may come to use a new one.
        edit = cls(texts, instruction, parts, asked, lines, renaming)
        return edit._with_renaming(renaming) if renaming else edit

    @property
    def next_part(self) -> Part | None:
        is_over = self.renamed or self.faults or len(self.written) == len(self.parts)
        return None if is_over else self.parts[len(self.written)]

    def with_reply(self, body: str, cut_short: str | None = None) -> "Edit":
        """If the reply changes how a definition is called, its callers become further parts."""
        assert self.next_part is not None
        written = [*self.written, _with_indents_of(self.next_part.body, body)]
        edit = replace(self, written=written, faults=[cut_short] if cut_short else [])
        if edit.next_part or edit.faults or self.lines:
            return edit
        changed, parts = edit._changed_heads(), [*self.parts]
        for name, text in self.texts.items() if changed else ():
            parts += parts_of(name, text, rows_that_use(name, text, changed), parts)
        return replace(edit, parts=parts)

    @cached_property
    def proposal(self) -> Proposal:
        if self.renamed:
            return self.renamed
        rewrites = [self._rewrite(name) for name in self.texts]
        return Proposal(rewrites, self.instruction, [*self.faults, *self._keywords(rewrites)])

    @property
    def text(self) -> str:
        """The first file, or its `lines`, with no margin and no blank lines at either end."""
        first = self.proposal.rewrites[0]
        if not self.lines:
            return Part.of(first.name, first.new, every_row(first.new)).body
        if not self.renamed:
            return self.written[0]
        return Part.of(first.name, first.new, self.parts[0].rows).body

    def renaming_round(self) -> Round:
        """The parser's work is one round, with the text and no tokens."""
        return Round((), (Span.of(self.text),), (), Status.PLAIN, 0, 0, 0, 0, finish_reason="stop")

    def _rewrite(self, name: str) -> Rewrite:
        rows = self.texts[name].split("\n")
        done = [
            each for each in zip(self.parts, self.written, strict=False) if each[0].name == name
        ]
        for part, body in sorted(done, key=lambda each: -each[0].rows.start):
            start, stop = part.rows.start, part.rows.stop
            while not body and stop + 1 < len(rows) and not rows[stop].strip():
                stop += 1  # What is deleted takes the blank lines below it along.
            rows[start:stop] = part.indented(body)
        shown = frozenset(row for part, _ in done for row in part.rows)
        return Rewrite(name, self.texts[name], "\n".join(rows), shown, self.asked[name])

    def _changed_heads(self) -> set[str]:
        """The definitions that have lost their names, or have other parameters."""
        gone = set()
        for rewrite in self.proposal.changed:
            old, new = (definitions(rewrite.name, text) for text in (rewrite.old, rewrite.new))
            gone |= {(d.name, d.parameters) for d in old} - {(d.name, d.parameters) for d in new}
        return {name for name, _ in gone}

    def _with_renaming(self, renaming: Renaming) -> "Edit":
        """With `lines`, the parser's work counts only if it all lies there."""
        if not (done := renamed(self.texts, renaming)):
            return self
        rewrites = [Rewrite(name, old, done[0][name]) for name, old in self.texts.items()]
        rows = (row for hunk in rewrites[0].hunks for row in hunk.old)
        if self.lines and not all(row in self.parts[0].rows for row in rows):
            return self
        return replace(self, renamed=Proposal(rewrites, self.instruction, done[1], is_proven=True))

    def _keywords(self, rewrites: Sequence[Rewrite]) -> list[str]:
        renaming = self.renaming
        return [
            f"uses {renaming.new} as a name in {r.name}, where it is a keyword"
            for r in rewrites
            if renaming and r.new != r.old and is_keyword(r.name, r.old, renaming.new)
        ]


def _with_indents_of(old: str, new: str) -> str:
    """A file keeps its tabs or its width of indent, as it keeps its line ends.

    Models tend to indent in their own way. That stands only if it is all that has changed.
    """
    own, unit = own_indent(old), own_indent(new)
    if not (own and unit):
        return new
    restored = re.sub(rf"(?m)^(?:{unit})+", lambda indent: indent[0].replace(unit, own), new)
    is_closer = _kept_lines(old, restored) > _kept_lines(old, new)
    return restored if is_closer and restored != old else new


def _kept_lines(old: str, new: str) -> int:
    return len({*old.split("\n")} & {*new.split("\n")})
