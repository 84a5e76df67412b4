"""What is asked of the resident process as a whole. None of it starts one."""

import contextlib
import os
import sys
from typing import Any

from specchat.errors import UserError
from specchat.service.resident.address import BROKEN, ask, connect, socket_path


def status() -> dict[str, Any] | None:
    """None if there is no resident process."""
    try:
        found: dict[str, Any] | None = _ask("status")
    except TimeoutError:
        raise UserError("The resident process does not answer. `specchat stop` ends it.") from None
    return found


def forget() -> None:
    """Have it drop what it has read. One that cannot be told is ended."""
    try:
        _ask("forget")
    except TimeoutError:
        stop()


def free(model: str | None = None) -> bool:
    """Have it close that model, or else the longest unused, if that is idle."""
    try:
        return bool(_ask("free", model))
    except TimeoutError:
        return stop()


def stop() -> bool:
    """End it, even if it is hung, and any stale one that still serves a command."""
    import psutil

    found = []
    with contextlib.suppress(OSError, AttributeError):  # Windows has no user ids.
        path = socket_path()
        found = [
            process
            for process in psutil.process_iter(["cmdline", "uids"])
            if (process.info["cmdline"] or [])[1:4:2] == ["-m", str(path)]
            and process.info["uids"].real == os.getuid()
        ]
        path.unlink(missing_ok=True)
    for process in found:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    return bool(found)


def _ask(verb: str, argument: str | None = None) -> Any:
    if sys.platform == "win32":
        return None
    try:
        with connect(socket_path()) as connection:
            return ask(connection, verb, argument)
    except TimeoutError:
        raise
    except BROKEN:
        return None
