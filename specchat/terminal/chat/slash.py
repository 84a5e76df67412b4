"""The chat's slash commands."""

import contextlib
import glob
import os
import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from specchat.api.stream import Stream
from specchat.errors import PromptTooLongError, UserError, near_names
from specchat.models.registry import draft_names, load_registry
from specchat.settings.options import spelled
from specchat.storage.atomic import write_bytes
from specchat.storage.attachments import Attachment, read_attachment, user_message
from specchat.storage.conversation import Conversation, find_conversation, saved_conversations
from specchat.tasks.chat_formats.parser import split_thinking
from specchat.tasks.task import ChatTask
from specchat.terminal.chat.chat import SETTABLE, Chat
from specchat.terminal.chat.compare import compare
from specchat.terminal.chat.desktop import copy, written_in_editor
from specchat.terminal.chat.explain import explain_panel
from specchat.terminal.chat.prompt import Choices, paths
from specchat.terminal.output import say, say_labelled, screen
from specchat.terminal.stats import say_stats
from specchat.terminal.tables import print_conversations
from specchat.text.code_block import first_block
from specchat.text.visible import visible

Run = Callable[[Chat, str], None]

_THINK_HINT = "To switch thinking, use /think off or /think on."
_KEYS = (
    'Alt-Enter or """ for several lines · Tab completes · Up and Ctrl-R for history',
    "Ctrl-C stops a reply · Ctrl-D leaves",
)


class Leave(Exception):  # noqa: N818 - It is not an error.
    """Ends the chat."""


@dataclass(frozen=True)
class Command:
    run: Run
    usage: str
    choices: Choices | None


COMMANDS: dict[str, Command] = {}


def is_command(text: str) -> bool:
    """A message may start with a path, such as /etc/hosts."""
    return bool(re.match(r"/[\w?]*(\s|$)", text))


def run_command(chat: Chat, line: str) -> None:
    name, *argument = line.split(maxsplit=1)
    if name in ("/nothink", "/no_think", "/thinking"):
        raise UserError(f"There is no command {name}. {_THINK_HINT}")
    if name not in COMMANDS:
        raise UserError(
            f"There is no command {name}.{near_names(name, COMMANDS)} /help lists them."
        )
    COMMANDS[name].run(chat, "".join(argument).strip())


def _command(usage: str, choices: Choices | None = None) -> Callable[[Run], Run]:
    def register(run: Run) -> Run:
        for name in re.findall(r"/\w+", usage):
            COMMANDS[name] = Command(run, usage, choices)
        return run

    return register


def _pairs(typed: str) -> Iterable[str]:
    return [*load_registry().pairs, *(paths(typed) if typed else ())]


def _drafts(typed: str) -> Iterable[str]:
    return [*draft_names(), *(paths(typed) if typed else ())]


def _saved(typed: str) -> Iterable[str]:
    return [*(c.name or c.id for c in saved_conversations()[0]), *(paths(typed) if typed else ())]


@_command("/help [panel]", lambda _: ["panel"])
def _help(chat: Chat, topic: str) -> None:
    """Show this list, or explain the panel"""
    if topic not in ("", "panel"):
        raise UserError(f"There is no help on {topic}. Use /help, or /help panel.")
    if topic:
        explain_panel()
        return
    for usage, command in {command.usage: command for command in COMMANDS.values()}.items():
        say_labelled(usage, 17, str(command.run.__doc__))
    for line in _KEYS:
        say(line)


@_command("/exit, /bye")
def _exit(chat: Chat, _: str) -> None:
    """Leave"""
    raise Leave


@_command("/clear")
def _clear(chat: Chat, _: str) -> None:
    """Start a new conversation"""
    old = chat.conversation
    chat.switch_to(Conversation(old.model, old.system, settings={**old.settings}))
    say("This is a new conversation.")


@_command("/system [TEXT]")
def _system(chat: Chat, text: str) -> None:
    """Set the system prompt; `off` removes it"""
    if text:
        chat.conversation.system = None if text == "off" else text
        chat.save()
    say(f"System prompt: {chat.conversation.system or 'none'}")


