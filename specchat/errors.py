"""Failures that a user can mend."""


class UserError(Exception):
    """Shown as one line with no traceback, so the message names the cause and the fix."""

    exit_code = 1


class UsageError(UserError):
    """An option, a setting or an argument is wrong."""

    exit_code = 2


class PromptTooLongError(UserError):
    """A prompt leaves no room in the target's context for a reply."""

    def __init__(self, tokens: int, capacity: int) -> None:
        super().__init__(
            f"The prompt has {tokens} tokens, and the context holds {capacity} with the reply. "
            "Shorten the prompt or raise --ctx-size."
        )


class UnsupportedModelError(UserError):
    """A backend cannot take this model, though the other one may."""


def missing_extra(feature: str, extra: str) -> UserError:
    return UserError(
        f"{feature} needs the '{extra}' extra. In specchat's folder, run: pip install '.[{extra}]'"
    )


def first_line(error: BaseException) -> str:
    """A library's message, cut to fit inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(". ")[:200] if lines else type(error).__name__
