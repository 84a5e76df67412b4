"""The drafts that `models tune` has made: a folder for each target, among the user's data."""

import contextlib
import json
import re
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path

from specchat.errors import UserError
from specchat.storage.atomic import write_bytes
from specchat.storage.documents import check_version
from specchat.storage.home import data_dir

VERSION = 1
GRAFT = "graft.npz"
"""Beside a tuned draft's file: how its tokens stand to the target's."""


@dataclass
class Tuned:
    target: str
    vocabulary: str
    """A digest of the target's."""
    base: str
    """The draft that it began as."""
    minutes: float = 0
    tokens: int = 0
    """That the target has written for it."""
    learned_files: int = 0
    """How many of the files of replies it has learned from."""
    gain: float | None = None
    """Its speed over the untuned draft's, in replay. None until it has won a trial."""
    is_private: bool = False
    conversations: list[str] = field(default_factory=list)
    """The ids of those that it has learned from."""

    @property
    def folder(self) -> Path:
        return record_path(self.target).parent

    @property
    def draft(self) -> Path:
        """It exists once it has won a trial."""
        return self.folder / f"{_safe(Path(self.base).name)}-tuned.gguf"

    @property
    def state(self) -> str:
        return f"in use, at {self.gain:.2f}× in its trial" if self.gain else "not in use"

    def save(self) -> None:
        content = json.dumps({"version": VERSION, **asdict(self)}, indent=1)
        write_bytes(record_path(self.target), content.encode())


def folder() -> Path:
    return data_dir() / "tuned"


def record_path(target: str) -> Path:
    return folder() / _safe(target) / "tuned.json"


def read_tuned(target: str) -> Tuned | None:
    path = record_path(target)
    try:
        record = json.loads(path.read_bytes())
        check_version(record.pop("version"), path, VERSION)
        return Tuned(**record)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged. Delete its folder, and tune again.") from None


def all_tuned() -> list[Tuned]:
    """But for those that cannot be read."""
    found = []
    for path in sorted(folder().glob("*/tuned.json")):
        with contextlib.suppress(UserError):
            found.append(read_tuned(path.parent.name))
    return [*filter(None, found)]


def delete_tuned(target: str) -> int:
    """Returns the bytes freed."""
    own = record_path(target).parent
    size = sum(path.stat().st_size for path in own.rglob("*") if path.is_file())
    if own.is_dir():
        shutil.rmtree(own)
    return size


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]|^\.", "_", name)
