"""A message's parts: its text, its images, and what the model cannot be given."""

import base64
import contextlib
import re
from collections.abc import Iterable
from itertools import pairwise
from typing import TypeAlias

from specchat.server.omissions import left_out
from specchat.server.refusals import RefusalError
from specchat.storage.images import is_image
from specchat.text.messages import IMAGE, UNSEEN, Message

Part: TypeAlias = str | bytes
"""Text, or an image's file."""


def message_of(role: str, parts: Iterable[Part], between: str = "\n") -> Message:
    listed, text = [*parts], ""
    images = tuple(part for part in listed if isinstance(part, bytes))
    for before, part in pairwise([b"", *listed]):
        if isinstance(part, bytes):
            text += IMAGE
        else:
            text += between * isinstance(before, str) + (
                part.replace(IMAGE, "") if images else part
            )
    return Message(role, text, images=images)


def image_in(spelled: object) -> bytes:
    """From base64 or a `data:` URL. Any other URL gives no bytes, since nothing is fetched."""
    with contextlib.suppress(ValueError):
        if is_image(data := base64.b64decode(str(spelled).rpartition(",")[2])):
            return data
    left_out("an image that is not a PNG, JPEG, GIF or WebP file in base64")
    return b""


def unseen(message: Message) -> Message:
    """For a model that cannot see."""
    if message.images:
        left_out("an image")
    return message.with_images_as([UNSEEN] * len(message.images))


def placeholder(kind: str) -> str:
    left_out(f"a part of type {kind}")
    return f"[A part of type {kind[:50]}, which this model cannot read.]"


def refuse_unread(types: Iterable[str], field: str, sees: bool) -> None:
    """Only for what the user has just sent. In the history, it would fail every later request."""
    for kind in types:
        if "image" in kind and not sees:
            message = f"Images are not supported by this model, so '{field}' must be text."
            raise RefusalError(400, message, field)
        if re.search("file|audio", kind):
            raise RefusalError(
                400, f"'{kind[:50]}' is not supported in '{field}'. Send text.", field
            )
