"""Says what a file is, when it is not the model that its name promises."""

from pathlib import Path

from specchat.errors import UserError


def damaged(path: Path, expected: str) -> UserError:
    with path.open("rb") as file:
        head = file.read(256).lstrip().lower()
    if not head:
        return UserError(f"{path} is empty. Download it again.")
    if head.startswith(b"version https://git-lfs"):
        return UserError(f"{path} is a Git LFS pointer, not the file. Run `git lfs pull` there.")
    if head.startswith((b"<!doctype", b"<html")):
        return UserError(f"{path} is an HTML page, not a model. Download it from its raw link.")
    return UserError(f"{path} is cut short or is not a {expected} file. Download it again.")
