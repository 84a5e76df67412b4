"""Tells the lines that an instruction asks to remove from others that a model has dropped."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, pairwise

from specchat.tasks.editing.alignment import Change, is_subsequence, squeezed, tokens
from specchat.tasks.editing.instruction import Intent, Kind, stems
from specchat.tasks.syntax.lines import Line


class Removal:
    """A statement may go if it has words of the instruction, and no other has those and more.

    So "Remove the debug print" covers `print("debug")`, and then no plain `print`.
    """

    def __init__(
        self, intent: Intent, old: Sequence[Line], runs: Sequence[Sequence[Change]]
    ) -> None:
        self._words, self._covered = intent.words, list[Change]()
        if Kind.REMOVAL not in intent.kinds:
            return
        matches = {self._match([line]) for line in old if line.text.strip()}

        def is_meant(part: Change) -> bool:
            own = self._match(part.old)
            left = self._match(part.new) if len(part.old) == len(part.new) else frozenset()
            lost = stems(" ".join(Counter(tokens(part.old)) - Counter(tokens(part.new))))
            return bool(own - left or own & lost) and not any(own < other for other in matches)

        parts = [part for run in runs for part in run if part.old and _only_removes(part)]
        if any(matches):
            self._covered = [*filter(is_meant, parts)]
        else:  # As for "Remove the dead code". It is taken on trust in one place, or inside lines.
            places = [run for run in runs if any(part in parts for part in run)]
            inner = [p for p in parts if not squeezed(p.old).startswith(squeezed(p.new))]
            self._covered = parts if len(places) == 1 else inner
        if intent.removes_one and len(self._covered) > 1:
            self._covered = []
        for run in runs:
            for above, part in reversed([*pairwise(run)]):
                if self.covers(part) and _goes_with(above, part):
                    self._covered.append(above)
            for head, part in combinations(run, 2):
                if self.covers(head) and _is_rest_of(part, head):
                    self._covered.append(part)

    def covers(self, part: Change) -> bool:
        return part in self._covered

    def _match(self, statement: Sequence[Line]) -> frozenset[str]:
        """The instruction's words in a statement's first line, or anywhere in a comment."""
        head = next((line for line in statement if not line.code.lstrip().startswith("@")), None)
        lines = [line for line in statement if not head or line.number <= head.number]
        if not any(line.code for line in statement):
            lines = [*statement]
        text = " ".join(line.text for line in lines)
        if any(line.code != line.text.rstrip() for line in lines):
            is_docstring = text.lstrip(" \trRuU").startswith(("'", '"', "/**", "///"))
            text += " docstring" if is_docstring else " comment"
        return stems(text) & self._words


def _only_removes(part: Change) -> bool:
    """From one statement. A block that is left empty may get `pass`."""
    if part.new and part.old[-1].number >= part.old[0].end:
        return False
    old, new = tokens(part.old), tokens(part.new)
    return new == ["pass"] or (new != old and is_subsequence(new, old))


def _goes_with(above: Change, removed: Change) -> bool:
    """A statement's comments and attributes go with it, as the comma before a last item does."""
    if removed.new or above.new:
        return not removed.new and squeezed(above.old) == squeezed(above.new) + ","
    is_next = above.old[-1].number + 1 == removed.old[0].number
    return is_next and (not above.has_code or squeezed(above.old).startswith("#["))


def _is_rest_of(part: Change, removed: Change) -> bool:
    """A clause, as `finally:` is of `try:`, or a comment that the statement has become."""
    if not removed.old or (part.old and part.new):
        return False
    if part.new:
        return not part.has_code and squeezed(part.new).endswith(squeezed(removed.old[-1:]))
    line, head = part.old[0], removed.old[0]
    return line.number < head.end and line.indent == head.indent
