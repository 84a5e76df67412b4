"""Saved conversations: one versioned JSON file each, replaced whole after every change."""

import base64
import contextlib
import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from specchat.errors import UserError
from specchat.storage.atomic import locked, write_bytes
from specchat.storage.documents import check_version
from specchat.storage.home import data_dir
from specchat.text.encoding import decode_text
from specchat.text.messages import Message

VERSION = 2
"""A conversation with no image and no call is still written as version 1."""
_OPENING = b'{\n "version": 1,\n "name": '
_NONE_SAVED = "No conversation has been saved yet. Start one with `specchat chat`, or with --save."


def _new_id() -> str:
    return f"{datetime.now():%Y%m%d-%H%M}-{secrets.token_hex(3)}"


@dataclass
class Conversation:
    model: str
    system: str | None = None
    messages: list[Message] = field(default_factory=list)
    name: str | None = None
    id: str = field(default_factory=_new_id)
    on_disk: bytes | None = None
    """The file as this process last saw it, to notice that another chat has written to it."""
    question: str = ""
    """What the user typed first, without the files that went with it."""
    settings: dict[str, str] = field(default_factory=dict)
    """What `/set` has changed."""

    @property
    def path(self) -> Path:
        return folder() / f"{self.id}.json"

    @property
    def title(self) -> str:
        opening = self.question.strip() or (self.messages[0].content if self.messages else "")
        return self.name or " ".join(opening[:200].split())[:60]

    def save(self) -> bool:
        """Returns True if another chat had changed the file, so that this one became a copy."""
        with locked(folder() / "conversations"):
            folder().chmod(0o700)
            forked = self.path.exists() and self.path.read_bytes() != self.on_disk
            if forked:
                self.id, self.name = _new_id(), None
            data = self.as_json()
            write_bytes(self.path, data)
            self.on_disk = data
        return forked

    def as_json(self) -> bytes:
        version = VERSION if any(m.images or m.tool_calls for m in self.messages) else 1
        record = {"version": version, "name": self.name, "model": self.model, "system": self.system}
        more = {"question": self.question[:200], "settings": self.settings}
        whole = record | _filled(more) | {"messages": [*map(_as_record, self.messages)]}
        return json.dumps(whole, indent=1, ensure_ascii=False).encode(errors="replace")

    def has_words(self, words: Iterable[str]) -> bool:
        text = "\n".join([self.title, *(message.content for message in self.messages)]).casefold()
        return all(word.casefold() in text for word in words)

    def as_markdown(self) -> str:
        system = [Message("system", self.system)] if self.system else []
        turns = (
            f"## {m.role.capitalize()}\n\n{_as_markdown(m)}\n" for m in (*system, *self.messages)
        )
        return "\n".join([f"# {self.title}\n\nModel: {self.model}\n", *turns])


def folder() -> Path:
    return data_dir() / "conversations"


def read_conversation(path: Path) -> Conversation:
    """A file from outside the folder of conversations opens as a copy."""
    try:
        data = path.read_bytes()
        record = json.loads(decode_text(data, str(path)).raw)
        check_version(record["version"], path, VERSION)
        messages = [*map(_as_message, record["messages"])]
        system, name = (None if record[k] is None else _text(record[k]) for k in ("system", "name"))
        conversation = Conversation(_text(record["model"]), system, messages, name)
        conversation.question = _text(record.get("question", ""))
        conversation.settings = {k: _text(v) for k, v in record.get("settings", {}).items()}
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Mend it or delete it.") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise UserError(
            f"{path} is not a saved conversation, or is damaged. Mend it or delete it."
        ) from None
    if path.parent == folder():
        conversation.id, conversation.on_disk = path.stem, data
    return conversation


def saved_conversations() -> tuple[list[Conversation], list[str]]:
    """The latest first, and a message for each file that could not be read."""
    found, problems = [], []
    for path in saved_files():
        try:
            found.append(read_conversation(path))
        except UserError as error:
            problems.append(str(error))
    return found, problems


def latest_conversation() -> Conversation:
    """If that one cannot be read, no older one is passed off as it."""
    files = saved_files()
    if not files:
        raise UserError(_NONE_SAVED)
    try:
        return read_conversation(files[0])
    except UserError as error:
        raise UserError(f"{error} `specchat conversations list` shows the others.") from None


def find_conversation(key: str) -> Conversation:
    """By its name, its id, its number in the list, or the path of an exported file."""
    files = saved_files()
    # Only the start of a file is needed to rule it out, as long as it is as specchat wrote it.
    named = json.dumps(key, ensure_ascii=False).encode(errors="replace")
    likely = (path for path in files if path.stem == key or _may_have_name(path, named))
    for conversation in _readable(likely):
        if key in (conversation.name, conversation.id):
            return conversation
    if re.fullmatch(r"0*[1-9][0-9]{0,8}", key) and int(key) <= len(files):
        for conversation in islice(_readable(files), int(key) - 1, None):
            return conversation
    for path in (folder() / f"{Path(key).name}.json", Path(os.path.expanduser(key))):
        if os.path.isfile(path):
            return read_conversation(path)
    if not files:
        raise UserError(_NONE_SAVED)
    raise UserError(
        f"No conversation is called '{key}'. `specchat conversations list` shows them all."
    )


def delete_conversation(key: str) -> Conversation:
    from specchat.storage import prompts

    conversation = find_conversation(key)
    if conversation.on_disk is None:
        raise UserError(f"{key} is a file of your own. Name a conversation from the list.")
    conversation.path.unlink()
    prompts.delete_owned(conversation.id)
    return conversation


def saved_files() -> list[Path]:
    """The latest first. A link that leads nowhere, or a file that has just gone, comes last."""

    def changed(path: Path) -> int:
        try:
            return path.stat().st_mtime_ns
        except OSError:
            return 0

    return sorted(folder().glob("*.json"), key=changed, reverse=True)


def _readable(paths: Iterable[Path]) -> Iterator[Conversation]:
    for path in paths:
        with contextlib.suppress(UserError):
            yield read_conversation(path)


def _may_have_name(path: Path, name: bytes) -> bool:
    """`name` is in JSON."""
    with contextlib.suppress(OSError), path.open("rb", buffering=0) as file:
        start = file.read(len(_OPENING) + len(name))
        return not start.startswith(_OPENING) or start.endswith(name) or b"\\u" in start
    return False


def _as_record(message: Message) -> dict[str, object]:
    more = {
        "images": [base64.b64encode(image).decode() for image in message.images],
        "tool_calls": [*map(vars, message.tool_calls)],
        "tool_call_id": message.tool_call_id,
        "name": message.name,
    }
    return {"role": message.role, "content": message.content, **_filled(more)}


def _as_message(record: Mapping[str, Any]) -> Message:
    texts = {key: _text(record.get(key, "")) for key in ("tool_call_id", "name")}
    texts |= {key: _text(record[key]) for key in ("role", "content")}
    images = [*map(base64.b64decode, record.get("images", ()))]
    return Message.of({**texts, "images": images, "tool_calls": record.get("tool_calls")})


def _as_markdown(message: Message) -> str:
    calls = (
        f"`{c.name} {json.dumps(c.arguments, ensure_ascii=False)}`" for c in message.tool_calls
    )
    parts = *["(An image.)"] * len(message.images), message.content.strip("\n"), *calls
    return "\n\n".join(filter(None, parts))


def _filled(values: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in values.items() if value}


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value