@_command("/set NAME VALUE", lambda _: map(spelled, SETTABLE))
def _set(chat: Chat, argument: str) -> None:
    """Change a setting; `default` resets it"""
    key, _, value = argument.partition(" ")
    name = key.lstrip("-").replace("-", "_")
    if name in ("nothink", "no_think") or (name in ("think", "thinking") and not value):
        raise UserError(_THINK_HINT)
    if name not in SETTABLE or not value:
        raise UserError(f"Use /set NAME VALUE, with one of: {', '.join(map(spelled, SETTABLE))}.")
    if value.strip() == "default":
        changed = chat.llm.settings.with_default(name)
    else:
        changed = chat.llm.settings.with_value(name, value.strip(), key)
    changed.check()
    chat.llm.use(changed)
    chat.conversation.settings[name] = changed.schema or "" if name == "schema" else value.strip()
    if value.strip() == "default":
        del chat.conversation.settings[name]
    chat.save()
    say(f"{spelled(name)} is now {_shown(getattr(changed, name))}.")
    if name == "thinking":
        say(f"That only shows or hides it. {_THINK_HINT}")
    if name == "think" and changed.think not in (None, "off") and not chat.thinks:
        say(
            f"{chat.llm.info.name} is no reasoning model, so that changes nothing. /model switches."
        )


@_command("/think [LEVEL]", lambda _: ["on", "off", "low", "medium", "high"])
def _think(chat: Chat, level: str) -> None:
    """Switch thinking: on, off, low, medium or high"""
    if level:
        _set(chat, f"think {level}")
    else:
        say(f"think is {chat.llm.settings.think or 'on'}. {_THINK_HINT}")


@_command("/prompt [TEXT]")
def _prompt(chat: Chat, text: str) -> None:
    """Show what the model would get with this message"""
    print(visible(chat.llm.service.render(chat.task(chat.with_turn(text))).text), file=screen())


@_command("/show")
def _show(chat: Chat, _: str) -> None:
    """Show the pair and the settings"""
    conversation, info, own = chat.conversation, chat.llm.info, chat.llm.settings
    settings = own.with_recommended(info.sampling)
    rows = {
        "pair": chat.llm.info.description,
        "context": f"{chat.llm.info.capacity} tokens",
        "system": conversation.system or "none",
        "conversation": f"{len(conversation.messages)} messages, "
        + (f"saved as {conversation.name or conversation.id}" if chat.saving else "not saved"),
    }
    for name in SETTABLE:
        value = getattr(settings, name)
        is_models = name in settings.given - own.given
        rows[spelled(name)] = _shown(value) + ", as the model recommends" * is_models
    for label, value in rows.items():
        say_labelled(label, 18, value)


@_command("/model [NAME]", _pairs)
def _model(chat: Chat, name: str) -> None:
    """Go on with another pair"""
    if name:
        chat.switch_model(name)
    say(chat.llm.info.description)


@_command("/draft [DRAFT]", _drafts)
def _draft(chat: Chat, draft: str) -> None:
    """Draft with auto, none, lookup or a model"""
    if draft:
        chat.llm.use(replace(chat.llm.settings, draft=draft))
    say(chat.llm.info.description)


@_command("/regen")
def _regen(chat: Chat, _: str) -> None:
    """Write the last reply again, differently"""
    messages = chat.conversation.messages
    if not messages:
        raise UserError("There is no reply to write again. Send a message first.")
    chat.reply_to(messages[:-1] if messages[-1].role == "assistant" else messages)


@_command("/continue")
def _continue(chat: Chat, _: str) -> None:
    """Go on with the last reply"""
    messages = chat.conversation.messages
    if not messages:
        raise UserError("There is no reply to continue. Send a message first.")
    if messages[-1].role == "assistant":
        chat.reply_to(messages[:-1], opening=messages[-1].content)
    else:
        chat.reply_to(messages)


@_command("/undo")
def _undo(chat: Chat, _: str) -> None:
    """Take back the last turn"""
    messages = chat.conversation.messages
    if chat.attachments:
        chat.attachments.pop()
        say("The last file will not be sent.")
    elif messages:
        chat.update(
            messages[: max((n for n, m in enumerate(messages) if m.role == "user"), default=0)]
        )
        chat.last = None
        say("The last turn is gone.")
    else:
        raise UserError("There is no turn to take back.")


