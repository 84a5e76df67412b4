"""The chat loop."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from specchat.errors import UsageError, WorkerLostError, explained
from specchat.settings.options import Settings
from specchat.storage.conversation import Conversation, find_conversation, latest_conversation
from specchat.storage.files import read_file
from specchat.terminal.chat.ahead import reading_ahead
from specchat.terminal.chat.prompt import Prompt
from specchat.terminal.chat.session import Session
from specchat.terminal.chat.slash import COMMANDS, Leave, is_command, run_command
from specchat.terminal.output import TerminalReporter, complain, say, screen
from specchat.terminal.resuming import taken_up
from specchat.terminal.stdin import piped_text
from specchat.text.visible import visible


def chat(
    settings: Settings,
    resume: str | None,
    saving: bool,
    as_json: bool,
    latest: bool = False,
    message: str = "",
    files: Sequence[Path] = (),
) -> None:
    piped = piped_text(settings.encoding)
    message = "\n\n".join(part for part in ((piped or "").rstrip("\n"), message) if part.strip())
    if piped is not None and not message:
        raise UsageError(
            "The piped input is empty. Pipe a message in, or run the chat in a terminal."
        )
    attached = [read_file(path, settings.encoding, TerminalReporter().notice) for path in files]
    if resume:
        conversation = find_conversation(resume)
    elif latest:
        conversation = latest_conversation() if piped is None else taken_up()
    else:
        conversation = Conversation("")
    if (resume or latest) and settings.model is None:
        settings = replace(settings, model=conversation.model)
    if settings.system_prompt is not None:
        conversation.system = settings.system_prompt
    session = Session(settings, conversation, saving, as_json, one_reply=piped is not None)
    try:
        session.attachments += [file.attachment for file in attached]
        if piped is None:
            _converse(session, message)
        else:
            session.send_with_room(message)
            if session.last and session.last.finish_reason is None:
                raise KeyboardInterrupt
    finally:
        session.close()


def _converse(session: Session, first: str) -> None:
    say(session.llm.description)
    say("/help lists the commands. Ctrl-D leaves.")
    if session.conversation.messages:
        session.recap()
    prompt = Prompt({name: command.choices for name, command in COMMANDS.items()}, session.saving)
    if first:
        print(f">>> {visible(first)}", file=screen())
    for text in chain([first], iter(lambda: _next_line(session, prompt), None)):
        if not text.strip():
            continue
        try:
            if is_command(text):
                run_command(session, text)
            else:
                session.send(text)
        except KeyboardInterrupt:
            say("Interrupted.")
        except Leave:
            return
        except WorkerLostError as error:
            saved = " `specchat chat -c` goes on with this conversation." * session.saving
            raise WorkerLostError(f"{error}{saved}") from None
        except Exception as error:  # Whatever it was, it need not cost the chat.
            complain(explained(error))
        say("")


def _next_line(session: Session, prompt: Prompt) -> str | None:
    with reading_ahead(session.read_ahead) as report:
        return prompt.read(lambda typed: report("" if is_command(typed) else typed))
