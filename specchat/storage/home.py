"""The folders that hold specchat's own files. `SPECCHAT_HOME` moves all of them."""

import os
from collections.abc import Callable
from pathlib import Path

import platformdirs

from specchat.errors import UserError


def config_dir() -> Path:
    """What the user writes: settings and the registry."""
    return _folder("", platformdirs.user_config_path)


def data_dir() -> Path:
    """What cannot be made again: conversations and input history."""
    return _folder("", platformdirs.user_data_path)


def cache_dir() -> Path:
    """What can be made again: converted models and measured costs."""
    return _folder("cache", platformdirs.user_cache_path)


def _folder(inside_home: str, platform_default: Callable[[str], Path]) -> Path:
    home = os.path.expanduser(os.environ.get("SPECCHAT_HOME", ""))
    if Path(home).is_symlink() and not os.path.exists(home):
        raise UserError(f"SPECCHAT_HOME, {home}, is a broken link. Mend it, or unset the variable.")
    return Path(home, inside_home) if home else platform_default("specchat")
