"""Failures that a user can mend."""

import errno
from collections.abc import Iterable


class UserError(Exception):
    """Shown as one line with no traceback, so the message names the cause and the fix."""

    exit_code = 1


class UsageError(UserError):
    """An option, a setting or an argument is wrong."""

    exit_code = 2


class PromptTooLongError(UserError):
    """A prompt leaves no room in the target's context for a reply."""

    _needs, _shorten = "The prompt has", "Shorten the prompt"

    def __init__(
        self, tokens: int, capacity: int, longest: int | None = None, counted_all: bool = True
    ) -> None:
        """`longest` is the most that the context could hold, by default no more than it does."""
        self.tokens, self.capacity, self.longest = tokens, capacity, longest or capacity
        self.counted_all = counted_all
        if tokens < self.longest:
            room = f"the context holds {capacity} with the reply"
            fix = f"or raise --ctx-size, up to {self.longest}"
        else:
            room = f"the context can hold {self.longest} at most, with the reply"
            fix = "or use a model with a longer context"
        count = f"{'' if counted_all else 'over '}{tokens}"
        super().__init__(f"{self._needs} {count} tokens, and {room}. {self._shorten}, {fix}.")

    def __reduce__(self) -> tuple[type, tuple[int, int, int, bool]]:
        return type(self), (self.tokens, self.capacity, self.longest, self.counted_all)


class EditTooLongError(PromptTooLongError):
    _needs, _shorten = "The text and its rewrite need", "Edit fewer files or --lines"


class WorkerLostError(UserError):
    """A worker went away with its layers. This process cannot use workers again."""


class ResidentLostError(UserError):
    """The resident process has ended, is hung, or cannot be reached."""


class UnsupportedModelError(UserError):
    """A backend cannot take this model, though the other one may."""


def closed(model: str | None) -> UserError:
    return UserError(f"{model or 'The model'} has been closed. Read its replies before closing it.")


def missing_extra(feature: str, extra: str) -> UserError:
    return UserError(
        f"{feature} needs the '{extra}' extra. In specchat's folder, run: pip install '.[{extra}]'"
    )


def cannot_listen(host: str, port: int, error: Exception, hosts: str = "--host") -> UserError:
    reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
    return UserError(f"Cannot listen on {host}:{port}: {reason}. Choose another --port or {hosts}.")


def explained(error: Exception) -> str:
    """One line for any failure, foreseen or not."""
    if isinstance(error, UserError):
        return str(error)
    if not isinstance(error, OSError):
        return f"{type(error).__name__}: {first_line(error)}."
    where = f"{error.filename}: " if error.filename else ""
    return f"{where}{error.strerror or first_line(error)}. {fix_for(error)}"


def fix_for(error: OSError) -> str:
    if error.errno == errno.ENAMETOOLONG:
        return "Use a name of at most 255 bytes."
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ELOOP):
        return "Check the path."
    return "Check the free space and the permissions."


def first_line(error: BaseException) -> str:
    """A library's message, cut to fit inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(". ")[:200] if lines else type(error).__name__


def near_names(name: str, known: Iterable[str]) -> str:
    """The end of a message about a name that is not known."""
    import difflib

    known = list(known)
    near = [other for other in known if name and name.lower() in other][:3]
    near = list(dict.fromkeys([*difflib.get_close_matches(name.lower(), known), *near]))
    return f" Did you mean {' or '.join(near)}?" if near else ""
