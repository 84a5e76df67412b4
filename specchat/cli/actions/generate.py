"""`specchat generate`. Input is checked before any model is loaded."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from specchat.api.chat import Chat, next_turn
from specchat.api.llm import LLM, ChatRequest
from specchat.cli.actions.steps import read, recall, reply
from specchat.errors import UsageError
from specchat.settings.options import Settings
from specchat.storage.conversation import Conversation
from specchat.terminal.loading import check_room, with_room
from specchat.terminal.output import print_text, say
from specchat.terminal.resuming import taken_up
from specchat.terminal.stdin import input_was_meant, piped_text
from specchat.text.code_block import fenced
from specchat.text.messages import Message


def generate(
    settings: Settings,
    argument: str,
    raw: bool,
    predict: Path | None,
    as_json: bool,
    save: bool | None = None,
    files: Sequence[Path] = (),
    extract: bool = False,
    latest: bool = False,
    show_prompt: bool = False,
) -> None:
    """By default, a conversation that is continued is saved, and a new one is not."""
    if raw and (save or latest):
        raise UsageError("--raw has no conversation. Leave out --save and --continue.")
    piped = piped_text(settings.encoding) or ""
    attached = [read(path, settings) for path in files]
    if raw:
        prompt = "".join(file.text for file in attached) + piped + argument
    else:
        parts = (*(file.attachment for file in attached), piped.rstrip("\n"), argument)
        prompt = "\n\n".join(part for part in parts if part.strip())
    if not prompt.strip():
        raise UsageError(
            'The prompt is empty. Give one, as in: specchat generate "Why is the sky blue?"'
        )
    predicted = read(predict, settings).text if predict else ""
    conversation = taken_up() if latest else Conversation("") if save else None
    if conversation and latest and settings.model is None:
        settings = replace(settings, model=conversation.model)

    settings = replace(settings, draft="none") if show_prompt else settings

    def answer(llm: LLM) -> None:
        chat = conversation and _with_turn(llm, replace(conversation), prompt)
        asked = ChatRequest([Message("user", prompt)], llm.settings)
        if show_prompt:
            asked = chat.asked(chat.conversation.messages) if chat else asked
            print_text(prompt if raw else llm.prompt(asked))
            return
        recall(llm)
        llm.keep_prompts(saving=save is not False and not conversation)
        if chat:
            stream = chat.reply(
                chat.conversation.messages, predicted=predicted, first_block=extract
            )
        else:
            asked = replace(asked, predicted=predicted, first_block=extract)
            stream = llm.continuation(prompt, asked) if raw else llm.reply(asked)
        check_room(llm, settings, len(stream.request.prompt))
        if not (piped.strip() or attached) and input_was_meant():
            say("The piped input is empty, so the model sees only the prompt.", "")
        try:
            reply(stream, "code" if raw or extract else "prose", as_json)
        finally:
            if chat and save is not False:
                _save(chat, stream.tally.text, extract)

    with_room(settings, answer, private=save is False)


def _with_turn(llm: LLM, conversation: Conversation, prompt: str) -> Chat:
    conversation.model = llm.saved_name
    if llm.settings.system_prompt is not None:
        conversation.system = llm.settings.system_prompt
    earlier, text = next_turn(conversation.messages, prompt)
    conversation.messages = [*earlier, Message("user", text)]
    return Chat(llm, llm.settings, conversation)


def _save(chat: Chat, text: str, is_code: bool) -> None:
    text = fenced(text.rstrip()) if is_code and text else text
    chat.conversation.messages += [Message("assistant", text)] if text else []
    if chat.conversation.save():
        say("Another chat has added to this conversation, so this reply is in a copy.", "")
    chat.store_prompt(last=True)
