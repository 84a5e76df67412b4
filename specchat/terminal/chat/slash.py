"""The chat's slash commands."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from specchat.api.llm import LLM
from specchat.decoding.tally import Tally
from specchat.decoding.tokens import as_tokens, shared_prefix
from specchat.errors import UserError, near_names
from specchat.models.registry import load_registry
from specchat.settings.options import DISPLAY, INPUT, SAMPLING, names_in, spelled
from specchat.storage.atomic import write_bytes
from specchat.storage.files import read_file
from specchat.tasks.conversation import Conversation, find_conversation, saved_conversations
from specchat.terminal.chat.prompt import Choices, paths
from specchat.terminal.chat.session import Session
from specchat.terminal.display import show
from specchat.terminal.output import say
from specchat.terminal.stats import stats_lines
from specchat.terminal.tables import print_conversations

_SETTABLE = [
    n for n in (*names_in(SAMPLING, DISPLAY, INPUT), "draft_length") if n != "system_prompt"
]
_KEYS = (
    'Alt-Enter or """ for several lines · Tab completes · Up and Ctrl-R for history',
    "Ctrl-C stops a reply · Ctrl-D leaves",
)


class Leave(Exception):  # noqa: N818 - It is not an error.
    """Ends the chat."""


@dataclass(frozen=True)
class Command:
    run: Callable[[Session, str], None]
    usage: str
    choices: Choices | None


COMMANDS: dict[str, Command] = {}


def is_command(text: str) -> bool:
    """A message may start with a path, such as /etc/hosts."""
    return bool(re.match(r"/[\w?]*(\s|$)", text))


def run_command(session: Session, line: str) -> None:
    name, *argument = line.split(maxsplit=1)
    if name not in COMMANDS:
        raise UserError(
            f"There is no command {name}.{near_names(name, COMMANDS)} /help lists them."
        )
    COMMANDS[name].run(session, "".join(argument).strip())


def _command(
    usage: str, choices: Choices | None = None
) -> Callable[[Callable[[Session, str], None]], None]:
    def register(run: Callable[[Session, str], None]) -> None:
        for name in re.findall(r"/\w+", usage):
            COMMANDS[name] = Command(run, usage, choices)

    return register


def _pairs(typed: str) -> Iterable[str]:
    return [*load_registry().pairs, *(paths(typed) if typed else ())]


def _drafts(typed: str) -> Iterable[str]:
    return [
        "auto",
        "none",
        "lookup",
        "mtp",
        "shallow",
        *load_registry().models,
        *(paths(typed) if typed else ()),
    ]


def _saved(typed: str) -> Iterable[str]:
    return [*(c.name or c.id for c in saved_conversations()[0]), *(paths(typed) if typed else ())]


@_command("/help")
def _help(session: Session, _: str) -> None:
    """Show this list"""
    for usage, command in {command.usage: command for command in COMMANDS.values()}.items():
        say(f"{usage:<17}{command.run.__doc__}", "")
    for line in _KEYS:
        say(line)


@_command("/exit, /bye")
def _exit(session: Session, _: str) -> None:
    """Leave"""
    raise Leave


@_command("/clear")
def _clear(session: Session, _: str) -> None:
    """Start a new conversation"""
    session.switch_to(Conversation(session.conversation.model, session.conversation.system))
    say("This is a new conversation.")


@_command("/system [TEXT]")
def _system(session: Session, text: str) -> None:
    """Set the system prompt; `off` removes it"""
    if text:
        session.conversation.system = None if text == "off" else text
        session.save()
    say(f"System prompt: {session.conversation.system or 'none'}")


@_command("/set NAME VALUE", lambda _: map(spelled, _SETTABLE))
def _set(session: Session, argument: str) -> None:
    """Change a setting; `default` resets it"""
    key, _, value = argument.partition(" ")
    name, chat = key.lstrip("-").replace("-", "_"), session.chat
    if name not in _SETTABLE or not value:
        raise UserError(f"Use /set NAME VALUE, with one of: {', '.join(map(spelled, _SETTABLE))}.")
    if value.strip() == "default":
        changed = chat.settings.with_default(name)
    else:
        changed = chat.settings.with_value(name, value.strip(), key)
    if name == "draft_length":
        chat.pair.draft_length = changed.draft_length
    else:
        chat.settings = changed
    say(f"{spelled(name)} is now {_shown(getattr(changed, name))}.")


@_command("/show")
def _show(session: Session, _: str) -> None:
    """Show the pair and the settings"""
    chat, conversation = session.chat, session.conversation
    rows = {
        "pair": chat.pair.description,
        "context": f"{chat.pair.context.capacity} tokens",
        "system": conversation.system or "none",
        "conversation": f"{len(conversation.messages)} messages, "
        + (f"saved as {conversation.name or conversation.id}" if session.saving else "not saved"),
        **{spelled(name): _shown(getattr(session.llm.settings, name)) for name in _SETTABLE},
    }
    for label, value in rows.items():
        say(f"{label:<15} {value}", "")


@_command("/model [NAME]", _pairs)
def _model(session: Session, name: str) -> None:
    """Go on with another pair"""
    if name:
        session.switch_model(name)
    say(session.chat.pair.description)


