"""Decides how much of a completion belongs inside a line that goes on after the cursor."""

import re

from specchat.tasks.syntax.brackets import unmatched

_DELIMITER = re.compile(r"""[][(){}"'`]""")
_REACH = 1 << 17  # Characters on each side of the cursor whose brackets are counted.


class InsideLine:
    """A model may stop at the gap's end, or write the rest of the line again, or close it anew."""

    def __init__(self, prefix: str, suffix: str, name: str = "") -> None:
        self._prefix, self._suffix, self._name = prefix[-_REACH:], suffix[:_REACH], name
        self._rest = suffix.partition("\n")[0].rstrip()

    def certain(self, written: str) -> str:
        """The start of `written` that will be kept, however it goes on."""
        rest = self._rest.lstrip()
        doubts = (
            at
            for at in range(len(written))
            if _DELIMITER.match(written, at) or rest.startswith(written[at : at + len(rest)])
        )
        return written[: next(doubts, len(written))].rstrip()

    def repeated(self, written: str) -> str | None:
        """What stands before the rest of the line, if `written` ends by repeating that."""
        line = written.rstrip()
        if line.endswith(self._rest):
            return line.removesuffix(self._rest)
        rest = self._rest.lstrip()
        return line.removesuffix(rest).rstrip() if line.endswith(rest) else None

    def fitted(self, written: str) -> str:
        """The part of a finished line that belongs in the gap."""
        if (repeated := self.repeated(written)) is not None:
            # In print(▮), the bracket that ends len(x) is its own, and no repeat.
            closes = re.fullmatch(r"\W(?:.*[^,([{])?", self._rest)
            whole = closes and not unmatched(written, self._name)
            return min([repeated, written], key=self._unmatched) if whole else repeated
        # The repeat may have more after it. A lone word or comma is no sign of one.
        more = "" if re.search(r"\w.*[])}]", self._rest) else r"(?=\s+(?:#|//))"
        repeats = [match.start() for match in re.finditer(re.escape(self._rest) + more, written)]
        delimiters = [match.start() for match in _DELIMITER.finditer(written)]
        ends = (*reversed(repeats), len(written), *reversed(delimiters))
        return min((written[:end] for end in ends), key=self._unmatched)

    def _unmatched(self, filling: str) -> int:
        return unmatched(self._prefix + filling + self._suffix, self._name)
