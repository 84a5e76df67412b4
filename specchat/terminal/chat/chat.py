"""A conversation with a model. It is saved after each change, and may outgrow the context."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from specchat.api.llm import LLM
from specchat.api.stream import Stream
from specchat.api.tools import follow_calls
from specchat.decoding.seeds import derive_seed
from specchat.errors import PromptTooLongError, UserError
from specchat.models.names import lasting
from specchat.settings.defaults import MAX_STEPS
from specchat.settings.options import DISPLAY, INPUT, SAMPLING, SHAPE, names_in
from specchat.storage.attachments import Attachment, user_message
from specchat.storage.conversation import Conversation
from specchat.storage.recall import recalled_texts
from specchat.tasks.chat_formats.parser import split_thinking
from specchat.tasks.task import ChatTask, new_seed
from specchat.terminal.chat.calls import Calls
from specchat.terminal.display import reply, show_again
from specchat.terminal.output import say, screen
from specchat.text.code_block import fenced
from specchat.text.messages import Message, with_system
from specchat.text.visible import visible

SETTABLE = [
    n for n in (*names_in(SAMPLING, SHAPE, DISPLAY, INPUT), "draft_length") if n != "system_prompt"
]


class Chat:
    def __init__(
        self,
        llm: LLM,
        conversation: Conversation,
        saving: bool,
        as_json: bool,
        calls: Calls | None = None,
    ) -> None:
        self._calls, self._flags = calls or Calls(), llm.settings.flags
        self.llm, self.conversation, self.saving, self._as_json = llm, conversation, saving, as_json
        self.last: Stream | None = None
        self.attachments: list[Attachment] = []
        """Files that go in front of the next message."""
        self.unsaved: UserError | None = None
        """Why the conversation could not be saved the last time."""
        self._seed, self._replies = new_seed(llm.settings), 0
        self._first = 0  # The oldest message that the model still sees.
        if llm.settings.system_prompt is not None:
            conversation.system = llm.settings.system_prompt
        self._meet_model()
        self._take_settings()

    def with_turn(self, text: str) -> list[Message]:
        if not self.conversation.messages:
            self.conversation.question = text
        return self.with_message(user_message(self.attachments, text))

    def with_message(self, new: Message) -> list[Message]:
        """Roles must alternate, so the user's message takes in a last one that got no reply."""
        earlier = [*self.conversation.messages]
        if earlier and earlier[-1].role == "user":
            last = earlier.pop()
            images = (*last.images, *new.images)
            new = Message("user", f"{last.content}\n\n{new.content}", images=images)
        return [*earlier, new]

    def task(self, messages: Sequence[Message], opening: str = "") -> ChatTask:
        """With as many of the latest messages as leave room for a reply, and a seed of its own."""
        self._first = self._first if self._first < len(messages) else 0
        self._make_room(messages, opening)
        task, given = self._task(messages[self._first :], opening), self.llm.settings.seed
        seed = self._seed if given is None else given
        seed = derive_seed(seed, self._replies + 1) if self._replies else seed
        return replace(task, settings=replace(task.settings, seed=seed))

    def reply_to(self, messages: Sequence[Message], opening: str = "") -> None:
        self._reply(messages, opening)
        self.follow_calls()

    def follow_calls(self) -> None:
        """Those of the last reply, and then those of each reply to their results."""

        def go_on(messages: Sequence[Message]) -> Sequence[Message]:
            self.update(messages)
            if not self._calls.is_interrupted:
                self._reply(messages)
            return self.conversation.messages

        if not (self.last and self.last.tally.finish_reason):
            return
        self._calls.is_interrupted = False
        run = partial(self._calls.run, self.llm.info.capacity)  # About a quarter of the context.
        messages = follow_calls(self.conversation.messages, run, go_on, MAX_STEPS)
        if len(messages) > len(self.conversation.messages):
            self.update(messages)
            say(f"The model has called tools {MAX_STEPS} times in a row. /continue goes on.", "")

    def _reply(self, messages: Sequence[Message], opening: str = "") -> None:
        self.llm.use(self.llm.settings)  # The model may have been loaded again.
        # Read afresh for each reply, since a conversation may have been deleted meanwhile.
        self.llm.recalled = recalled_texts() if self.saving and self.llm.settings.recall else ()
        stream = Stream(self.llm, self.task(messages, opening))
        with self.recording(stream, messages, opening):
            reply(stream, "prose", self._as_json, may_stop=True)

    @contextlib.contextmanager
    def recording(
        self, stream: Stream, messages: Sequence[Message], opening: str = ""
    ) -> Iterator[None]:
        """The conversation becomes `messages` and their reply, as far as that gets."""
        self.last, self._replies = stream, self._replies + 1
        if len(messages) >= len(self.conversation.messages):
            self.update(messages)
            self.attachments.clear()
        try:
            yield
        finally:
            if (text := stream.tally.text) or stream.tally.finish_reason:
                text = fenced(text.rstrip()) if stream.task.first_block and text else text
                calls = stream.result().tool_calls if stream.tally.finish_reason else ()
                self.update([*messages, Message("assistant", opening + text, tool_calls=calls)])

    def read_ahead(self, typed: str) -> Iterator[None]:
        """Read what the next prompt will begin with. It pauses after each pass."""
        return self.llm.service.prefill(self._next_task(), typed.rpartition(" ")[0])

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
            self.unsaved = None
        except UserError as error:
            self.unsaved = error

    def store_prompt(self, now: bool = False) -> None:
        """Only for a conversation that is on disk, and so can be deleted with its prompt."""
        if self.saving and self.llm.settings.prompt_cache and self.conversation.path.exists():
            with contextlib.suppress(UserError):  # The template may refuse the conversation.
                self.llm.service.store(self._next_task(), self.conversation.id, now)

    def switch_to(self, conversation: Conversation) -> None:
        self.attachments.clear()
        self.store_prompt(now=True)
        self.conversation, self.last, self._first, self._replies = conversation, None, 0, 0
        self._take_settings()

    def switch_model(self, name: str) -> None:
        """If the new pair cannot be had, or cannot chat, the old one stays."""
        before = self.llm.settings
        self.store_prompt(now=True)
        try:
            self.llm.use(replace(before, model=name, mmproj=None))
            self._meet_model()
        except UserError:
            self.llm.use(before)
            raise
        self.last, self._first = None, 0
        self.save()

    def recap(self) -> None:
        messages = self.conversation.messages
        say(f"Resuming “{self.conversation.title}”, {len(messages)} messages. The last were:")
        for message in messages[-2:]:
            if message.role == "assistant":
                show_again(split_thinking(message.content)[1], self.llm.settings)
            else:
                lead = ">>> " if message.role == "user" else "→ "
                lead += "[image] " * len(message.images)
                print(lead + visible(message.content), file=screen())

    def _take_settings(self) -> None:
        """What `/set` has changed in the conversation, unless a flag has changed that now."""
        settings, own = self.llm.settings, self.conversation.settings
        for name in own.keys() & {*SETTABLE} - self._flags:
            with contextlib.suppress(UserError):  # It may clash with a flag.
                (changed := settings.with_value(name, own[name], name)).check()
                settings = changed
        if settings is not self.llm.settings:
            self.llm.use(settings)

    def _meet_model(self) -> None:
        """A base model is refused here, before the first message."""
        greeting = ChatTask(replace(self.llm.settings, system_prompt=None), [Message("user", "Hi")])
        self.thinks = self.llm.service.render(greeting).thinks
        self.conversation.model = lasting(self.llm.info.name)

    def _task(self, messages: Sequence[Message], opening: str = "") -> ChatTask:
        """A saved reply has its thinking in its text."""
        parts = "assistant" if self.thinks else None
        parted = [
            Message(m.role, *split_thinking(m.content)[::-1], m.tool_calls)
            if m.role == parts
            else m
            for m in messages
        ]
        settings = replace(self.llm.settings, system_prompt=None)
        every = with_system(self.conversation.system, parted)
        return ChatTask(settings, every, opening, self._calls.offers)

    def _next_task(self) -> ChatTask:
        files = user_message(self.attachments, "")  # What is typed will follow a blank line.
        messages = self.with_message(
            replace(files, content=files.content and f"{files.content}\n\n")
        )
        return self._task(messages[self._first if self._first < len(messages) else 0 :])

    def _make_room(self, messages: Sequence[Message], opening: str) -> None:
        capacity, first = self.llm.info.capacity, self._first

        def length(start: int) -> int:
            try:
                return self.llm.service.render(self._task(messages[start:], opening)).tokens
            except PromptTooLongError as error:
                return error.tokens

        if length(first) + self.llm.settings.reply_room(capacity) <= capacity:
            return
        # What remains must be read again, so make room for many turns and not for only one.
        starts = [n for n in range(first, len(messages)) if messages[n].role == "user"]
        for start in reversed(starts):
            if start != starts[-1] and length(start) > capacity // 2:
                break
            first = start
        if (
            tokens := self.llm.service.render(self._task(messages[first:], opening)).tokens
        ) >= capacity:
            raise PromptTooLongError(tokens, capacity, self.llm.info.longest_context)
        if first > self._first:
            turns = sum(message.role == "user" for message in messages[:first])
            self.llm.reporter.notice(
                f"The context is full, so the model no longer sees the oldest "
                f"{f'{turns} turns' if turns > 1 else 'turn'}. The conversation itself is whole."
            )
        self._first = first
