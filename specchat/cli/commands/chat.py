"""`specchat chat`"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from specchat.api.tools import Function
from specchat.cli.one_reply import first_message, one_reply, taken_up
from specchat.cli.options import AsJson, Attached, with_settings
from specchat.errors import UsageError
from specchat.settings.options import CACHE, DISPLAY, INPUT, PAIR, RECALL, SAMPLING, SHAPE, Settings
from specchat.storage.conversation import Conversation, find_conversation, latest_conversation
from specchat.tasks.task import ChatTask
from specchat.terminal.chat.calls import Calls
from specchat.terminal.chat.chat import Chat
from specchat.terminal.loading import load
from specchat.terminal.stdin import attachments, piped_input

if TYPE_CHECKING:
    from specchat.settings.templates import Template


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
    mcp: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Offer the tools of these mcpServers.")
    ] = None,
    allowed: Annotated[
        list[str] | None,
        typer.Option("--allow-tool", metavar="NAME", help="Run it unasked. May be repeated."),
    ] = None,
    template: "Template | None" = None,
) -> None:
    piped, typed = piped_input(settings.encoding), " ".join(message or ())
    attached = attachments(files, settings)
    first = first_message([], piped, typed, template if piped or typed else None)
    if piped and not (first.content or first.images):
        raise UsageError(
            "The piped input is empty. Pipe a message in, or run the chat in a terminal."
        )
    if resume:
        conversation = find_conversation(resume)
    elif latest:
        conversation = latest_conversation() if piped is None else taken_up()
    else:
        conversation = Conversation("", question=typed)
    if (resume or latest) and settings.model is None:
        settings = replace(settings, model=conversation.model)
    with _tools(mcp) as functions:
        calls = Calls(functions, allowed or ())
        if piped:
            task = ChatTask(settings, [first_message(attached, piped, typed, template)])
            one_reply(task, conversation, save, as_json, calls=calls)
            return
        from specchat.terminal.chat.repl import converse

        with load(settings, "memory" if save else "nothing") as llm:
            ongoing = Chat(llm, conversation, save, as_json, calls)
            ongoing.attachments += attached
            try:
                converse(ongoing, first.content)
            finally:
                ongoing.store_prompt()


def _tools(path: Path | None) -> AbstractContextManager[list[Function]]:
    if path is None:
        return nullcontext([])
    from specchat.terminal.chat.mcp import mcp_functions

    return mcp_functions(path)
