"""Reads the TOML files that users edit, and the JSON files that specchat can make again."""

import contextlib
import json
import tomllib
from pathlib import Path
from typing import Any

from specchat.errors import UserError
from specchat.storage.atomic import write_bytes
from specchat.text.encoding import decode_text

VERSION = 1


def read_toml(path: Path) -> dict[str, Any]:
    """The file's keys without `version`. A missing file has none."""
    try:
        content = tomllib.loads(decode_text(path.read_bytes(), str(path)).text)
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}. Mend that line.") from None
    check_version(content.pop("version", VERSION), path)
    return content


def check_version(version: object, path: Path, readable: int = VERSION) -> None:
    if isinstance(version, int) and version > readable:
        raise UserError(
            f"{path} has version {version}, from a newer specchat, and this one reads "
            f"version {readable}. Upgrade specchat."
        )
    if version not in range(1, readable + 1):
        raise UserError(
            f"{path}: version must be the number {readable}, with no quotes, not {version!r}."
        )


def read_record(path: Path) -> dict[str, Any]:
    """A cached record, or nothing if it is missing, damaged or of another version."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        record = json.loads(path.read_bytes())
        if isinstance(record, dict) and record.pop("version", None) == VERSION:
            return record
    return {}


def write_record(path: Path, record: dict[str, Any]) -> None:
    """A record that cannot be written is not worth failing a command for."""
    with contextlib.suppress(UserError):
        write_bytes(path, json.dumps({"version": VERSION, **record}).encode())