@_command("/draft [DRAFT]", _drafts)
def _draft(session: Session, draft: str) -> None:
    """Draft with auto, none, lookup or a model"""
    chat = session.chat
    if draft:
        chat.pair.use_draft(draft)
    say(chat.pair.description)


@_command("/regen")
def _regen(session: Session, _: str) -> None:
    """Write the last reply again, differently"""
    messages = session.conversation.messages
    if not messages:
        raise UserError("There is no reply to write again. Send a message first.")
    session.reply_to(messages[:-1] if messages[-1].role == "assistant" else messages)


@_command("/continue")
def _continue(session: Session, _: str) -> None:
    """Go on with the last reply"""
    messages = session.conversation.messages
    if not messages:
        raise UserError("There is no reply to continue. Send a message first.")
    if messages[-1].role == "assistant":
        session.reply_to(messages[:-1], opening=messages[-1].content)
    else:
        session.reply_to(messages)


@_command("/undo")
def _undo(session: Session, _: str) -> None:
    """Take back the last turn"""
    messages = session.conversation.messages
    if session.attachments:
        session.attachments.pop()
        say("The last file will not be sent.")
    elif messages:
        session.update(messages[: -2 if messages[-1].role == "assistant" else -1])
        session.last = None
        say("The last turn is gone.")
    else:
        raise UserError("There is no turn to take back.")


@_command("/read FILE", paths)
def _read(session: Session, name: str) -> None:
    """Send a file with the next message"""
    if not name:
        raise UserError("Name the file: /read FILE.")
    pair = session.chat.pair
    file = read_file(_path(name), session.chat.settings.encoding, pair.reporter.notice)
    over = pair.tokenizer.far_over(file.text, pair.context.capacity)
    tokens = over or len(pair.tokenizer.encode(file.text))
    if tokens >= pair.context.capacity:
        raise UserError(
            f"{name} has {'over ' * bool(over)}{tokens} tokens, and the context holds "
            f"{pair.context.capacity}. Read a part of it."
        )
    session.attachments.append(f"{file.path.name}:\n```\n{file.text.removesuffix(chr(10))}\n```")
    say(f"{file.path.name} ({tokens} tokens) goes with your next message.")


@_command("/save [NAME]", paths)
def _save(session: Session, name: str) -> None:
    """Name it, or export it to FILE.md or .json"""
    conversation = session.conversation
    if name.endswith((".md", ".json")):
        if (path := _path(name)).exists():
            raise UserError(f"{path} exists already. Choose another name.")
        markdown = conversation.as_markdown().encode(errors="replace")
        write_bytes(path, markdown if name.endswith(".md") else conversation.as_json())
        say(f"Exported to {path}.")
        return
    if name.isdecimal() or any(
        c.name == name and c.id != conversation.id for c in saved_conversations()[0]
    ):
        raise UserError(f"'{name}' already stands for another conversation. Choose another name.")
    conversation.name, session.saving = name or conversation.name, True
    conversation.save()
    say(f"Saved as {conversation.name or conversation.id}.")


@_command("/load [NAME]", _saved)
def _load(session: Session, key: str) -> None:
    """List the conversations, or open one"""
    if key:
        session.switch_to(find_conversation(key))
        session.recap()
    else:
        print_conversations()


@_command("/stats")
def _stats(session: Session, _: str) -> None:
    """Show the last reply's figures"""
    for line in stats_lines(_last_reply(session)):
        say(line, "")


@_command("/compare")
def _compare(session: Session, _: str) -> None:
    """Time the last reply again with no draft"""
    drafted, chat = _last_reply(session), session.chat
    if not drafted.tokens_per_s:
        raise UserError("The last reply was too short to time. Ask for a longer one.")
    request = drafted.request
    if drafted.finish_reason is None:
        request = replace(request, max_tokens=len(drafted.tokens))
    llm = LLM(chat.pair, replace(chat.settings, stats=False))
    plain = show(llm.stream(request, draft="none"), "hidden")
    if plain.finish_reason is None or not plain.tokens_per_s:
        return
    for label, tally in (("as it ran", drafted), ("with no draft", plain)):
        say(f"{label:<15}{tally.decode_s:.2f} s, {tally.tokens_per_s:.1f} tokens/s", "")
    say(f"{'speed-up':<15}{drafted.tokens_per_s / plain.tokens_per_s:.2f}×, measured", "")
    if plain.tokens == drafted.tokens:
        say("The texts are the same.", "")
    else:
        at = shared_prefix(as_tokens(plain.tokens), as_tokens(drafted.tokens)) + 1
        say(
            f"The texts differ from token {at}: without specchat's own kernels, "
            "a wider pass can round a near-tie the other way.",
            "",
        )


def _last_reply(session: Session) -> Tally:
    if session.last is None:
        raise UserError("There is no reply to measure yet. Send a message first.")
    return session.last


def _path(typed: str) -> Path:
    return Path(os.path.expanduser(typed.strip("'\"")))


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return ", ".join(map(repr, value)) or "none"
    return "auto" if value is None else str(value)