@_command("/read FILE...", paths)
def _read(chat: Chat, names: str) -> None:
    """Send *.py, a.py:10-40, a PDF or an image with the next message"""
    if not names:
        raise UserError("Name the file: /read FILE.")
    llm, found = chat.llm, []
    room = llm.info.capacity
    for path in _matching(names):
        file = read_attachment(path, llm.settings.encoding, llm.reporter.notice)
        try:
            tokens, over = _tokens_in(chat, file), False
        except PromptTooLongError as error:
            tokens, over = error.tokens, True
        found.append((file, tokens))
        if (room := room - tokens) <= 0:
            more, total = "over " * bool(over or found[1:]), llm.info.capacity - room
            raise UserError(
                f"{names} has {more}{total} tokens, and the context holds "
                f"{llm.info.capacity}. Read a part of it, as in /read {path}:1-40."
            )
    for file, tokens in found:
        chat.attachments.append(file)
        say(f"{file.name} ({tokens} tokens) goes with your next message.")


def _tokens_in(chat: Chat, file: Attachment) -> int:
    service, settings = chat.llm.service, chat.llm.settings
    if not file.image:
        return len(service.tokenize(settings, file.text))
    with_it, without = (ChatTask(settings, [user_message(one, "Hi")]) for one in ([file], []))
    return service.render(with_it).tokens - service.render(without).tokens


@_command("/edit [TEXT]")
def _edit(chat: Chat, start: str) -> None:
    """Write the next message in $EDITOR"""
    if not (text := written_in_editor(start, chat.llm.settings.encoding)).strip():
        say("The message is empty, so nothing was sent.")
        return
    print(f">>> {visible(text)}", file=screen())
    chat.reply_to(chat.with_turn(text))


@_command("/copy [code]", lambda _: ["code"])
def _copy(chat: Chat, part: str) -> None:
    """Copy the last reply, or its first code block"""
    replies = [m.content for m in chat.conversation.messages if m.role == "assistant"]
    if part not in ("", "code"):
        raise UserError("Use /copy, or /copy code.")
    if not replies:
        raise UserError("There is no reply to copy. Send a message first.")
    answer = split_thinking(replies[-1])[1]
    say(copy(first_block(answer) if part else answer))


@_command("/save [NAME]", paths)
def _save(chat: Chat, name: str) -> None:
    """Name it, or export it to FILE.md or .json"""
    conversation = chat.conversation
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
    conversation.name, chat.saving = name or conversation.name, True
    conversation.save()
    say(f"Saved as {conversation.name or conversation.id}.")


@_command("/load [NAME]", _saved)
def _load(chat: Chat, key: str) -> None:
    """List the conversations, or open one"""
    if key:
        chat.switch_to(find_conversation(key))
        chat.recap()
    else:
        with contextlib.redirect_stdout(screen()):
            print_conversations()


@_command("/stats")
def _stats(chat: Chat, _: str) -> None:
    """Show the last reply's figures"""
    say_stats(_last_reply(chat).tally)


@_command("/compare")
def _compare(chat: Chat, _: str) -> None:
    """Time the last reply again with no draft"""
    compare(_last_reply(chat))


def _last_reply(chat: Chat) -> Stream:
    if chat.last is None:
        raise UserError("There is no reply to measure yet. Send a message first.")
    return chat.last


def _path(typed: str) -> Path:
    return Path(os.path.expanduser(typed.strip("'\"")))


def _matching(typed: str) -> list[Path]:
    """A file whose name looks like a pattern, or like several names, is still that file."""
    path = _path(typed)
    if os.path.lexists(path):
        return [path]
    try:
        return [found for word in shlex.split(typed) for found in _expanded(word)]
    except ValueError:  # A quote is not closed.
        return _expanded(typed)


def _expanded(typed: str) -> list[Path]:
    path = _path(typed)
    if os.path.lexists(path) or not glob.has_magic(str(path)):
        return [path]
    if found := sorted(filter(os.path.isfile, glob.iglob(str(path), recursive=True))):
        return list(map(Path, found))
    raise UserError(f"No file matches {typed}. Check the pattern.")


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return ", ".join(map(repr, value)) or "none"
    return "auto" if value is None else str(value)
