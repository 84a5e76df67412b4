"""`specchat cache`, and its table."""

from datetime import datetime

from specchat.api.resident import control
from specchat.reporting import size_text
from specchat.settings.options import Settings
from specchat.storage import prompts
from specchat.terminal.output import print_json, say
from specchat.terminal.tables import print_table


def show(settings: Settings, as_json: bool) -> None:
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
    limit = size_text(settings.prompt_cache_size * 1e9)
    say(f"{held} is in {prompts.folder()}, which may hold {limit}.", "")


def clear() -> None:
    control.forget()
    say(f"Freed {size_text(prompts.trim(0))}.", "")
