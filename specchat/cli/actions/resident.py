"""`specchat ps` and `specchat stop`"""

import math
import os
from typing import Any

from specchat.api.resident import control
from specchat.errors import UserError
from specchat.reporting import size_text
from specchat.terminal.output import print_json, say
from specchat.terminal.tables import print_table

_NOTHING = "No model is loaded."


def show(as_json: bool) -> None:
    status = control.status() or {"pid": None, "memory_bytes": 0, "models": []}
    if as_json:
        print_json(status)
    elif not status["models"]:
        say(_NOTHING, "")
    else:
        rows = [
            (m["name"], size_text(m["weights_bytes"]), str(m["context"]), _kept(m), m["setup"])
            for m in status["models"]
        ]
        print_table(("model", "weights", "context", "kept", "runs on"), rows)
        say(f"Process {status['pid']} has {size_text(status['memory_bytes'])} of memory.", "")


def stop(model: str | None) -> None:
    if model is None:
        say("Stopped the resident process." if control.stop() else _NOTHING, "")
    elif control.free(model) or control.free(os.path.abspath(model)):
        say(f"Freed {model}.", "")
    else:
        raise UserError(f"{model} is not loaded, or is in use. `specchat ps` shows which.")


def _kept(model: dict[str, Any]) -> str:
    if model["users"]:
        return "in use"
    if (left := model["expires_in_s"]) is None:
        return "until stopped"
    return f"{math.ceil(left / 60)} more min" if left > 60 else f"{math.ceil(left)} more s"
