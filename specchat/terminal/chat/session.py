"""A chat's state, and the turns that change it. The conversation is saved after each change."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from specchat.api.chat import Chat, next_turn
from specchat.api.events import Tally
from specchat.api.llm import LLM
from specchat.errors import PromptTooLongError, UserError
from specchat.settings.options import Settings
from specchat.storage.conversation import Conversation
from specchat.storage.recall import remembered_texts
from specchat.terminal.display import cut_short, show
from specchat.terminal.loading import load, load_longer
from specchat.terminal.output import complain, print_json, say, screen
from specchat.text.messages import Message
from specchat.text.visible import visible


class Session:
    def __init__(
        self,
        settings: Settings,
        conversation: Conversation,
        saving: bool,
        as_json: bool = False,
        one_reply: bool = False,
    ) -> None:
        self.saving, self._as_json, self._one_reply = saving, as_json, one_reply
        self._chat, self._loaded = Chat(self._open(settings), settings, conversation), True
        self._unsaved = False
        self.last: Tally | None = None
        self.attachments: list[str] = []
        """Files that go in front of the next message."""
        conversation.model = self.llm.saved_name

    @property
    def chat(self) -> Chat:
        """A pair that made room for another, which then failed to load, comes back here."""
        if not self._loaded:
            self._chat.llm, self._loaded = self._open(self._settings), True
        return self._chat

    @property
    def llm(self) -> LLM:
        return self.chat.llm

    @property
    def conversation(self) -> Conversation:
        return self._chat.conversation

    def close(self) -> None:
        if self._loaded:
            self._loaded = False
            with self._chat.llm:
                self._store_prompt(last=True)

    def send(self, text: str) -> None:
        messages, text = self._next_turn(text)
        self.reply_to([*messages, Message("user", text)])

    def send_with_room(self, text: str) -> None:
        """For a chat of one reply, whose context grows to hold the message."""
        settings = self._chat.settings
        while True:
            try:
                return self.send(text)
            except PromptTooLongError as error:
                self.close()
                llm = load_longer(settings, error, not self.saving)
                llm.keep_prompts(saving=False)
                self._chat.llm, self._loaded = llm, True

    def read_ahead(self, typed: str) -> Iterator[None]:
        """Read what the next prompt will begin with. It pauses after each pass."""
        if not self._loaded:
            return
        # A recurrent model would have to read much again after each correction.
        words = "" if self.llm.is_recurrent else typed.rpartition(" ")[0]
        for begun in dict.fromkeys(("", words)):
            yield from self._chat.read_ahead(*self._next_turn(begun), restore=not begun)

    def prompt(self, text: str) -> str:
        """What the model would get, were `text` sent."""
        messages, text = self._next_turn(text)
        return self.llm.prompt(self.chat.asked([*messages, Message("user", text)]))

    def reply_to(self, messages: Sequence[Message], opening: str = "") -> None:
        """The conversation becomes `messages` and their reply, as far as that gets."""
        self.llm.relieve_memory()
        # Read afresh for each reply, since a conversation may have been deleted meanwhile.
        recalls = self.saving and self.chat.settings.recall
        self.llm.remember(remembered_texts() if recalls else ())
        stream = self.chat.reply(messages, opening)
        if len(messages) >= len(self.conversation.messages):
            self.update(messages)
            self.attachments.clear()
        self.last = tally = stream.tally
        try:
            show(stream, "hidden" if self._as_json else "prose")
        finally:
            if tally.text or tally.finish_reason:
                self.update([*messages, Message("assistant", opening + tally.text)])
        if self._as_json:
            print_json(tally.as_json())
        if tally.finish_reason == "length" and tally.request.grammar:
            raise UserError(cut_short(tally))

    def update(self, messages: Sequence[Message]) -> None:
        self.conversation.messages = list(messages)
        self.save()

    def save(self) -> None:
        if not self.saving or not (self.conversation.messages or self.conversation.on_disk):
            return
        try:
            if self.conversation.save():
                say(
                    "Another chat has added to this conversation, so this one goes on as a copy.",
                    "",
                )
        except UserError as error:
            if not self._unsaved:
                complain(f"{error} The chat goes on, and is saved once that works.")
            self._unsaved = True
        else:
            self._unsaved = False

    def switch_to(self, conversation: Conversation) -> None:
        chat = self.chat
        self._store_prompt()
        chat.restart(conversation)
        self.last = None
        self.attachments.clear()

    def switch_model(self, name: str) -> None:
        """If the new pair cannot be had, the old one stays."""
        settings = replace(self._settings, model=name)
        if self.llm.is_resident:  # It stays there, unless the new one needs its memory.
            self.close()
        self._chat = Chat(self._open(settings, self.close), settings, self.conversation)
        self._loaded, self.last = True, None
        self.conversation.model = self.llm.saved_name
        self.save()

    def recap(self) -> None:
        messages = self.conversation.messages
        say(f"Resuming “{self.conversation.title}”, {len(messages)} messages. The last were:")
        for message in messages[-2:]:
            print(
                (">>> " if message.role == "user" else "") + visible(message.content), file=screen()
            )

    def _next_turn(self, text: str) -> tuple[list[Message], str]:
        messages, text = next_turn(self.conversation.messages, text)
        return messages, "\n\n".join([*self.attachments, text])

    def _store_prompt(self, last: bool = False) -> None:
        if self.saving:
            self._chat.store_prompt(last)

    @property
    def _settings(self) -> Settings:
        """As they stand, whether or not the pair is loaded."""
        return self._chat.settings.with_loaded(self._chat.llm.settings)

    def _open(self, settings: Settings, make_room: Callable[[], None] = lambda: None) -> LLM:
        llm = load(settings, self._one_reply, not self.saving, make_room)
        llm.keep_prompts(saving=False)
        try:
            llm.thinks  # noqa: B018 - A base model is refused before the first message.
        except UserError:
            llm.close()
            raise
        return llm
