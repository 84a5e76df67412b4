"""The sampling settings that a model's makers put in its files."""

from pathlib import Path

from specchat.models.weights.folder import generation_config
from specchat.models.weights.gguf_file import read_header

GGUF_PREFIX = "general.sampling."
KEYS = {
    "temp": ("temp", "temperature"),
    "top_k": ("top_k", "top_k"),
    "top_p": ("top_p", "top_p"),
    "min_p": ("min_p", "min_p"),
    "repeat_penalty": ("penalty_repeat", "repetition_penalty"),
}
"""Each of our options, with its key in a GGUF file and in `generation_config.json`."""


def recommended_sampling(path: Path) -> dict[str, float]:
    """By option, for a GGUF file or a transformers folder."""
    if path.is_dir():
        config = generation_config(path)
        found = {option: config.get(key) for option, (_, key) in KEYS.items()}
    else:
        values = read_header(path).values
        found = {option: values.get(GGUF_PREFIX + key) for option, (key, _) in KEYS.items()}
    # A GGUF file has 0.6 as 0.60000002.
    return {
        name: round(value, 6) for name, value in found.items() if isinstance(value, int | float)
    }
