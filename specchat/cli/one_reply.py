"""Writes one reply to a prompt, for `generate` and for a chat that is piped to."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING

from specchat.api.llm import LLM
from specchat.api.stream import Stream
from specchat.errors import PromptTooLongError, UserError
from specchat.settings.options import Keeps
from specchat.storage.attachments import Attachment, user_message
from specchat.storage.conversation import Conversation, latest_conversation
from specchat.storage.recall import recalled_texts
from specchat.tasks.task import ChatTask, TextTask
from specchat.terminal.display import reply
from specchat.terminal.loading import check_room, with_room
from specchat.terminal.output import print_text, say
from specchat.text.messages import Message

if TYPE_CHECKING:
    from specchat.settings.templates import Template
    from specchat.terminal.chat.calls import Calls


def first_message(
    files: Sequence[Attachment], piped: Attachment | None, typed: str, template: "Template | None"
) -> Message:
    """The files come first, then what was piped, and then what was typed."""
    given = user_message([piped] if piped else [], typed)
    text = template.filled(given.content) if template else given.content
    message = user_message(files, text)
    return replace(message, images=(*message.images, *given.images))


def one_reply(
    task: ChatTask | TextTask,
    conversation: Conversation | None,
    saving: bool,
    as_json: bool,
    show_prompt: bool = False,
    lacks_input: bool = False,
    calls: "Calls | None" = None,
) -> None:
    """With a `conversation`, the task's message is its next turn."""
    settings = replace(task.settings, draft="none") if show_prompt else task.settings

    def answer(llm: LLM) -> None:
        asked, chat = replace(task, settings=llm.settings), None
        if conversation and isinstance(task, ChatTask):
            from specchat.terminal.chat.chat import Chat

            chat = Chat(llm, conversation, saving, as_json, calls)
            turn = chat.task(messages := chat.with_message(task.messages[0]))
            asked = replace(turn, predicted=task.predicted, first_block=task.first_block)
        if show_prompt:
            print_text(
                llm.service.render(asked).text if isinstance(asked, ChatTask) else str(asked.prompt)
            )
            return
        llm.recalled = recalled_texts() if settings.recall and (saving or not chat) else ()
        stream = Stream(llm, asked)
        check_room(llm, settings, len(stream.request.prompt))
        if lacks_input:
            say("The piped input is empty, so the model sees only the prompt.", "")
        with chat.recording(stream, messages) if chat else nullcontext():
            reply(
                stream,
                "code" if task.first_block or isinstance(task, TextTask) else "prose",
                as_json,
            )
        try:
            if chat:
                chat.follow_calls()
        except PromptTooLongError as error:  # To begin again would run the tools again.
            raise UserError(str(error)) from None
        if chat and chat.unsaved:
            raise chat.unsaved
        if chat:
            chat.store_prompt()

    keeps: Keeps = "nothing" if not saving else "memory" if conversation else "prompt"
    with_room(settings, keeps, answer)


def taken_up() -> Conversation:
    """Says which conversation `--continue` goes on with, since no recap of it is shown."""
    conversation = latest_conversation()
    saved = datetime.fromtimestamp(conversation.path.stat().st_mtime)
    say(
        f"Going on with “{conversation.title}”, saved {saved:%Y-%m-%d %H:%M}. "
        "A single reply starts a conversation only with --save.",
        "",
    )
    return conversation
