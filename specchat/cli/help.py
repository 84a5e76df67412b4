"""Lays `--help` out: a command's own options, then the shared ones in groups, then examples."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

EXAMPLES = {
    "": (
        "specchat chat",
        'git diff | specchat "Write a commit message."',
        "specchat complete app.py:12",
        'specchat edit app.py "Add type hints."',
    ),
    "chat": (
        'specchat chat "Why is the sky blue?"',
        "specchat chat -c",
        "specchat chat -f notes.md",
        "specchat chat -m smollm3 --mcp servers.json",
    ),
    "generate": (
        'specchat -f a.py -f b.py "Compare these."',
        'specchat -x "Write fizzbuzz in Python." > fizz.py',
        'specchat --schema "name, age int" "Invent a cat."',
        'specchat -m smolvlm -f shot.png "What does it say?"',
        "git diff --staged | specchat -t commit",
        'specchat --save "Name a river."',
        'specchat -c "How long is it?"',
    ),
    "complete": ("specchat complete app.py:11:5 --write", "specchat complete -i app.py"),
    "edit": (
        'specchat edit app.py "Rename total to amount."',
        'specchat edit app.py test_app.py "Test load."',
        'specchat edit app.py "Add docs." --lines 40:95',
    ),
    "bench": ("specchat bench", "specchat bench --draft auto --draft lookup"),
    "launch": ("specchat launch claude -m qwen3.8", "specchat launch aider -- app.py"),
    "worker": ("specchat worker", "specchat chat --rpc 127.0.0.1:50052"),
    "serve": ("specchat serve", "specchat serve -m qwen2.5-coder-1.5b --slots 1"),
}


def examples(command: str) -> str:
    """`\\b` keeps the lines from being joined."""
    lines = EXAMPLES.get(command)
    return "\n  ".join(["\b\nExamples:", *lines]) if lines else ""


class GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                own = "Arguments" if parameter.param_type_name == "argument" else "Options"
                panel = getattr(parameter, "rich_help_panel", None)
                groups.setdefault(panel if isinstance(panel, str) else own, []).append(record)
        for title, records in groups.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records, col_max=min(24, formatter.width // 3))


class WrappingGroup(TyperGroup):
    """A command's summary wraps where it would be cut short."""

    def summaries(self) -> dict[str, str]:
        return {name: command.get_short_help_str(1000) for name, command in self.commands.items()}

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([*self.summaries().items()])
