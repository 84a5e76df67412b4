"""Tells a reasoning model's thinking from its answer."""

OPEN, CLOSE = "<think>", "</think>"


def answer_of(reply: str) -> str:
    if CLOSE in reply:
        return reply.partition(CLOSE)[2].lstrip("\n")
    return "" if reply.lstrip().startswith(OPEN) else reply


class ThinkingSplitter:
    """Sorts streamed text. Thinking can only open a reply, so a later `<think>` is plain text."""

    def __init__(self, already_thinking: bool = False) -> None:
        self._state = "thinking" if already_thinking else "start"
        self._held = ""

    def feed(self, text: str) -> tuple[str, str]:
        """The thinking and the answer in `text`, without their tags."""
        text, self._held, thinking = self._held + text, "", ""
        if self._state == "start":
            if text.lstrip().startswith(OPEN):
                self._state, text = "opened", text.lstrip().removeprefix(OPEN)
            elif OPEN.startswith(text.lstrip()):
                self._held = text
                return "", ""
            else:
                self._state = "answer"
        if self._state == "opened" and (text := text.lstrip("\n")):
            self._state = "thinking"
        if self._state == "thinking":
            thinking, closed, text = text.partition(CLOSE)
            if closed:
                self._state = "closed"
            elif (at := thinking.rfind("<")) >= 0 and CLOSE.startswith(thinking[at:]):
                thinking, self._held = thinking[:at], thinking[at:]
        if self._state == "closed" and (text := text.lstrip("\n")):
            self._state = "answer"
        return thinking, text

    def flush(self) -> tuple[str, str]:
        held, self._held = self._held, ""
        return (held, "") if self._state == "thinking" else ("", held)
