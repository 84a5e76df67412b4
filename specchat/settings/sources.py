"""Gathers the settings from the settings file, the environment and the flags."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from specchat.errors import UsageError, near_names
from specchat.settings.options import OPTIONS, Settings, spelled
from specchat.storage.documents import read_toml
from specchat.storage.home import config_dir

if TYPE_CHECKING:
    from specchat.settings.templates import Template


def settings_file() -> Path:
    return config_dir() / "settings.toml"


def load_settings(flags: Mapping[str, object], template: "Template | None" = None) -> Settings:
    """Flags beat a template, which beats the environment, which beats the settings file."""
    settings = _with_file(Settings(), read_toml(settings_file()), settings_file())
    for name in OPTIONS:
        if name not in flags and os.environ.get(variable := f"SPECCHAT_{name.upper()}"):
            settings = settings.with_value(name, os.environ[variable], variable)
    if template:
        settings = _with_file(settings, template.settings, template.path)
    for name in filter(flags.__contains__, OPTIONS):
        settings = settings.with_value(name, flags[name], f"--{spelled(name)}")
    settings.check()
    return replace(settings, flags=frozenset([*flags, *(template.settings if template else ())]))


def _with_file(settings: Settings, values: Mapping[str, object], path: Path) -> Settings:
    for key, value in values.items():
        if (name := key.replace("-", "_")) not in OPTIONS:
            fix = near_names(key, map(spelled, OPTIONS)) or " Remove it."
            raise UsageError(f"{path}: {key} is not a setting.{fix}")
        settings = settings.with_value(name, value, f"{path}: {key}")
    return settings
