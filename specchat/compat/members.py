"""Lets a class answer to the earlier names of its attributes and arguments."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any


def keep_old_names(cls: type, renamed: Mapping[str, str]) -> None:
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and {*renamed.values()} & {*_arguments(method)}:
            setattr(cls, name, _with_old_keywords(method, renamed))
    for old, new in renamed.items():
        method = getattr(cls, new, None) if new else lambda *_, **__: None
        setattr(cls, old, method if inspect.isfunction(method) else _alias(new))


def _arguments(method: Callable[..., Any]) -> tuple[str, ...]:
    return method.__code__.co_varnames[: method.__code__.co_argcount]


def _alias(new: str) -> property:
    return property(lambda self: getattr(self, new), lambda self, value: setattr(self, new, value))


def _with_old_keywords(method: Callable[..., Any], renamed: Mapping[str, str]) -> Any:
    @functools.wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return method(*arguments, **{renamed.get(k, k): value for k, value in keywords.items()})

    signature, old = inspect.signature(method), {new: old for old, new in renamed.items()}
    parameters = [p.replace(name=old.get(p.name, p.name)) for p in signature.parameters.values()]
    vars(call)["__signature__"] = signature.replace(parameters=parameters)
    return call
