"""The chat loop."""

from itertools import chain

from specchat.errors import WorkerLostError, explained
from specchat.terminal.chat.ahead import reading_ahead
from specchat.terminal.chat.chat import Chat
from specchat.terminal.chat.prompt import Prompt
from specchat.terminal.chat.slash import COMMANDS, Leave, is_command, run_command
from specchat.terminal.output import complain, say, screen
from specchat.text.visible import visible


def converse(chat: Chat, first: str) -> None:
    say(chat.llm.info.description)
    say("/help lists the commands. Ctrl-D leaves.")
    if chat.conversation.messages:
        chat.recap()
    prompt = Prompt({name: command.choices for name, command in COMMANDS.items()}, chat.saving)
    if first:
        print(f">>> {visible(first)}", file=screen())
    for text in chain([first], iter(lambda: _next_line(chat, prompt), None)):
        if not text.strip():
            continue
        was_unsaved = chat.unsaved
        try:
            if is_command(text):
                run_command(chat, text)
            else:
                chat.reply_to(chat.with_turn(text))
        except KeyboardInterrupt:
            say("Interrupted.")
        except Leave:
            return
        except WorkerLostError as error:
            saved = " `specchat chat -c` goes on with this conversation." * chat.saving
            raise WorkerLostError(f"{error}{saved}") from None
        except Exception as error:  # Whatever it was, it need not cost the chat.
            complain(explained(error))
        if chat.unsaved and not was_unsaved:
            complain(f"{chat.unsaved} The chat goes on, and is saved once that works.")
        say("")


def _next_line(chat: Chat, prompt: Prompt) -> str | None:
    with reading_ahead(chat.read_ahead) as report:
        return prompt.read(lambda typed: report("" if is_command(typed) else typed))
