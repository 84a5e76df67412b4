"""The folders that hold specchat's own files. `SPECCHAT_HOME` moves all of them."""

import os
from collections.abc import Callable
from pathlib import Path

import platformdirs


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
    home = os.environ.get("SPECCHAT_HOME")
    return Path(os.path.expanduser(home), inside_home) if home else platform_default("specchat")
