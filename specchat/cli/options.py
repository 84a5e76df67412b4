"""Gives commands the shared options, which `specchat.settings.options` declares."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from specchat.errors import UsageError
from specchat.models.registry import draft_names, load_registry
from specchat.settings import options as shared
from specchat.settings import values
from specchat.settings.options import LOG, OPTIONS, names_in, spelled
from specchat.settings.sources import load_settings
from specchat.terminal.output import log_to_stderr

Command: TypeAlias = Callable[..., None]
AsJson: TypeAlias = Annotated[bool, typer.Option("--json", help="Print JSON in place of the text.")]
Saves: TypeAlias = Annotated[
    bool, typer.Option("--save/--no-save", help="With --no-save, no prompt is written to disk.")
]
Port: TypeAlias = Annotated[
    int, typer.Option(metavar="N", min=0, max=65535, help="0 picks a free one.")
]
Attached: TypeAlias = Annotated[
    list[Path] | None,
    typer.Option(
        "--file", "-f", metavar="FILE", help="Send this text, PDF or image too. May be repeated."
    ),
]

_TEMPLATE = [
    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
    for name, annotation in {
        "template": Annotated[
            str | None,
            typer.Option("--template", "-t", metavar="NAME", help="A saved prompt and settings."),
        ],
        "parameters": Annotated[
            list[str] | None,
            typer.Option("--param", "-p", metavar="NAME=VALUE", help="Fill the template in."),
        ],
    }.items()
]
_ALIASES = {"model": ["-m"], "system_prompt": ["--system", "-s"], "temp": ["--temperature"]}
_OWN_WITH_VALUES = (
    *("-f", "--file", "-t", "--template", "-p", "--param"),
    *("--predict", "--host", "--port", "--embed", "--mcp", "--allow-tool"),
)
_TITLES = {
    shared.COMPLETION: "Completion",
    shared.PAIR: "Model and draft",
    shared.SAMPLING: "Sampling",
    shared.SHAPE: "Shape of the reply",
    shared.DISPLAY: "Display",
    shared.INPUT: "Input and log",
    shared.LOG: "Input and log",
    shared.RECALL: "What is kept between runs",
    shared.CACHE: "What is kept between runs",
}


def with_settings(*groups: str, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Replace a command's `settings` parameter by the options of these groups.

    Its `template` parameter, if it has one, becomes -t and -p.
    """
    names = [name for name in names_in(*groups, LOG) if name not in without]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in names}
            flags = {name: value for name, value in given.items() if value not in (None, [])}
            name, parameters = arguments.get("template"), arguments.pop("parameters", None) or ()
            if name:
                from specchat.settings.templates import read_template

                arguments["template"] = read_template(name, parameters)
            elif parameters:
                raise UsageError("-p fills in a template. Name one with -t.")
            settings = load_settings(flags, arguments.get("template"))
            if settings.verbose:
                log_to_stderr(verbose=True)
            command(settings=settings, **arguments)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "settings"]
        if any(parameter.name == "template" for parameter in own):
            own = [*(p for p in own if p.name != "template"), *_TEMPLATE]
        parameters = [*own, *map(_parameter, names)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def takes_value(flag: str) -> bool:
    if flag in _OWN_WITH_VALUES or any(flag in aliases for aliases in _ALIASES.values()):
        return True
    option = OPTIONS.get(flag.removeprefix("--").replace("-", "_"))
    return option is not None and option["parse"] is not values.switch


def pair_names() -> list[str]:
    return [*load_registry().pairs]


def _parameter(name: str) -> inspect.Parameter:
    """Values arrive as text, so that one parser checks them wherever they come from."""
    option, flag = OPTIONS[name], f"--{spelled(name)}"
    kind: Any = list[str] | None if name == "stop" else str | None
    flags = [flag, *_ALIASES.get(name, ())]
    if option["parse"] is values.switch:
        kind, flags = bool | None, [f"{flag}/--no-{spelled(name)}"]
    details = typer.Option(
        *flags,
        metavar=option["metavar"] or None,
        help=option["help"],
        show_default=False,
        rich_help_panel=_TITLES[option["group"]],
        autocompletion={"model": pair_names, "draft": draft_names}.get(name),
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, details]
    )
