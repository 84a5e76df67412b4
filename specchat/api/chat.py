"""A conversation that goes on from turn to turn, and may outgrow the model's context."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os.path import commonprefix
from typing import Any

from specchat.api.llm import LLM
from specchat.api.stream import Stream
from specchat.decoding.seeds import derive_seed
from specchat.errors import PromptTooLongError, UserError
from specchat.settings.options import Settings
from specchat.storage.conversation import Conversation
from specchat.tasks.requests import ChatRequest, new_seed
from specchat.text.messages import Message, with_system

__all__ = ["Chat", "next_turn", "split_thinking"]

_REPLY_ROOM = 512  # Tokens kept free for a reply, in a context that is large enough.


def split_thinking(text: str) -> tuple[str, str]:
    """The thinking and the answer in a saved reply."""
    from specchat.tasks.formats import parser  # Only a reasoning model needs it.

    return parser.split_thinking(text)


def next_turn(messages: Sequence[Message], text: str) -> tuple[list[Message], str]:
    """The messages before the user's next, and that one's text.

    Roles must alternate, so it takes in a last message that got no reply.
    """
    if messages and messages[-1].role == "user":
        return [*messages[:-1]], f"{messages[-1].content}\n\n{text}"
    return [*messages], text


class Chat:
    def __init__(self, llm: LLM, settings: Settings, conversation: Conversation) -> None:
        self.llm, self.settings, self.conversation = llm, settings, conversation
        self._seed = new_seed(settings)
        self._replies = 0
        self._first = 0  # The oldest message that the model still sees.

    def restart(self, conversation: Conversation) -> None:
        self.conversation, self._first, self._replies = conversation, 0, 0

    def reply(self, messages: Sequence[Message], opening: str = "", **details: Any) -> Stream:
        """`details` are further fields of the request. Each reply has a seed of its own."""
        asked = self.asked(messages, opening)
        seed = self._seed if self.settings.seed is None else self.settings.seed
        self._replies += 1
        seed = derive_seed(seed, self._replies) if self._replies > 1 else seed
        return self.llm.reply(
            replace(asked, settings=replace(asked.settings, seed=seed), **details)
        )

    def asked(self, messages: Sequence[Message], opening: str = "") -> ChatRequest:
        """With the system prompt, and as many of the latest messages as leave room for a reply."""
        if tokens := self.llm.host.far_over(messages[-1].content):
            raise PromptTooLongError(tokens, self.llm.capacity, self.llm.longest_context, False)
        if self._first >= len(messages):
            self._first = 0
        self._make_room(messages, opening)
        return self._request(messages[self._first :], opening)

    def read_ahead(self, messages: Sequence[Message], begun: str, restore: bool) -> Iterator[None]:
        """Read the next prompt, as far as `begun` settles it. It pauses after each pass."""
        tokens = self._known_start(messages, begun)
        while tokens and self.llm.host.read_ahead(tokens, restore):
            restore = False
            yield

    def store_prompt(self, last: bool = False) -> None:
        """Only for a conversation that is on disk, and so can be deleted with its prompt.

        If it is the `last` use of the model, the prompt takes the weights' memory.
        """
        if self.settings.prompt_cache and self.conversation.path.exists():
            with contextlib.suppress(UserError):  # The template may refuse the conversation.
                tokens = self._known_start(next_turn(self.conversation.messages, "")[0], "")
                self.llm.host.store_conversation(tokens, self.conversation.id, last)

    def _request(self, messages: Sequence[Message], opening: str = "") -> ChatRequest:
        """A saved reply has its thinking in its text."""
        parts = "assistant" if self.llm.thinks else None
        parted = [
            Message(m.role, *split_thinking(m.content)[::-1]) if m.role == parts else m
            for m in messages
        ]
        settings = replace(self.settings.with_loaded(self.llm.host.loaded), system_prompt=None)
        return ChatRequest(with_system(self.conversation.system, parted), settings, opening)

    def _tokens(self, messages: Sequence[Message], opening: str = "") -> list[int]:
        return self.llm.host.tokens(self._request(messages, opening))

    def _known_start(self, messages: Sequence[Message], begun: str) -> list[int]:
        """The tokens that the next prompt will begin with, if the user's message begins `begun`.

        Empty if that prompt would outgrow the context, since its start would then change.
        """
        capacity = self.llm.capacity
        if self.llm.host.far_over(begun):
            return []
        seen = messages[self._first if self._first <= len(messages) else 0 :]
        prompts = [self._tokens([*seen, Message("user", begun + end)]) for end in ("a", "?")]
        if len(prompts[0]) + self._reply_room > capacity:
            return []
        # The last token that they share may yet become part of a longer one.
        return [*commonprefix(prompts)[:-1]]  # noqa: RUF071

    @property
    def _reply_room(self) -> int:
        return min(self.settings.max_tokens or _REPLY_ROOM, self.llm.capacity // 4)

    def _make_room(self, messages: Sequence[Message], opening: str) -> None:
        capacity, first = self.llm.capacity, self._first
        length = len(self._tokens(messages[first:], opening))
        if length + self._reply_room <= capacity:
            return
        # What remains must be read again, so make room for many turns and not for only one.
        starts = [n for n in range(first, len(messages)) if messages[n].role == "user"]
        for start in reversed(starts):
            shorter = len(self._tokens(messages[start:], opening))
            if start != starts[-1] and shorter > capacity // 2:
                break
            first, length = start, shorter
        if length >= capacity:
            raise PromptTooLongError(length, capacity, self.llm.longest_context)
        if first > self._first:
            turns = sum(message.role == "user" for message in messages[:first])
            self.llm.reporter.notice(
                f"The context is full, so the model no longer sees the oldest "
                f"{f'{turns} turns' if turns > 1 else 'turn'}. The conversation itself is whole."
            )
        self._first = first
