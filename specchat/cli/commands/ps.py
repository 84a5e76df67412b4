"""`specchat ps`"""

import math
from dataclasses import asdict
from typing import Any

from specchat.cli.options import AsJson
from specchat.reporting import size_text
from specchat.service.resident import control
from specchat.storage import servers
from specchat.terminal.output import print_json, say
from specchat.terminal.tables import print_table


def ps(as_json: AsJson = False) -> None:
    status = control.status() or {"pid": None, "memory_bytes": 0, "models": []}
    running = servers.running()
    if as_json:
        print_json(status | {"servers": [*map(asdict, running)]})
        return
    if not (status["models"] or running):
        say("No model is loaded.", "")
    if status["models"]:
        rows = [
            (m["name"], size_text(m["weights_bytes"]), str(m["context"]), _kept(m), m["setup"])
            for m in status["models"]
        ]
        print_table(("model", "weights", "context", "kept", "runs on"), rows)
        say(f"Process {status['pid']} has {size_text(status['memory_bytes'])} of memory.", "")
    if running:
        listed = [(one.url, one.model, str(one.context), str(one.pid)) for one in running]
        print_table(("server", "model", "context", "process"), listed)


def _kept(model: dict[str, Any]) -> str:
    if model["users"]:
        return "in use"
    if (left := model["expires_in_s"]) is None:
        return "until stopped"
    return f"{math.ceil(left / 60)} more min" if left > 60 else f"{math.ceil(left)} more s"
