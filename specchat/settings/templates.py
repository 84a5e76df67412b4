"""A named file with a prompt and settings, for `-t`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template as Blanks
from typing import Any

from specchat.errors import UsageError, near_names
from specchat.storage.documents import read_toml
from specchat.storage.home import config_dir


@dataclass(frozen=True)
class Template:
    path: Path
    prompt: Blanks
    parameters: Mapping[str, str]
    settings: Mapping[str, Any]

    def filled(self, text: str) -> str:
        """The input stands at `$input`, or else in front of the prompt."""
        prompt = self.prompt.safe_substitute(self.parameters, input=text)
        if "input" not in self.prompt.get_identifiers():
            return "\n\n".join(filter(None, (text, prompt)))
        if not text.strip():
            raise UsageError(f"{self.path} needs an input. Pipe one in, or give it as the prompt.")
        return prompt


def read_template(name: str, given: Sequence[str]) -> Template:
    """By its name or its path. Each of `given` is NAME=VALUE."""
    folder = config_dir() / "templates"
    path = Path(os.path.expanduser(name)) if name.endswith(".toml") else folder / f"{name}.toml"
    if not os.path.isfile(path):
        near = near_names(name, [found.stem for found in folder.glob("*.toml")])
        raise UsageError(f"There is no template {name}.{near} Write it as {path}.")
    settings = {key.replace("-", "_"): value for key, value in read_toml(path).items()}
    prompt, system, defaults = (settings.pop(key, "") for key in ("prompt", "system", "defaults"))
    if not (
        isinstance(prompt, str) and isinstance(system, str) and isinstance(defaults or {}, dict)
    ):
        raise UsageError(f"{path}: prompt and system must be text, and defaults a table.")
    parameters = {key: str(value) for key, value in (defaults or {}).items()}
    wanted = {*Blanks(prompt).get_identifiers()} - {"input"} | {*Blanks(system).get_identifiers()}
    for key, has_value, value in (pair.partition("=") for pair in given):
        if not (has_value and key in wanted):
            listed = ", ".join(f"-p {one}=VALUE" for one in sorted(wanted)) or "no -p"
            raise UsageError(f"-p {key} does not suit {path}. It takes {listed}.")
        parameters[key] = value
    if missing := min(wanted - parameters.keys(), default=None):
        raise UsageError(f"{path} needs -p {missing}=VALUE. For a dollar sign there, write $$.")
    if system:
        settings["system_prompt"] = Blanks(system).safe_substitute(parameters)
    if isinstance(schema := settings.get("schema"), str) and os.path.isfile(path.parent / schema):
        settings["schema"] = str(path.parent / schema)
    return Template(path, Blanks(prompt), parameters, settings)
