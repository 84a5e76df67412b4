"""Finds models that Ollama has downloaded, to use them where they are."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from specchat.errors import UserError
from specchat.models.weights.folder import read_json
from specchat.models.weights.gguf_file import read_header

_WEIGHTS = "application/vnd.ollama.image.model"
# The folders of manifests, the newer first, and what each calls Ollama's own registry.
_LAYOUTS = (("manifests-v2", "ollama.com"), ("manifests", "registry.ollama.ai"))
_PAIRS = {"gptoss": "gpt-oss", "qwen35": "qwen3.5", "llama": "llama3"}
_PAIRS |= {name: name for name in ("gemma3", "gemma4", "qwen3")}


def find(name: str) -> Path | None:
    """The GGUF file for `[ollama:][[host/]namespace/]model[:tag]`."""
    wanted = name.removeprefix("ollama:")
    model, _, tag = wanted.partition(":")
    given = model.split("/")
    for store in _stores() if all(given) else ():
        for folder, host in _LAYOUTS:
            parts = [host, "library"][: max(3 - len(given), 0)] + given
            manifest = store.joinpath(folder, *parts, tag or "latest")
            if os.path.isfile(manifest):
                blobs = [*_weights(store, read_json(manifest))]
                if not blobs:
                    raise UserError(
                        f"Ollama's {wanted} has no GGUF file, so only Ollama can run it. "
                        "Use a pair from `specchat models list`, or a GGUF repository."
                    )
                if blob := next(filter(Path.exists, blobs), None):
                    return blob
    if name.startswith("ollama:"):
        raise UserError(f"Ollama has not downloaded {wanted}. Run `ollama pull {wanted}` first.")
    return None


def is_blob(path: Path) -> bool:
    return path.parent.name == "blobs" and path.name.startswith("sha256-")


def without_template(name: str, path: Path) -> UserError:
    return UserError(
        f"{name} has no Jinja chat template in its file, and specchat cannot read Ollama's Go "
        f"templates. Give one with --chat-template FILE, or use {_instead(path)}."
    )


@contextlib.contextmanager
def explaining(name: str, path: Path) -> Iterator[None]:
    """Ollama has layouts of its own for some models, which a new download would not change."""
    try:
        yield
    except UserError as error:
        if not is_blob(path) or "cannot load" not in str(error):
            raise
        raise UserError(
            f"{name} is in a layout that only Ollama can load. Use {_instead(path)}."
        ) from None


def _instead(path: Path) -> str:
    pair = _PAIRS.get(read_header(path).architecture)
    own = "-m ORG/REPO with a GGUF repository of the model"
    return f"-m {pair}, or {own}" if pair else own


def _weights(store: Path, manifest: dict[str, Any]) -> Iterator[Path]:
    """A manifest may list others, one for each way to run the model."""

    def blob(entry: dict[str, Any]) -> Path:
        return store / "blobs" / Path(entry["digest"].replace(":", "-")).name

    others = [blob(other) for other in manifest.get("manifests", [])]
    for each in (manifest, *map(read_json, filter(Path.exists, others))):
        yield from (
            blob(layer) for layer in each.get("layers") or () if layer["mediaType"] == _WEIGHTS
        )


def _stores() -> list[Path]:
    if chosen := os.environ.get("OLLAMA_MODELS"):
        return [Path(chosen)]
    return [Path.home() / ".ollama/models", Path("/usr/share/ollama/.ollama/models")]
