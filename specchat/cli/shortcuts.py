"""What specchat does round typer, so that a command whose model is loaded starts sooner.

`scripts/measure/resident.py` times that start.
"""

import importlib
from functools import partial
from typing import Any

import typer

from specchat.cli.help import GroupedCommand, WrappingGroup, examples
from specchat.settings.options import OPTIONS

HELP = {"help_option_names": ["-h", "--help"]}


def built_alone(name: str, summary: str) -> Any:
    """One command, with no import of the others and of the libraries that they need."""
    module = importlib.import_module(f"specchat.cli.commands.{name}")
    if group := getattr(module, "app", None):
        group.info.cls, group.info.help, group.info.context_settings = WrappingGroup, summary, HELP
        return typer.main.get_group(group)
    alone = typer.Typer(add_completion=False, rich_markup_mode=None)
    add = alone.command(
        name, cls=_Unconverted, help=summary, epilog=examples(name), context_settings=HELP
    )
    add(getattr(module, name))
    return typer.main.get_command(alone)


class _Unconverted(GroupedCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        parameters = super().get_params(ctx)
        for parameter in parameters:
            vars(parameter)["process_value"] = partial(_processed, parameter)
        return parameters


def _processed(parameter: Any, ctx: Any, value: Any) -> Any:
    """Typer imports pydantic to convert any value, which makes a warm start 1.3 times as long.

    So it gets only those that need converting.
    """
    is_text = parameter.name in (*OPTIONS, "prompt", "message", "template", "parameters")
    is_ready = value is None or ((is_text or isinstance(value, bool)) and not parameter.callback)
    if is_ready and not parameter.required:
        return value
    return type(parameter).process_value(parameter, ctx, value)
