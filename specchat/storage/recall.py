"""The texts that lookup remembers: saved conversations' replies, and accepted completions.

Replies are read from the conversations themselves, so deleting one leaves no copy behind.
"""

import contextlib
import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from specchat.errors import UserError
from specchat.storage.atomic import locked
from specchat.storage.cache import read_checked, write_checked
from specchat.storage.conversation import saved_files
from specchat.storage.home import cache_dir

MOST_OF_REPLIES, MOST_OF_COMPLETIONS = 96_000, 32_000
"""Characters. Each round searches them all."""
_MOST_CONVERSATIONS = 100


def recalled_texts() -> list[str]:
    """The latest first."""
    return [*_within(MOST_OF_REPLIES, _replies()), *_completions()]


def keep_for_recall(before: str, completion: str) -> None:
    """The end of the text `before` is kept too, so that the completion's start can be found."""
    if not completion.strip():
        return
    with contextlib.suppress(OSError, UserError), locked(_completions_path()):
        _completions_path().parent.chmod(0o700)
        texts = dict.fromkeys([before[-80:] + completion, *_completions()])
        write_checked(_completions_path(), {"texts": list(_within(MOST_OF_COMPLETIONS, texts))})


def _completions_path() -> Path:
    return cache_dir() / "recall" / "completions.json"


def _completions() -> list[str]:
    texts: list[str] = read_checked(_completions_path()).get("texts", [])
    return texts


def _replies() -> Iterator[str]:
    for path in islice(saved_files(), _MOST_CONVERSATIONS):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            messages = reversed(json.loads(path.read_bytes())["messages"])
            yield from (str(m["content"]) for m in messages if m["role"] == "assistant")


def _within(room: int, texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        yield text[:room]
        if (room := room - len(text)) <= 0:
            return
