"""The shipped `models.toml`, with the user's own laid over it."""

import os
import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from specchat.errors import UserError, near_names
from specchat.storage.atomic import locked, write_bytes
from specchat.storage.documents import VERSION, read_toml
from specchat.storage.files import new_file, read_file
from specchat.storage.home import config_dir


@dataclass(frozen=True)
class Source:
    """Where one model's weights are."""

    name: str
    path: Path | None = None
    gguf: str | None = None
    """A hub repository with ready GGUF files."""
    file: str | None = None
    safetensors: str | None = None
    """A hub repository in transformers' layout."""
    type: str | None = None
    billions: float | None = None
    """Of parameters, to estimate its size before it is downloaded."""
    head: str | None = None
    """Its head's file in the repository `gguf`, or "mtp" for one inside the model's own."""
    gigabytes: float | None = None
    """The size of `file`, where its type and `billions` would give a wrong one."""
    active_billions: float | None = None
    """Of the parameters that a token uses, where that is not all."""
    vocabulary: str | None = None
    """A digest, by which `--draft auto` finds this model for a target with the same tokens."""


@dataclass(frozen=True)
class PairEntry:
    target: str
    draft: str | None = None
    about: str = ""


@dataclass
class Registry:
    default: str = ""
    pairs: dict[str, PairEntry] = field(default_factory=dict)
    models: dict[str, Source] = field(default_factory=dict)
    strongest_first: list[str] = field(default_factory=list)
    general_drafts: list[str] = field(default_factory=list)
    """Models that draft for any vocabulary."""


_KEYS: dict[str, dict[str, type | tuple[type, ...]]] = {
    "": {"default": str, "pairs": dict, "models": dict},
    "pairs": {"target": str, "draft": str, "about": str},
    "models": dict.fromkeys(
        ("path", "gguf", "file", "safetensors", "type", "head", "vocabulary"), str
    )
    | dict.fromkeys(("billions", "active_billions", "gigabytes"), (int, float)),
}
_KINDS = {str: "text in quotes", dict: "a table", (int, float): "a number"}


def user_file() -> Path:
    return config_dir() / "models.toml"


def load_registry() -> Registry:
    shipped, content = _shipped()
    own = {key: content[key] for key in _KEYS[""]}
    tables = {shipped: own, user_file(): read_toml(user_file())}
    registry = Registry("", {}, {}, content["strongest_first"], content["general_drafts"])
    for path, unchecked in tables.items():
        content = _checked(unchecked, "", "", path)
        registry.default = content.get("default", registry.default)
        for name, table in content.get("pairs", {}).items():
            registry.pairs[name] = _pair(name, table, path)
        for name, table in content.get("models", {}).items():
            registry.models[name] = _source(name, table, path)
    return registry


def draft_names() -> list[str]:
    """What a shell or the chat offers for `--draft`."""
    return ["auto", "none", "lookup", "mtp", "shallow", *load_registry().models]


@cache
def _shipped() -> tuple[Path, dict[str, Any]]:
    """A wheel has the file inside the package; a checkout has it at the top."""
    places = (folder / "models.toml" for folder in Path(__file__).parents[1:3])
    path = next(filter(Path.exists, places))
    return path, tomllib.loads(path.read_text("utf-8"))


def add_pair(name: str, entry: PairEntry) -> None:
    """Write a pair into the user's file, whose comments and layout stay as they are."""
    values = {key: value for key, value in vars(entry).items() if value}
    _edit_pairs(name, values)


def remove_pair(name: str) -> bool:
    present = name in read_toml(user_file()).get("pairs", {})
    if present:
        _edit_pairs(name, None)
    return present


def _edit_pairs(name: str, values: dict[str, str] | None) -> None:
    import tomlkit

    path = user_file()
    with locked(path):
        file = read_file(path) if path.exists() else new_file(path)
        document = tomlkit.parse(file.text or f"version = {VERSION}\n")
        pairs = document.setdefault("pairs", tomlkit.table(is_super_table=True))
        if values is None:
            del pairs[name]
        elif name in pairs:
            if "draft" not in values:
                pairs[name].pop("draft", None)
            pairs[name].update(values)
        else:
            pairs[name] = values
        write_bytes(path, file.encoded(tomlkit.dumps(document)))


def _pair(name: str, table: object, path: Path) -> PairEntry:
    values = _checked(table, "pairs", name, path)
    if "target" not in values:
        raise UserError(
            f'{path}: pairs.{name} has no target. Add target = "a model\'s name or path".'
        )
    return PairEntry(**values)


def _source(name: str, table: object, path: Path) -> Source:
    values = _checked(table, "models", name, path)
    if not values.keys() & {"path", "gguf", "safetensors"}:
        raise UserError(f"{path}: models.{name} has no weights. Add path, gguf or safetensors.")
    if "path" in values:
        values["path"] = path.parent / os.path.expanduser(values["path"])
    if "type" in values:
        values["type"] = values["type"].lower()
    return Source(name, **values)


def _checked(table: object, section: str, name: str, path: Path) -> dict[str, Any]:
    where, kinds = f"{section}.{name}." if section else "", _KEYS[section]
    if not isinstance(table, dict):
        raise UserError(f"{path}: {where[:-1]} must be a table. Start it with [{where[:-1]}].")
    for key, value in table.items():
        if key not in kinds:
            dotted = isinstance(value, dict) and section
            fix = (
                f' Quote a name with a dot: [{section}."{name}.{key}"].'
                if dotted
                else near_names(key, kinds)
            )
            raise UserError(
                f"{path}: {where}{key} is not a known key.{fix or ' Use ' + ', '.join(kinds) + '.'}"
            )
        if not isinstance(value, kinds[key]):
            raise UserError(f"{path}: {where}{key} must be {_KINDS[kinds[key]]}, not {value!r}.")
    return table
