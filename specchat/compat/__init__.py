"""Keeps the first release's module paths and names working. Nothing else imports from here.

`moved.py` is the table. This module answers imports from it, and loads nothing ahead of time.
"""

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from specchat.compat.moved import MEMBERS, MODULES, NAMES

_PREFIX = "specchat."


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        inner = name.removeprefix(_PREFIX)
        if inner == name or not (inner in MODULES or inner in MEMBERS):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:  # A folder that an upgrade has left behind has no origin.
            spec.loader = _Loader(name, spec.origin)
            return spec
        is_package = any(old.startswith(f"{inner}.") for old in MODULES)
        return ModuleSpec(name, _Loader(name, os.devnull), is_package=is_package)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        if self.path != os.devnull:
            super().exec_module(module)
        inner = self.name.removeprefix(_PREFIX)
        if inner in MODULES:
            vars(module)["__getattr__"] = lambda name: _look_up(inner, name)
        for name, renamed in MEMBERS.get(inner, {}).items():
            from specchat.compat.members import keep_old_names

            keep_old_names(getattr(module, name), renamed)


def _look_up(old_module: str, name: str) -> object:
    if name == "__all__" or not name.startswith("__"):
        offered = _offered(old_module)
        if name == "__all__":
            return [name for name in offered if not name.startswith("_")]
        if name in offered:
            return offered[name]
    raise AttributeError(f"module {_PREFIX + old_module!r} has no attribute {name!r}")


def _offered(old_module: str) -> dict[str, object]:
    offered: dict[str, object] = {}
    for home in reversed((old_module, *MODULES[old_module])):
        path, _, only = home.partition(":")
        names = vars(importlib.import_module(_PREFIX + path))
        offered |= {only: names[only]} if only else names
    return offered | {old: offered[new] for old, new in NAMES.items() if new in offered}
