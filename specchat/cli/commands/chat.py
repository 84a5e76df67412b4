"""`specchat chat`"""

from dataclasses import replace
from typing import Annotated

import typer

from specchat.cli.one_reply import one_reply, taken_up
from specchat.cli.options import AsJson, Attached, with_settings
from specchat.errors import UsageError
from specchat.settings.options import CACHE, DISPLAY, INPUT, PAIR, RECALL, SAMPLING, SHAPE, Settings
from specchat.storage.conversation import Conversation, find_conversation, latest_conversation
from specchat.tasks.task import ChatTask
from specchat.terminal.chat.chat import Chat
from specchat.terminal.loading import load
from specchat.terminal.stdin import piped_text, read
from specchat.text.messages import Message


@with_settings(PAIR, SAMPLING, SHAPE, DISPLAY, INPUT, RECALL, CACHE)
def chat(
    settings: Settings,
    latest: Annotated[
        bool, typer.Option("--continue", "-c", help="Go on with the last conversation.")
    ] = False,
    resume: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Go on with a conversation, by name, id or number."),
    ] = None,
    save: Annotated[
        bool,
        typer.Option(
            help="Save the conversation, its prompt and the input history; draft from earlier ones."
        ),
    ] = True,
    as_json: AsJson = False,
    message: Annotated[
        list[str] | None, typer.Argument(metavar="[MESSAGE]", help="The first message.")
    ] = None,
    files: Attached = None,
) -> None:
    piped = piped_text(settings.encoding)
    parts = (piped or "").rstrip("\n"), " ".join(message or ())
    first = "\n\n".join(part for part in parts if part.strip())
    if piped is not None and not first:
        raise UsageError(
            "The piped input is empty. Pipe a message in, or run the chat in a terminal."
        )
    attached = [read(path, settings).attachment for path in files or ()]
    if resume:
        conversation = find_conversation(resume)
    elif latest:
        conversation = latest_conversation() if piped is None else taken_up()
    else:
        conversation = Conversation("")
    if (resume or latest) and settings.model is None:
        settings = replace(settings, model=conversation.model)
    if piped is not None:
        task = ChatTask(settings, [Message("user", "\n\n".join([*attached, first]))])
        one_reply(task, conversation, save, as_json)
        return
    from specchat.terminal.chat.repl import converse

    with load(settings, "memory" if save else "nothing") as llm:
        ongoing = Chat(llm, conversation, save, as_json)
        ongoing.attachments += attached
        try:
            converse(ongoing, first)
        finally:
            ongoing.store_prompt()
