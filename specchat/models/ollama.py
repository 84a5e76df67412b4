"""Finds models that Ollama has downloaded, to use them where they are."""

import os
from pathlib import Path

from specchat.errors import UserError
from specchat.models.formats.folder import read_json

_WEIGHTS = "application/vnd.ollama.image.model"


def find(name: str) -> Path | None:
    """The GGUF file for `[ollama:][[host/]namespace/]model[:tag]`."""
    model, _, tag = name.removeprefix("ollama:").partition(":")
    given = model.split("/")
    parts = ["registry.ollama.ai", "library"][: max(3 - len(given), 0)] + given
    for store in _stores() if all(given) else ():
        manifest = store.joinpath("manifests", *parts, tag or "latest")
        if not os.path.isfile(manifest):
            continue
        for layer in read_json(manifest).get("layers", []):
            blob = store / "blobs" / Path(layer["digest"].replace(":", "-")).name
            if layer["mediaType"] == _WEIGHTS and blob.exists():
                return blob
    if name.startswith("ollama:"):
        wanted = name.removeprefix("ollama:")
        raise UserError(f"Ollama has not downloaded {wanted}. Run `ollama pull {wanted}` first.")
    return None


def _stores() -> list[Path]:
    if chosen := os.environ.get("OLLAMA_MODELS"):
        return [Path(chosen)]
    return [Path.home() / ".ollama/models", Path("/usr/share/ollama/.ollama/models")]
