"""`specchat cache`"""

from datetime import datetime

import typer

from specchat.cli.options import AsJson
from specchat.reporting import size_text
from specchat.service.resident import control
from specchat.settings.sources import load_settings
from specchat.storage import prompts
from specchat.terminal.output import print_json, say
from specchat.terminal.tables import print_table

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def cache(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_(as_json)


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List them, the latest first. This is the default."""
    entries = sorted(prompts.entries(), key=lambda entry: -entry.used)
    if as_json:
        print_json(
            [
                {
                    "model": entry.about.model,
                    "tokens": len(entry.tokens),
                    "size_bytes": entry.size,
                    "conversation": entry.about.owner or None,
                    "path": str(entry.path),
                }
                for entry in entries
            ]
        )
        return
    rows = [
        (
            entry.about.model,
            str(len(entry.tokens)),
            size_text(entry.size),
            f"{datetime.fromtimestamp(entry.used):%d %b %H:%M}",
            entry.about.owner,
        )
        for entry in entries
    ]
    if rows:
        print_table(("model", "tokens", "size", "used", "conversation"), rows)
    held = size_text(sum(entry.size for entry in entries)) if rows else "Nothing"
    limit = size_text(load_settings({}).prompt_cache_size * 1e9)
    say(f"{held} is in {prompts.folder()}, which may hold {limit}.", "")


@app.command()
def clear() -> None:
    """Delete them all. Models and conversations stay."""
    control.forget()
    say(f"Freed {size_text(prompts.trim(0))}.", "")
