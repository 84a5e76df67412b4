"""Keeps the first release's names working. Each use of one gives a `DeprecationWarning`.

`moved.py` says where they are now, and `adapters.py` has those whose successors differ.
"""

import importlib
import sys
import warnings
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from specchat.compat.moved import MODULES, NAMES

_PREFIX = "specchat."


def keep_old_modules() -> None:
    sys.meta_path.append(_GoneModules())


def keep_old_names(module: str) -> None:
    """For a module that still exists, and has lost the names that `moved.py` lists."""
    vars(sys.modules[module])["__getattr__"] = partial(_look_up, module.removeprefix(_PREFIX))


def renamed(new: str) -> Any:
    """A class's old name for its attribute or method `new`."""

    def get(self: object) -> object:
        _warn(f"This attribute is now called {new}")
        return getattr(self, new)

    return property(get, lambda self, value: setattr(self, new, value))


def completed(context: Any) -> Any:
    """A context that was written for the first release, with all that one has now."""
    return context if hasattr(context, "prefill_chunk") else _OlderContext(context)


class _OlderContext:
    crowded = warming_up = False
    free_rewind, total_capacity = 0, sys.maxsize

    def __init__(self, context: Any) -> None:
        self._context, self.prefill_chunk = context, context.piece

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


class _GoneModules:
    """Python asks it last, and so only about modules that have no file."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if not name.startswith(_PREFIX) or (old := name.removeprefix(_PREFIX)) not in MODULES:
            return None
        is_package = any(other.startswith(f"{old}.") for other in MODULES)
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        keep_old_names(module.__name__)


def _look_up(old_module: str, name: str) -> object:
    offered: dict[str, object] = {}
    homes = MODULES[old_module] if name == "__all__" or not name.startswith("__") else ()
    for home in reversed(homes):
        path, _, listed = home.partition(":")
        if listed and name not in (*listed.split(), "__all__"):
            continue
        names = vars(importlib.import_module(_PREFIX + path))
        offered |= {one: names[one] for one in listed.split()} if listed else names
    offered = {old: offered[new] for old, new in NAMES.items() if new in offered} | offered
    if name == "__all__":
        own = vars(sys.modules[_PREFIX + old_module])
        return [name for name in offered | own if not name.startswith("_")]
    if name not in offered:
        raise AttributeError(f"module {_PREFIX + old_module!r} has no attribute {name!r}")
    _warn(f"{_PREFIX}{old_module}.{name} is an old name. See docs/python.md for the API")
    return offered[name]


def _warn(message: str) -> None:
    warnings.warn(f"{message}.", DeprecationWarning, stacklevel=3)
