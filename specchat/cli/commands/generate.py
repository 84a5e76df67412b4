"""`specchat generate`"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from specchat.cli.one_reply import first_message, one_reply, taken_up
from specchat.cli.options import AsJson, Attached, with_settings
from specchat.errors import UsageError
from specchat.settings.options import CACHE, DISPLAY, INPUT, PAIR, RECALL, SAMPLING, SHAPE, Settings
from specchat.storage.attachments import Attachment
from specchat.storage.conversation import Conversation
from specchat.tasks.task import ChatTask, TextTask
from specchat.terminal.stdin import attachments, input_was_meant, piped_input, read

if TYPE_CHECKING:
    from specchat.settings.templates import Template


@with_settings(PAIR, SAMPLING, SHAPE, DISPLAY, INPUT, RECALL, CACHE)
def generate(
    settings: Settings,
    prompt: Annotated[
        list[str] | None, typer.Argument(metavar="[PROMPT]", help="Comes after any piped text.")
    ] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Continue the text, with no chat template.")
    ] = False,
    predict: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draft from a file that the reply should resemble."),
    ] = None,
    as_json: AsJson = False,
    save: Annotated[
        bool | None,
        typer.Option(
            "--save/--no-save",
            help="Save it as a conversation. With --no-save, not even the prompt cache is written.",
        ),
    ] = None,
    files: Attached = None,
    extract: Annotated[
        bool, typer.Option("--extract", "-x", help="Print only the first block of code.")
    ] = False,
    latest: Annotated[
        bool, typer.Option("--continue", "-c", help="Go on with the last conversation, and save.")
    ] = False,
    show_prompt: Annotated[
        bool, typer.Option("--show-prompt", help="Print what the model would get, and stop.")
    ] = False,
    template: "Template | None" = None,
) -> None:
    if raw and (save or latest):
        raise UsageError("--raw has no conversation. Leave out --save and --continue.")
    piped, argument = piped_input(settings.encoding) or Attachment(), " ".join(prompt or ())
    attached = attachments(files, settings)
    message = first_message(attached, piped, argument, template)
    if raw and (message.images or template):
        raise UsageError("--raw has no place for an image or a template. Leave it out.")
    text = "".join(one.text for one in (*attached, piped)) + argument if raw else message.content
    if not (text.strip() or message.images):
        raise UsageError(
            'The prompt is empty. Give one, as in: specchat generate "Why is the sky blue?"'
        )
    predicted = read(predict, settings).text if predict else ""
    conversation = taken_up() if latest else Conversation("", question=argument) if save else None
    if conversation and latest and settings.model is None:
        settings = replace(settings, model=conversation.model)
    lacks_input = not (piped.text.strip() or piped.image or attached) and input_was_meant()
    task = TextTask(settings, text) if raw else ChatTask(settings, [message])
    task = replace(task, predicted=predicted, first_block=extract)
    one_reply(task, conversation, save is not False, as_json, show_prompt, lacks_input)
